//! A copy can be run again, whatever has happened since.

use fixwin::{Engine, FileStore};
use fixwin_testkit::{Process, Redis, eventually};
use serde_json::json;

use crate::*;

const MANY: usize = 5000;

#[track_caller]
fn assert_keeps_what_is_newer(from: Store, to: Store) {
    let from = from.filled();
    copy(&from, &to);
    let node = to.serve();
    spend(&node, json!({"wallet": "w"}), 15);
    reset(&node, "acme");
    spend(&node, json!({"account": "acme"}), 2);
    adjust(&node, json!({"rule": "monthly", "attributes": {"account": "acme"}, "limit": 900}));
    for list in ["?kind=block", "?bans=true"] {
        let id = node.get(&format!("/v1/adjustments{list}")).json()["adjustments"][0]["id"].take();
        let path = format!("/v1/adjustments/{}", id.as_str().unwrap());
        assert_eq!(node.send("DELETE", &path, &[], "").status, 200);
    }
    // Lifting the ban has reset a rule that keeps no usage, and so on a disk has left no trace.
    spend(&node, json!({"login": "ann"}), 1);
    let before = named_state(&node);
    drop(node);

    assert_says(&copy(&from, &to), "Copied 0 counts, 0 adjustments and 0 bans");
    let node = to.serve();
    assert_eq!(named_state(&node), before);
    assert_eq!((used_and_billed(&node, "acme"), credit_of_wallet(&node)), ([2, 302], Some(5)));
}

#[test]
fn redis_keeps_what_is_newer() {
    assert_keeps_what_is_newer(Store::disk(), Store::redis());
}

#[test]
fn disk_keeps_what_is_newer() {
    assert_keeps_what_is_newer(Store::redis(), Store::disk());
}

#[test]
fn second_copy_brings_what_a_running_source_has_gained() {
    let (from, to) = (Store::redis().filled(), Store::disk());
    let source = from.serve();
    copy(&from, &to);
    spend(&source, json!({"wallet": "w"}), 15);
    reset(&source, "acme");
    spend(&source, json!({"account": "acme"}), 2);
    adjust(&source, json!({"rule": "monthly", "attributes": {"account": "acme"}, "limit": 900}));
    assert_says(&copy(&from, &to), "1 adjustment and 0 bans");
    let node = to.serve();
    // No count is lowered, so the reset does not arrive. But nothing is billed twice.
    assert_eq!((used_and_billed(&node, "acme"), credit_of_wallet(&node)), ([300, 302], Some(5)));
}

fn large_disk() -> Store {
    let store = Store::disk().filled();
    let Store::Disk(folder) = &store else { unreachable!() };
    let policy = "show: account
rules: [{ name: monthly, limit: 100, window: month, per: account, keep: 40d }]";
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let engine = &Engine::new(policy.parse().unwrap(), FileStore::open(folder).unwrap());
        let spend = |number: usize| async move {
            let plan = engine.plan(&[("account", &*number.to_string())]).unwrap();
            assert!(engine.decide(&plan.cost(1 + number as u64 % 99)).await.is_allowed());
        };
        futures_util::future::join_all((0..MANY).map(spend)).await;
        engine.store().flush().await.unwrap();
    });
    store
}

#[test]
fn redis_that_fills_up_gets_no_grant_without_what_was_spent() {
    let (from, to) = (large_disk(), Store::redis());
    let Store::Redis(redis) = &to else { unreachable!() };
    let room = redis.info("used_memory").parse::<u64>().unwrap() + 1_000_000;
    redis.run::<()>(&format!("CONFIG SET maxmemory {room}"));
    let (status, text) =
        run_copy(fixwin(None), POLICY, &["--from", &from.url(), "--to", &to.url()]);
    assert_eq!(status, 1, "{text}");
    assert_says(&text, "run the copy again");
    assert!(redis.keys().len() > 100);

    redis.run::<()>("CONFIG SET maxmemory 0");
    assert_eq!(credit_of_wallet(&to.serve()), None);
    copy(&from, &to);
    assert_eq!(named_state(&to.serve()), named_state(&from.serve()));
}

#[test]
fn copy_that_is_killed_leaves_a_disk_as_it_was() {
    let (first, from, to) = (large_disk(), Store::redis(), Store::disk());
    copy(&first, &from);
    let node = from.serve();
    let Store::Redis(redis) = &from else { unreachable!() };
    let reads =
        |redis: &Redis| redis.info("cmdstat_mget").split(['=', ',']).nth(1).map(str::parse::<u64>);
    redis.run::<()>("CONFIG RESETSTAT");
    let mut command = fixwin(None);
    command.args(["copy", "--from", &from.url(), "--to", &to.url(), "--config"]);
    let mut process = Process::start(command.arg(node.policy_file()));
    eventually("the copy is under way", || matches!(reads(redis), Some(Ok(20..))));
    assert!(process.exit_status().is_none());
    process.kill();

    let empty = to.serve();
    assert_eq!((exported(&empty, "rule=monthly").len(), credit_of_wallet(&empty)), (0, None));
    drop(empty);
    copy(&from, &to);
    let state = named_state(&to.serve());
    assert_eq!(state["exports"][0].as_array().unwrap().len(), MANY + ACCOUNTS.len());
    assert_eq!(state, named_state(&node));
}
