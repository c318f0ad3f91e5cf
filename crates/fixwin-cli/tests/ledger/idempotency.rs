//! A repeat with the same `Idempotency-Key` gets the first outcome, and changes nothing.

use fixwin_testkit::{Clock, Redis, Server};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    DAY, DISK, MINUTE, begin_outage, durable_redis, on_every_store, peek, quota, receipt_for,
    refund, replace, serve, serve_by, used,
};

fn post_with_key(node: &Server, path: &str, key: &str, body: Value) -> (u16, Value) {
    let reply = node.send("POST", path, &[("idempotency-key", key)], &body.to_string());
    (reply.status, reply.json())
}

fn check(node: &Server, key: &str, cost: u64) -> (u16, Value) {
    post_with_key(node, "/v1/check", key, json!({"attributes": {"account": "acme"}, "cost": cost}))
}

fn top_up(node: &Server, key: &str, extra: u64) -> (u16, Value) {
    let body = json!({"rule": "quota", "attributes": {"account": "acme"}, "extra": extra});
    post_with_key(node, "/v1/adjustments", key, body)
}

fn limit(node: &Server) -> u64 {
    peek(node, "acme")["rules"][0]["limit"].as_u64().unwrap()
}

#[test]
fn repeated_check_gets_the_first_answer() {
    on_every_store(&quota(100), |node| {
        let first = check(node, "one", 10);
        assert_eq!([first.0, check(node, "two", 10).0], [200, 200]);
        assert_eq!(check(node, "one", 10), first);
        assert_eq!(used(node, "acme"), 20);
    });
}

#[test]
fn repeated_refusal_stays_one_though_there_is_room() {
    on_every_store(&quota(10), |node| {
        let receipt = receipt_for(node, "acme", 10);
        let first = check(node, "one", 1);
        assert_eq!([first.0, refund(node, &receipt)], [429, 200]);
        assert_eq!(check(node, "one", 1), first);
        assert_eq!(used(node, "acme"), 0);
    });
}

#[test]
fn repeated_top_up_is_granted_once() {
    on_every_store(&quota(100), |node| {
        let first = top_up(node, "one", 50);
        assert_eq!(first.0, 201);
        assert_eq!(top_up(node, "one", 50), first);
        assert_eq!(limit(node), 150);
    });
}

#[test]
fn same_key_with_another_body_is_rejected() {
    on_every_store(&quota(100), |node| {
        assert_eq!([10, 11].map(|cost| check(node, "one", cost).0), [200, 422]);
        assert_eq!([50, 51].map(|extra| top_up(node, "two", extra).0), [201, 422]);
        assert_eq!((used(node, "acme"), limit(node)), (10, 150));
    });
}

#[test]
fn repeats_on_three_nodes_at_once_get_one_answer() {
    let redis = Redis::start("");
    let nodes = [0; 3].map(|_| serve(&quota(100), &redis.url()));
    for (send, key, status) in [(check as fn(_, _, _) -> _, "one", 200), (top_up, "two", 201)] {
        let [first, second, third] = std::thread::scope(|scope| {
            let senders = nodes.each_ref().map(|node| scope.spawn(move || send(node, key, 10)));
            senders.map(|sender| sender.join().unwrap())
        });
        assert_eq!(first.0, status);
        assert_eq!([&second, &third], [&first, &first]);
    }
    let node = replace(nodes, &quota(100), &redis);
    assert_eq!((used(&node, "acme"), limit(&node)), (10, 110));
}

#[test]
fn check_repeated_in_an_outage_counts_once() {
    let mut redis = durable_redis();
    let node = serve(&quota(100), &redis.url());
    begin_outage(&mut redis, &[&node]);
    let first = check(&node, "one", 10);
    assert_eq!(check(&node, "one", 10), first);
    redis.restart();
    assert_eq!(used(&replace([node], &quota(100), &redis), "acme"), 10);
}

#[test]
fn check_is_remembered_for_an_hour_and_an_adjustment_for_30_days() {
    let mut clock = Clock::starting_at(Timestamp::now().as_second());
    let mut node = serve_by(&clock, &quota(100), DISK);
    let (checked, topped_up) = (check(&node, "one", 10), top_up(&node, "two", 50));
    let mut restart_after = |node: &mut Server, seconds| {
        node.process.kill();
        clock.jump(seconds);
        node.restart();
    };
    restart_after(&mut node, 58 * MINUTE);
    assert_eq!(check(&node, "one", 10), checked);
    restart_after(&mut node, 29 * DAY);
    assert_eq!(top_up(&node, "two", 50), topped_up);
    assert_eq!(check(&node, "one", 10).0, 200);
    assert_eq!((used(&node, "acme"), limit(&node)), (20, 150));
}
