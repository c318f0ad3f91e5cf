//! Nodes put back what Redis has lost.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use fixwin_testkit::{Cluster, Redis, Server, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::{
    adjust, await_store, begin_outage, durable_redis, exported, peek, quota, receipt_for, replace,
    serve, settle, spend, used,
};

const WARNING: &str = "has lost data";

fn assert_nodes_put_everything_back(lose_data: impl Fn(&mut Redis)) {
    let mut redis = Redis::start("");
    let nodes = [0; 2].map(|_| serve(&quota(100), &redis.url()));
    adjust(&nodes[0], json!({"rule": "quota", "attributes": {"account": "acme"}, "limit": 500}));
    adjust(&nodes[0], json!({"block": {"account": "eve"}}));
    // One node has seen 30 and the other 40. The highest counts, and not their sum.
    spend(&nodes[0], "acme", 30);
    spend(&nodes[1], "acme", 10);
    spend(&nodes[1], "spent", 100);

    lose_data(&mut redis);
    let newcomer = serve(&quota(100), &redis.url());
    let state = |node: &Server| {
        json!({
            "export": exported(node, "current"),
            "own limit": peek(node, "acme")["rules"][0]["limit"],
            "refusals": [peek(node, "eve")["reason"], peek(node, "spent")["reason"]],
        })
    };
    let expected = json!({
        "export": {"acme": 40, "spent": 100},
        "own limit": 500,
        "refusals": ["block", "limit"],
    });
    eventually_eq(|| state(&newcomer), expected.clone());
    for node in &nodes {
        node.process.log_with(WARNING);
    }
    assert_eq!(state(&replace(nodes, &quota(100), &redis)), expected);
}

#[test]
fn redis_that_restarts_empty_gets_everything_back() {
    assert_nodes_put_everything_back(Redis::restart);
}

#[test]
fn flushed_redis_gets_everything_back() {
    assert_nodes_put_everything_back(|redis| redis.run("FLUSHALL"));
}

#[test]
fn receipt_from_before_a_loss_settles_on_a_node_from_after_it() {
    let redis = Redis::start("");
    let node = serve(&quota(100), &redis.url());
    let receipt = receipt_for(&node, "acme", 40);
    redis.run::<()>("FLUSHALL");
    node.process.log_with(WARNING);

    let node = replace([node], &quota(100), &redis);
    assert_eq!((settle(&node, &receipt, 25), used(&node, "acme")), (200, 25));
}

#[test]
fn redis_that_restarts_with_its_data_has_lost_none() {
    let mut redis = durable_redis();
    let mut node = serve(&quota(100), &redis.url());
    spend(&node, "acme", 40);
    begin_outage(&mut redis, &[&node]);
    redis.restart();
    await_store(&node);
    assert_eq!(exported(&node, "current"), json!({"acme": 40}));
    node.stop();
    assert!(!node.process.log().contains(WARNING));
}

fn total(export: &Value) -> Option<u64> {
    Some(export.as_object()?.values().map(|units| units.as_u64().unwrap()).sum())
}

#[test]
fn export_and_counters_agree_after_a_primary_restarts_empty() {
    let mut cluster = Cluster::start();
    let node = serve(&quota(100), &cluster.url());
    let accounts = || (0..60).map(|number| format!("account {number}"));
    accounts().for_each(|account| assert_eq!(spend(&node, &account, 10).status, 200));

    cluster.nodes[0].restart();
    eventually("the primary serves again", || {
        cluster.nodes[0].run::<String>("CLUSTER INFO").contains("cluster_state:ok")
    });
    let newcomer = serve(&quota(100), &cluster.url());
    let counted = || accounts().map(|account| used(&newcomer, &account)).sum::<u64>();
    eventually_eq(|| (total(&exported(&newcomer, "current")), counted()), (Some(600), 600));
    node.process.log_with(WARNING);
}

#[test]
fn planned_failover_under_load_loses_under_one_percent() {
    let primary = Redis::start("");
    let replica = primary.replica();
    let sentinel = Redis::sentinel(&primary, "");
    let store = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port);
    let policy = quota(1_000_000);
    let nodes = [0; 2].map(|_| serve(&policy, &store));

    let (allowed, is_loading) = (AtomicU64::new(0), AtomicBool::new(true));
    let load = |node: &Server| {
        for turn in (0..10_000).take_while(|_| is_loading.load(Relaxed)) {
            assert_eq!(spend(node, &format!("account {}", turn % 20), 1).status, 200);
            allowed.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(1));
        }
    };
    let await_checks = |count| {
        let goal = allowed.load(Relaxed) + count;
        eventually("more checks are allowed", || allowed.load(Relaxed) >= goal);
    };
    std::thread::scope(|scope| {
        for node in &nodes {
            scope.spawn(|| load(node));
        }
        await_checks(1000);
        eventually("it begins", || sentinel.try_run::<()>("SENTINEL FAILOVER main").is_ok());
        let new_address = format!("address=127.0.0.1:{}", replica.port);
        eventually("it has ended", || sentinel.info("master0").contains(&new_address));
        await_checks(1000);
        is_loading.store(false, Relaxed);
    });

    let allowed = allowed.into_inner();
    let stored = total(&exported(&replace(nodes, &policy, &replica), "current")).unwrap();
    assert!(allowed.abs_diff(stored) * 100 < allowed, "{stored} of {allowed} are stored");
}
