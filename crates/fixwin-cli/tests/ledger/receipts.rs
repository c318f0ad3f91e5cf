//! A receipt ends once, within an hour, and only as it was issued.

use fixwin_testkit::{Clock, Redis, Server};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    DAY, DISK, MINUTE, exported, mid_month, on_every_store, peek, quota, quota_with, receipt_for,
    refund, serve, serve_by, settle, spend, used,
};

/// Leaves 60 used, of which the receipt is for 10. So a second refund would show.
fn receipt_for_10_of_60(node: &Server) -> String {
    spend(node, "acme", 50);
    receipt_for(node, "acme", 10)
}

#[test]
fn refund_sent_ten_times_counts_once() {
    on_every_store(&quota(100), |node| {
        let receipt = receipt_for_10_of_60(node);
        assert_eq!([0; 10].map(|_| refund(node, &receipt)), [200; 10]);
        assert_eq!(used(node, "acme"), 50);
    });
}

#[test]
fn refund_of_a_part_ends_the_receipt() {
    on_every_store(&quota(100), |node| {
        let receipt = receipt_for_10_of_60(node);
        assert_eq!(node.post("/v1/refund", json!({"receipt": receipt, "cost": 3})).status, 200);
        assert_eq!(refund(node, &receipt), 200);
        assert_eq!(used(node, "acme"), 57);
    });
}

#[test]
fn refund_after_settling_changes_nothing() {
    on_every_store(&quota(100), |node| {
        let receipt = receipt_for_10_of_60(node);
        assert_eq!([settle(node, &receipt, 0), refund(node, &receipt)], [200, 200]);
        assert_eq!(used(node, "acme"), 50);
    });
}

#[test]
fn settling_after_a_refund_changes_nothing() {
    on_every_store(&quota(100), |node| {
        let receipt = receipt_for_10_of_60(node);
        assert_eq!([refund(node, &receipt), settle(node, &receipt, 30)], [200, 200]);
        assert_eq!(used(node, "acme"), 50);
    });
}

#[test]
fn refunds_on_three_nodes_at_once_count_once() {
    let redis = Redis::start("");
    let nodes = [0; 3].map(|_| serve(&quota(100), &redis.url()));
    let receipt = receipt_for_10_of_60(&nodes[0]);
    std::thread::scope(|scope| {
        for node in &nodes {
            scope.spawn(|| assert_eq!(refund(node, &receipt), 200));
        }
    });
    assert_eq!(used(&nodes[0], "acme"), 50);
}

#[test]
fn receipt_and_its_end_outlast_a_restart() {
    let redis = Redis::start("");
    for store in [DISK, &redis.url()] {
        let mut node = serve(&quota(100), store);
        let receipt = receipt_for_10_of_60(&node);
        for _ in 0..2 {
            node.restart();
            assert_eq!((refund(&node, &receipt), used(&node, "acme")), (200, 50), "{store}");
        }
    }
}

#[test]
fn receipt_is_good_for_an_hour() {
    let mut clock = Clock::starting_at(Timestamp::now().as_second());
    let mut node = serve_by(&clock, &quota(100), DISK);
    let [early, late] = [10, 20].map(|cost| receipt_for(&node, "acme", cost));
    let mut restart_after = |node: &mut Server, seconds| {
        node.process.kill();
        clock.jump(seconds);
        node.restart();
    };
    restart_after(&mut node, 58 * MINUTE);
    assert_eq!(refund(&node, &early), 200);
    restart_after(&mut node, 3 * MINUTE);
    assert_eq!([settle(&node, &late, 0), refund(&node, &late)], [410, 410]);
    assert_eq!(used(&node, "acme"), 20);
}

#[test]
fn old_receipt_cannot_change_a_closed_month() {
    let policy = quota_with("limit: 50000, window: month, keep: 400d");
    let issued = mid_month();
    let mut clock = Clock::starting_at(issued);
    let redis = Redis::start_on(&clock);
    let receipt = receipt_for(&serve_by(&clock, &policy, &redis.url()), "acme", 41_730);

    clock.jump(60 * DAY);
    let node = serve_by(&clock, &policy, &redis.url());
    let statuses = [settle(&node, &receipt, 0), refund(&node, &receipt)];
    assert_eq!((statuses, exported(&node, issued)), ([410, 410], json!({"acme": 41_730})));
}

#[test]
fn receipt_with_any_letter_changed_is_rejected() {
    on_every_store(&quota(100), |node| {
        let receipt = receipt_for(node, "acme", 10);
        for (index, letter) in receipt.char_indices() {
            let mut altered = receipt.clone();
            altered.replace_range(index..=index, if letter == 'A' { "Q" } else { "A" });
            assert_eq!([settle(node, &altered, 99), refund(node, &altered)], [400, 400], "{index}");
        }
        assert_eq!((settle(node, &receipt, 7), used(node, "acme")), (200, 7));
    });
}

/// It is well formed and names a real key, as one would that was altered with care.
#[test]
fn receipt_sealed_for_another_store_is_rejected() {
    let foreign = receipt_for(&serve(&quota(100), DISK), "acme", 10);
    on_every_store(&quota(100), |node| {
        spend(node, "acme", 40);
        let statuses = [settle(node, &foreign, 1_000_000_000_000), refund(node, &foreign)];
        assert_eq!((statuses, used(node, "acme")), ([400, 400], 40));
    });
}

/// Refunds a receipt for 2 that release 0.2.0 has just issued, on a Redis whose sealing key is
/// `key_age` seconds old. Gives the status, and what is used afterwards.
fn refund_released_receipt(key_age: i64) -> (u16, u64) {
    let policy = include_str!("../release/0.2.0/counters.yaml");
    let recorded = include_str!("../release/0.2.0/recorded/receipt-and-keys.txt");
    let (receipt, counters) = recorded.split_once('\n').unwrap();
    let recorded_at: Timestamp = "2026-03-15T11:10:00Z".parse().unwrap();

    let mut clock = Clock::starting_at(recorded_at.as_second() + MINUTE - key_age);
    let redis = Redis::start_on(&clock);
    assert_eq!(serve_by(&clock, policy, &redis.url()).check(json!({"user": "bob"})).status, 200);
    clock.jump(key_age);
    redis.restore(counters);
    let node = serve_by(&clock, policy, &redis.url());
    (refund(&node, receipt), node.used(json!({"user": "ann"})))
}

#[test]
fn receipt_of_an_earlier_release_is_honoured_only_in_the_keys_first_hour() {
    assert_eq!(refund_released_receipt(55 * MINUTE), (200, 0));
    let late = refund_released_receipt(65 * MINUTE);
    assert!(matches!(late, (400 | 410, 2)), "{late:?}");
}

#[test]
fn settling_with_a_status_frees_the_rules_that_name_it() {
    let policy = "rules:
      - { name: successes, limit: 100, window: 3660d, per: account, free_statuses: [304, 5xx] }
      - { name: attempts, limit: 100, window: 3660d, per: account }";
    on_every_store(policy, |node| {
        for (account, status, expected) in [("a", 200, 10), ("b", 304, 0), ("c", 503, 0)] {
            let receipt = receipt_for(node, account, 10);
            let reply = node.post("/v1/settle", json!({"receipt": receipt, "status": status}));
            assert_eq!(reply.status, 200, "{}", reply.body);
            let rules = peek(node, account)["rules"].take();
            assert_eq!([&rules[0]["used"], &rules[1]["used"]], [expected, 10], "{status}");
        }
    });
}
