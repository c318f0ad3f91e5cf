//! A wrong call says what is wrong, and changes nothing.

use fixwin_testkit::Redis;

use crate::*;

#[track_caller]
fn assert_fails(status: i32, policy: &str, [from, to]: [&str; 2], words: &str) {
    let (found, text) = run_copy(fixwin(None), policy, &["--from", from, "--to", to]);
    assert_says(&text, words);
    assert_eq!(found, status, "{text}");
    assert!(!text.contains("hunter2"));
}

#[test]
fn stores_that_cannot_be_copied() {
    let (store, redis, parent) =
        (Store::disk().filled(), Redis::start(""), TempDir::new().unwrap());
    let (disk, url) = (&*store.url(), &*redis.url());
    let new = &*format!("file:{}/new", parent.path().display());
    for (stores, words) in [
        ([disk, &format!("{disk}/.")], "the same store"),
        ([url, url], "the same store"),
        ([url, &url.replace("127.0.0.1", "localhost")], "the same store"),
        (["memory", new], "--from: memory belongs to one process"),
        ([disk, "memory"], "--to: memory belongs to one process"),
        ([new, url], "there is none"),
        (["counts", new], "--from: write disk, file:DIR or a Redis URL"),
        ([disk, "reddis://ann:hunter2@127.0.0.1"], "--to: the Redis URL is not valid"),
        ([disk, &url.replace("://", "://ann:hunter2@")], "cannot write to the target"),
    ] {
        assert_fails(2, POLICY, stores, words);
    }
    let _node = store.serve();
    assert_fails(2, POLICY, [disk, new], "stop the node first");
    assert_fails(2, POLICY, [url, disk], "stop the node first");
    assert!(redis.keys().is_empty() && fs::read_dir(&parent).unwrap().next().is_none());
}

#[test]
fn policy_must_fit_both_stores() {
    let (used, empty, parent) = (Store::redis().filled(), Store::redis(), TempDir::new().unwrap());
    let new = format!("file:{}/new", parent.path().display());
    let weekly = POLICY.replace("window: month", "window: week");
    assert_fails(
        2,
        &weekly,
        [&used.url(), &new],
        "does not fit the source: rule monthly has kept usage",
    );
    assert_fails(2, &weekly, [&empty.url(), &used.url()], "does not fit the target: rule monthly");
    assert_fails(2, "rules: 7", [&used.url(), &new], "policy.yaml");
    assert!(fs::read_dir(&parent).unwrap().next().is_none());
}

#[test]
fn redis_that_is_down_is_not_taken_for_an_empty_one() {
    let (mut redis, disk) = (Redis::start(""), Store::disk());
    let (status, text) =
        run_copy(fixwin(None), POLICY, &["--from", &redis.url(), "--to", &disk.url()]);
    assert_eq!(status, 0);
    assert_says(&text, "warning: the source has nothing to copy");
    redis.process.kill();
    assert_fails(1, POLICY, [&redis.url(), &disk.url()], "cannot read the source");
    assert_fails(1, POLICY, [&disk.url(), &redis.url()], "cannot write to the target");
}
