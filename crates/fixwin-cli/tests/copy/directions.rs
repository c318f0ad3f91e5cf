//! A node on the target answers as one on the source did.

use fixwin_testkit::{Certificates, Clock, Redis, Server, free_port};
use serde_json::json;
use tempfile::TempDir;

use crate::*;

const DAY: i64 = 24 * 3600;

#[track_caller]
fn assert_moves_everything(from: Store, to: Store) {
    let from = from.filled();
    let before = named_state(&from.serve());
    assert_eq!(before["refused"], json!(["block", "ban"]));
    let report = copy(&from, &to);
    assert_says(&report, " counts, 6 adjustments and 1 ban that the target lacked.");
    assert_says(&copy(&from, &to), "Copied 0 counts, 0 adjustments and 0 bans");
    assert_eq!(named_state(&from.serve()), before);

    let node = to.serve();
    assert_eq!(named_state(&node), before);
    assert_eq!(used_and_billed(&node, "forgiven"), [5, 65]);
    assert_eq!(used_and_billed(&node, "credited"), [100, 120]);
    assert_eq!(credit_of_wallet(&node), Some(20));
    let status =
        |cost| node.post("/v1/check", json!({"attributes": {"wallet": "w"}, "cost": cost})).status;
    assert_eq!([21, 20, 1].map(status), [429, 200, 429]);

    // Nothing names this key.
    let unnamed = node.used(json!({"visitor": "v"}));
    if matches!(from, Store::Disk(_)) {
        assert_eq!((unnamed, report.lines().count()), (3, 1), "{report}");
    } else {
        assert_eq!(unnamed, 0);
        assert_says(&report, "\n  login\n  plain\n  prepaid\n  sliding\n  staggered\n");
    }
}

#[test]
fn disk_to_redis() {
    assert_moves_everything(Store::disk(), Store::redis());
}

#[test]
fn disk_to_cluster() {
    assert_moves_everything(Store::disk(), Store::cluster());
}

#[test]
fn disk_to_disk() {
    assert_moves_everything(Store::disk(), Store::disk());
}

#[test]
fn redis_to_disk() {
    assert_moves_everything(Store::redis(), Store::disk());
}

#[test]
fn redis_to_redis() {
    assert_moves_everything(Store::redis(), Store::redis());
}

#[test]
fn cluster_to_redis() {
    assert_moves_everything(Store::cluster(), Store::redis());
}

#[test]
fn earlier_days_and_months_and_retired_rules_move_there_and_back() {
    let start: jiff::Timestamp = "2031-03-10T12:00:00Z".parse().unwrap();
    let mut clock = Clock::starting_at(start.as_second());
    let [first, last] = [(); 2].map(|()| Store::Redis(Redis::start_on(&clock).into()));
    let old =
        format!("{POLICY}  - {{ name: old, limit: 900, window: year, per: account, keep: 1d }}");
    let day = json!({"rule": "monthly", "attributes": {"account": "midmonth"}, "starts_on": 17});
    adjust(&first.serve_with(&old, Some(&clock)), day);
    for (cost, days) in [(1, 10), (2, 13), (4, 1), (8, 0)] {
        let node = first.serve_with(&old, Some(&clock));
        ACCOUNTS.iter().for_each(|account| drop(spend(&node, json!({"account": account}), cost)));
        drop(node);
        clock.jump(days * DAY);
    }
    let policy = format!("{POLICY}retired: [old]");
    let state = |store: &Store| {
        let node = store.serve_with(&policy, Some(&clock));
        (named_state(&node), exported(&node, "rule=old"))
    };
    let before = state(&first);
    assert_eq!([&before.0["exports"][1][0]["used"], &before.1[0]["used"]], [3, 15]);

    let disk = Store::disk();
    for (from, to) in [(&first, &disk), (&disk, &last)] {
        copy_with(&policy, Some(&clock), from, to);
        assert_eq!(state(to), before);
    }
}

#[test]
fn what_is_copied_to_redis_expires() {
    let (from, redis) = (Store::disk().filled(), Redis::start(""));
    assert_eq!(run_copy(fixwin(None), POLICY, &["--from", &from.url(), "--to", &redis.url()]).0, 0);
    let lasting =
        redis.keys().into_iter().filter(|key| redis.run::<i64>(&format!("TTL {key}")) < 0);
    assert_eq!(lasting.count(), 4, "only the adjustments' keys last");
}

#[test]
fn idempotency_key_moves_and_receipt_does_not() {
    let (from, to) = (Store::disk(), Store::redis());
    let check = |node: &Server| {
        let body = json!({"attributes": {"account": "acme"}, "cost": 7}).to_string();
        node.send("POST", "/v1/check", &[("idempotency-key", "order 1")], &body).json()
    };
    let first = check(&from.serve());
    copy(&from, &to);
    let node = to.serve();
    assert_eq!(check(&node), first);
    assert_eq!(node.post("/v1/refund", json!({"receipt": first["receipt"]})).status, 400);
    assert_eq!(used_and_billed(&node, "acme"), [7, 7]);
}

#[test]
fn disk_with_counts_of_its_own_takes_the_named_keys() {
    let (from, to) = (Store::disk().filled(), Store::disk());
    spend(&to.serve(), json!({"visitor": "own"}), 8);
    let report = copy(&from, &to);
    assert_says(&report, "copy to a new folder.\n  plain: 1 count, until ");
    let node = to.serve();
    assert_eq!(named_state(&node), named_state(&from.serve()));
    assert_eq!(node.used(json!({"visitor": "own"})), 8);
}

#[test]
fn overflow_counters_are_named() {
    let policy = "rules: [{ name: few, limit: 9, window: 3660d, per: user, max_keys: 1 }]";
    let from = Store::disk();
    let node = from.serve_with(policy, None);
    ["ann", "bob"].iter().for_each(|user| drop(spend(&node, json!({"user": user}), 1)));
    drop(node);
    let report = copy_with(policy, None, &from, &Store::redis());
    assert_says(&report, "Copied 1 count,");
    assert_says(&report, "raise `max_keys` a window ahead.\n  few: 1 count, until ");
}

#[test]
fn each_side_has_its_own_flags() {
    let (state, certificates, port) =
        (TempDir::new().unwrap(), Certificates::generate(), free_port());
    let redis = Redis::start(&certificates.redis_config(port));
    let state = state.path().to_str().unwrap();
    spend(&Server::start(FIXWIN, POLICY, &["--state-dir", state]), json!({"account": "acme"}), 7);

    let (url, tls_url) = (redis.url(), format!("rediss://127.0.0.1:{port}"));
    let [ca, cert, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|name| certificates.path(name));
    for flags in [
        format!(
            "--from disk --state-dir {state} --to {tls_url} --to-prefix a --to-ca {ca} --to-cert {cert} --to-key {key}"
        ),
        format!(
            "--from {tls_url} --from-prefix a --from-ca {ca} --from-cert {cert} --from-key {key} --to {url} --to-prefix b"
        ),
    ] {
        let (status, text) = run_copy(fixwin(None), POLICY, &Vec::from_iter(flags.split(' ')));
        assert_eq!(status, 0, "{text}");
    }
    let flags = ["--store", &url, "--store-prefix", "b", "--store-timeout", "10s"];
    assert_eq!(used_and_billed(&Server::start(FIXWIN, POLICY, &flags), "acme"), [7, 7]);
}
