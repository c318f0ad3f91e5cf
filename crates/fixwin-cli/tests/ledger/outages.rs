//! What nodes did while Redis was down adds up to the same once it is back.

use fixwin_testkit::{Server, Signal, eventually_eq, start_of_window};
use serde_json::{Value, json};

use crate::{
    FIXWIN, await_store, begin_outage, durable_redis, exported, peek, quota, quota_with,
    receipt_for, refund, replace, reset, serve, settle, spend, used, window_of,
};

#[test]
fn settlement_on_another_node_counts_whichever_node_is_back_first() {
    let policy = quota_with("limit: 1000, window: 3660d, keep: 1d, meter: tokens")
        + "\nmeters: { tokens: { estimate: 500 } }";
    let accounts = || (0..100).map(|number| format!("account {number}"));
    for (first, last) in [(0, 1), (1, 0)] {
        let mut redis = durable_redis();
        let nodes = [0; 2].map(|_| serve(&policy, &redis.url()));
        begin_outage(&mut redis, &nodes.each_ref());
        for account in accounts() {
            let receipt = receipt_for(&nodes[0], &account, 1);
            let settlement = json!({"receipt": receipt, "meters": {"tokens": 20}});
            assert_eq!(nodes[1].post("/v1/settle", settlement).status, 200);
        }

        nodes[last].process.signal(Signal::STOP);
        redis.restart();
        // An export first sends what its own node still holds.
        eventually_eq(|| exported(&nodes[first], "current").is_object(), true);
        nodes[last].process.signal(Signal::CONT);

        let expected: Value = accounts().map(|account| (account, 20)).collect();
        let billed = exported(&replace(nodes, &policy, &redis), "current");
        assert_eq!(billed, expected, "node {first} was back first");
    }
}

#[test]
fn refund_sent_twice_does_not_undo_a_later_check() {
    let mut redis = durable_redis();
    let node = serve(&quota(10), &redis.url());
    begin_outage(&mut redis, &[&node]);
    let receipt = receipt_for(&node, "acme", 10);
    assert_eq!([0; 2].map(|_| refund(&node, &receipt)), [200, 200]);
    assert_eq!(spend(&node, "acme", 10).status, 200);

    redis.restart();
    let node = replace([node], &quota(10), &redis);
    assert_eq!((used(&node, "acme"), spend(&node, "acme", 1).status), (10, 429));
}

#[test]
fn refund_queued_on_two_nodes_counts_once() {
    let mut redis = durable_redis();
    let nodes = [0; 2].map(|_| serve(&quota(100), &redis.url()));
    spend(&nodes[0], "acme", 50);
    let receipt = receipt_for(&nodes[0], "acme", 10);
    begin_outage(&mut redis, &nodes.each_ref());
    assert_eq!(nodes.each_ref().map(|node| refund(node, &receipt)), [200, 200]);

    redis.restart();
    assert_eq!(used(&replace(nodes, &quota(100), &redis), "acme"), 50);
}

#[test]
fn refund_that_timed_out_and_is_retried_counts_once() {
    let redis = durable_redis();
    let flags = ["--store", &redis.url(), "--store-timeout", "400ms", "--drain-delay", "0"];
    let node = Server::start(FIXWIN, &quota(100), &flags);
    spend(&node, "acme", 50);
    let receipt = receipt_for(&node, "acme", 10);

    // A frozen Redis runs the call late, when the node has stopped waiting for it.
    redis.process.signal(Signal::STOP);
    let first = refund(&node, &receipt);
    redis.process.signal(Signal::CONT);
    await_store(&node);
    let retry = refund(&node, &receipt);

    let node = replace([node], &quota(100), &redis);
    assert_eq!(([first, retry], used(&node, "acme")), ([200, 200], 50));
}

#[test]
fn negative_hits_in_a_later_slice_stay_given_back() {
    let policy = quota_with("limit: 100, window: 30s, sliding: true");
    let mut redis = durable_redis();
    let node = serve(&policy, &redis.url());
    begin_outage(&mut redis, &[&node]);
    spend(&node, "acme", 10);
    // A slice is a tenth of the window.
    start_of_window(3);
    let entries = json!([{"key": "account", "value": "acme"}]);
    let descriptor = json!({"entries": entries, "hitsAddend": 6, "isNegativeHits": true});
    node.post("/json", json!({"domain": "d", "descriptors": [descriptor]}));
    assert_eq!(used(&node, "acme"), 4);

    redis.restart();
    assert_eq!(used(&replace([node], &policy, &redis), "acme"), 4);
}

#[test]
fn refused_reset_changes_nothing() {
    let mut redis = durable_redis();
    let node = serve(&quota(1000), &redis.url());
    begin_outage(&mut redis, &[&node]);
    assert_eq!(settle(&node, &receipt_for(&node, "acme", 100), 700), 200);
    assert_eq!(reset(&node, "acme"), 503);
    let during = used(&node, "acme");

    redis.restart();
    let after = used(&replace([node], &quota(1000), &redis), "acme");
    assert_eq!([during, after], [700, 700]);
}

#[test]
fn refused_reset_leaves_the_previous_window_whole() {
    let policy = quota_with("limit: 1000, window: 3s, keep: 15m");
    let mut redis = durable_redis();
    let node = serve(&policy, &redis.url());
    start_of_window(3);
    let first_window = window_of(&spend(&node, "acme", 5));
    begin_outage(&mut redis, &[&node]);
    assert_eq!(window_of(&spend(&node, "acme", 100)), first_window);
    start_of_window(3);
    assert_eq!(reset(&node, "acme"), 503);

    redis.restart();
    assert_eq!(exported(&replace([node], &policy, &redis), first_window), json!({"acme": 105}));
}

#[test]
fn refused_adjustment_and_export_change_nothing() {
    let mut redis = durable_redis();
    let node = serve(&quota(10), &redis.url());
    begin_outage(&mut redis, &[&node]);
    spend(&node, "acme", 4);
    let own_limit = json!({"rule": "quota", "attributes": {"account": "acme"}, "limit": 500});
    assert_eq!(node.post("/v1/adjustments", own_limit).status, 503);
    assert_eq!(node.get("/v1/usage?rule=quota").status, 503);
    assert_eq!(peek(&node, "acme")["rules"][0]["limit"], 10);

    redis.restart();
    let node = replace([node], &quota(10), &redis);
    assert_eq!(peek(&node, "acme")["rules"][0]["limit"], 10);
    assert_eq!(exported(&node, "current"), json!({"acme": 4}));
}
