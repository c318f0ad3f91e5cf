//! The same settlements on every store, and through a restart and an outage.

use std::time::Duration;

use fixwin::{Amounts, Backend, Engine, FileStore, MemoryStore, RedisOptions, RedisStore};
use fixwin_testkit::{Cluster, Redis, Signal, eventually};
use futures_util::future::join_all;

use crate::{POLICY, check, receipt, tokens, used};

fn engine(store: impl Into<Backend>) -> Engine {
    Engine::new(POLICY.parse().unwrap(), store)
}

async fn on_redis(url: &str) -> Engine {
    let options = RedisOptions::new(url).unwrap().timeout(Duration::from_secs(10));
    engine(RedisStore::connect(options).await.unwrap())
}

/// `here` and `there` count in the same store.
async fn settles_up_down_and_once(here: &Engine, there: &Engine) {
    let first = receipt(here, "ann", Some(400)).await;
    there.settle(&first, &tokens(150)).await.unwrap();
    assert_eq!(used(here, "ann").await, [1, 150, 150, 150, 150, 300]);
    here.settle(&first, &tokens(999).cost(5)).await.unwrap();
    assert_eq!(used(here, "ann").await, [1, 150, 150, 150, 150, 300]);

    // The tokens do not fit, so no request is spent either.
    assert!(!check(here, "ann", Some(851)).await.0.is_allowed());
    let estimated = receipt(here, "ann", None).await;
    there.settle(&estimated, &Amounts::new().cost(0)).await.unwrap();
    assert_eq!(used(here, "ann").await, [1, 250, 250, 250, 250, 500]);

    let gated = receipt(here, "ann", Some(0)).await;
    let amounts = tokens(2000).cost(3);
    let repeats = [here, there].repeat(5).into_iter().map(|node| node.settle(&gated, &amounts));
    assert!(join_all(repeats).await.iter().all(Result::is_ok));
    assert_eq!(used(here, "ann").await, [4, 2250, 2250, 2250, 2250, 4500]);
    let (refusal, _) = check(here, "ann", Some(0)).await;
    assert!(!refusal.is_allowed() && refusal.retry_after().is_some());

    // The largest amounts neither wrap around nor lose the refusal.
    let huge = join_all([0; 3].map(|_| receipt(here, "bob", Some(0)))).await;
    for receipt in &huge {
        here.settle(receipt, &tokens(u64::MAX)).await.unwrap();
    }
    assert_eq!(used(there, "bob").await[1], 1_000_000_000_000_000);
    assert!(!check(there, "bob", Some(0)).await.0.is_allowed());
}

#[tokio::test]
async fn in_memory() {
    let engine = engine(MemoryStore::new());
    settles_up_down_and_once(&engine, &engine).await;
}

#[tokio::test]
async fn on_disk_and_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let open = || engine(FileStore::open(&folder).unwrap());
    let node = open();
    let settled = receipt(&node, "cy", None).await;
    let unsettled = receipt(&node, "cy", None).await;
    node.settle(&settled, &tokens(300)).await.unwrap();
    drop(node);

    let node = open();
    for receipt in [settled, unsettled] {
        node.settle(&receipt, &tokens(20)).await.unwrap();
    }
    assert_eq!(used(&node, "cy").await, [2, 320, 320, 320, 320, 640]);

    let fresh = tempfile::tempdir().unwrap();
    let node = engine(FileStore::open(&fresh).unwrap());
    settles_up_down_and_once(&node, &node).await;
}

#[tokio::test]
async fn on_one_redis() {
    let redis = Redis::start("");
    settles_up_down_and_once(&on_redis(&redis.url()).await, &on_redis(&redis.url()).await).await;
    let lasts = |key: &&String| redis.run::<i64>(&format!("TTL {key}")) < 0;
    assert_eq!(
        redis.keys().iter().filter(lasts).count(),
        2,
        "only the key of receipts, under two names"
    );
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = Cluster::start();
    let url = cluster.url();
    settles_up_down_and_once(&on_redis(&url).await, &on_redis(&url).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn through_an_outage_at_the_default_timeout() {
    let redis = Redis::start("");
    let connect = async || RedisStore::connect(RedisOptions::new(&redis.url()).unwrap()).await;
    let here = engine(connect().await.unwrap());
    let there = engine(connect().await.unwrap());
    there.sync().await.unwrap();
    let before = receipt(&here, "ann", Some(400)).await;

    redis.process.signal(Signal::STOP);
    // The first of these is on its way as Redis freezes, so nobody knows whether it arrived.
    for node in [&here, &here, &there] {
        node.settle(&before, &tokens(700)).await.unwrap();
    }
    let during = receipt(&here, "ann", Some(300)).await;
    here.settle(&during, &tokens(10)).await.unwrap();
    here.settle(&receipt(&here, "ann", Some(0)).await, &tokens(500)).await.unwrap();
    assert!(!check(&here, "ann", Some(0)).await.0.is_allowed());

    redis.process.signal(Signal::CONT);
    for node in [&here, &there] {
        eventually("Redis is back", || node.store().outage().is_none());
        node.store().flush().await.unwrap();
    }
    assert_eq!(used(&on_redis(&redis.url()).await, "ann").await, [3, 1210, 1210, 1210, 1210, 2420]);
}
