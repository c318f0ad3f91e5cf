//! The export holds what was served.

use std::time::UNIX_EPOCH;

use fixwin_testkit::{Cluster, Redis, eventually, start_of_window};
use serde_json::json;

use crate::{exported, on_every_store, quota, quota_with, serve, spend, window_of};

#[test]
fn shadow_rule_exports_what_was_served_past_its_limit() {
    on_every_store(&quota_with("limit: 3, window: 3660d, keep: 1d, shadow: true"), |node| {
        assert_eq!([0; 7].map(|_| spend(node, "acme", 1).status), [200; 7]);
        assert_eq!(exported(node, "current"), json!({"acme": 7}));
    });
}

#[test]
fn refusal_under_a_policy_without_keep_leaves_the_window_kept() {
    let redis = Redis::start("");
    let [keeping, forgetting] = ["limit: 3, window: 2s, keep: 15m", "limit: 3, window: 2s"]
        .map(|fields| serve(&quota_with(fields), &redis.url()));
    start_of_window(2);
    let window = window_of(&spend(&keeping, "acme", 3));
    assert_eq!(spend(&forgetting, "acme", 1).status, 429);
    eventually("a counter without `keep` would be gone", || {
        UNIX_EPOCH.elapsed().unwrap().as_secs() > window + 4
    });
    assert_eq!(exported(&keeping, window), json!({"acme": 3}));
}

#[test]
fn export_follows_slots_as_they_move() {
    let cluster = Cluster::start();
    let node = serve(&quota(100), &cluster.url());
    let keys = || cluster.nodes.iter().flat_map(Redis::keys).collect::<Vec<_>>();
    let earlier_keys = keys();
    spend(&node, "acme", 40);
    let assert_export = || assert_eq!(exported(&node, "current"), json!({"acme": 40}));
    assert_export();

    let moving: Vec<_> = keys().into_iter().filter(|key| !earlier_keys.contains(key)).collect();
    assert!(moving.len() >= 2, "a counter and a list: {moving:?}");
    for key in moving {
        cluster.move_slot_of(&key, assert_export);
    }
}

#[test]
fn export_ends_no_lease() {
    let policy = "show: account
rules:
  - { name: global, limit: 1000000, window: 3660d, lease: true }
  - { name: quota, limit: 100, window: 3660d, per: account, keep: 1d, missing: skip }";
    let redis = Redis::start("");
    let [leasing, observer] = [0; 2].map(|_| serve(policy, &redis.url()));
    // What a node holds counts as used.
    let holds_units = |sent| observer.used(json!({})) > sent;
    let mut sent = 0;
    let outlived_the_export = [0; 5].map(|_| {
        eventually("the node holds units", || {
            (0..50).for_each(|_| assert_eq!(leasing.check(json!({})).status, 200));
            sent += 50;
            holds_units(sent)
        });
        assert_eq!(exported(&leasing, "current"), json!({}));
        holds_units(sent)
    });
    // On a busy machine, a lease may also run out by itself meanwhile.
    let survivors = outlived_the_export.iter().filter(|outlived| **outlived).count();
    assert!(survivors >= 3, "{outlived_the_export:?}");
}
