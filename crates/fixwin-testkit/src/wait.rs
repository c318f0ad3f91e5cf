use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

const PATIENCE: Duration = Duration::from_secs(40);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(20));
    }
}

/// Waits until `read` gives `expected`. A failure shows what it gave last.
#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(mut read: impl FnMut() -> T, expected: T) {
    let start = Instant::now();
    let mut found = read();
    while found != expected && start.elapsed() < PATIENCE {
        sleep(Duration::from_millis(100));
        found = read();
    }
    assert_eq!(found, expected, "gave up waiting");
}

/// Waits for the next boundary of windows of `secs`, so that a test has a whole window to itself.
pub fn start_of_window(secs: u64) {
    let into_window = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 % (secs * 1000);
    sleep(Duration::from_millis(secs * 1000 - into_window + 20));
}
