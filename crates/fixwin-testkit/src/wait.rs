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

/// Waits for the next boundary of windows of `secs`, so that a test has a whole window to itself.
pub fn start_of_window(secs: u64) {
    let into_window = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 % (secs * 1000);
    sleep(Duration::from_millis(secs * 1000 - into_window + 20));
}
