//! A reset gives a key its whole limit again, and leaves what it is billed for.

use fixwin_testkit::{Redis, eventually_eq};
use serde_json::json;

use crate::{DISK, exported, on_every_store, quota, reset, serve, spend, used};

#[test]
fn export_keeps_what_was_used_before_a_reset() {
    on_every_store(&quota(10), |node| {
        spend(node, "acme", 7);
        assert_eq!(reset(node, "acme"), 200);
        spend(node, "acme", 2);
        assert_eq!((used(node, "acme"), exported(node, "current")), (2, json!({"acme": 9})));
    });
}

#[test]
fn each_reset_gives_the_whole_limit_and_no_more() {
    on_every_store(&quota(10), |node| {
        for _ in 0..3 {
            assert_eq!([10, 1].map(|cost| spend(node, "acme", cost).status), [200, 429]);
            assert_eq!([0; 2].map(|_| reset(node, "acme")), [200, 200]);
        }
        assert_eq!(exported(node, "current"), json!({"acme": 30}));
    });
}

#[test]
fn reset_holds_on_other_nodes() {
    let redis = Redis::start("");
    let [one, two] = [0; 2].map(|_| serve(&quota(10), &redis.url()));
    assert_eq!([10, 1].map(|cost| spend(&one, "acme", cost).status), [200, 429]);
    assert_eq!(reset(&two, "acme"), 200);
    // A node remembers a refusal for a moment.
    eventually_eq(|| spend(&one, "acme", 10).status, 200);
    assert_eq!(spend(&two, "acme", 1).status, 429);
    assert_eq!(exported(&two, "current"), json!({"acme": 20}));
}

#[test]
fn reset_and_what_it_left_outlast_a_restart() {
    let mut node = serve(&quota(10), DISK);
    spend(&node, "acme", 7);
    assert_eq!(reset(&node, "acme"), 200);
    node.restart();
    assert_eq!((used(&node, "acme"), exported(&node, "current")), (0, json!({"acme": 7})));
}
