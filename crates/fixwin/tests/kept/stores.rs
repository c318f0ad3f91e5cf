//! On the disk, Redis and a Cluster, by their own clocks.

use std::time::Duration;

use fixwin::{Backend, Engine, FileStore, RedisOptions, RedisStore, Timestamp};
use fixwin_testkit::{Cluster, Redis, eventually};
use futures_util::future::join_all;

use crate::{Used, export, policy, settle, spend, used};

const SHORT: &str = "limit: 1000, window: 1s, keep: 10m, meter: tokens";
/// No test meets this window's boundary.
const LONG: &str = "limit: 1000, window: 3660d, keep: 3660d";
const LONG_SECS: i64 = 3660 * 86_400;

async fn redis_at(url: &str) -> Backend {
    let options = RedisOptions::new(url).unwrap().timeout(Duration::from_secs(10));
    RedisStore::connect(options).await.unwrap().into()
}

/// The sum of the windows of one second from `first` until now.
async fn export_since(engine: &Engine, first: Timestamp) -> Used {
    let mut total = Used::new();
    for second in first.as_millis() / 1000..=engine.store().now().as_millis() / 1000 {
        for (user, units) in export(engine, Timestamp::from_secs(second)).await {
            *total.entry(user).or_default() += units;
        }
    }
    total
}

/// `here` and `there` count in the same store. Gives what the export must hold.
async fn traffic(here: &Engine, there: &Engine) -> Used {
    let mut expected: Used = (1..=1200).map(|n| (format!("user {n}"), n % 7 + 1)).collect();
    join_all(expected.iter().map(|(user, amount)| spend(here, user, *amount))).await;
    let more = spend(here, "more", 0).await;
    let less = spend(here, "less", 90).await;

    tokio::time::sleep(Duration::from_millis(1100)).await;
    let later = there.store().now();
    settle(there, more, 5000).await;
    settle(there, less, 30).await;
    assert_eq!(export_since(there, later).await, used([("more", 5000)]));
    expected.extend(used([("more", 5000), ("less", 30)]));
    expected
}

async fn keeps_every_window(url: &str) {
    let here = Engine::new(policy(SHORT), redis_at(url).await);
    let there = Engine::new(policy(SHORT), redis_at(url).await);
    let first = here.store().now();
    let expected = traffic(&here, &there).await;
    assert_eq!(export_since(&there, first).await, expected);
}

#[tokio::test]
async fn on_one_redis_where_every_count_and_list_expires() {
    let redis = Redis::start("");
    keeps_every_window(&redis.url()).await;
    let ttls: Vec<i64> = redis.keys().iter().map(|key| redis.run(&format!("TTL {key}"))).collect();
    // The rest are each node's mark, the key of receipts under its two names, and the feed's four keys.
    let others = ttls.iter().filter(|ttl| !(300..4300).contains(*ttl));
    assert!(others.count() <= 8, "{ttls:?}");
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = Cluster::start();
    keeps_every_window(&cluster.url()).await;
}

#[tokio::test]
async fn on_shards_behind_one_endpoint() {
    let redis = Redis::sharded();
    keeps_every_window(&redis.url()).await;
}

#[tokio::test]
async fn on_disk_across_a_start_without_keep() {
    let folder = tempfile::tempdir().unwrap();
    let open = |fields| Engine::new(policy(fields), FileStore::open(&folder).unwrap());
    let node = open(SHORT);
    let first = node.store().now();
    let mut expected = traffic(&node, &node).await;
    drop(node);

    let node = open("limit: 1000, window: 1s, meter: tokens");
    spend(&node, "unkept", 0).await;
    // Long enough for memory to be swept.
    tokio::time::sleep(Duration::from_millis(1200)).await;
    node.set_policy(policy(SHORT));
    spend(&node, "kept", 4).await;
    expected.insert("kept".to_owned(), 4);
    assert_eq!(export_since(&node, first).await, expected);
}

#[tokio::test]
async fn disk_keeps_a_window_that_only_a_settlement_met() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Engine::new(policy(SHORT), FileStore::open(&folder).unwrap());
    let first = Timestamp::now();
    let receipt = spend(&open(), "ann", 0).await;
    tokio::time::sleep(Duration::from_millis(2100)).await;
    settle(&open(), receipt, 9).await;

    // A start tidies the tables.
    let node = open();
    tokio::time::sleep(Duration::from_millis(600)).await;
    drop(node);
    assert_eq!(export_since(&open(), first).await, used([("ann", 9)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn disk_deletes_the_lists_that_have_expired() {
    let folder = tempfile::tempdir().unwrap();
    let node = Engine::new(policy(LONG), FileStore::open(&folder).unwrap());
    spend(&node, "ann", 1).await;
    let database = rusqlite::Connection::open(folder.path().join("counts.db")).unwrap();
    let rows = || -> i64 {
        let sql = "SELECT (SELECT count(*) FROM kept_keys) + (SELECT count(*) FROM kept_windows)";
        database.query_row(sql, [], |row| row.get(0)).unwrap()
    };
    assert_eq!(rows(), 2);
    database.execute_batch("UPDATE kept_windows SET expires = 1").unwrap();
    eventually("the list is deleted", || rows() == 0);
}

#[tokio::test]
async fn redis_lengthens_a_live_counter_and_lists_its_key() {
    let redis = Redis::start("");
    let node = Engine::new(policy("limit: 1000, window: 3660d"), redis_at(&redis.url()).await);
    spend(&node, "ann", 2).await;
    let counter = redis
        .keys()
        .into_iter()
        .find(|key| redis.run::<String>(&format!("GET {key}")) == "2")
        .unwrap();

    node.set_policy(policy(LONG));
    for _ in 0..10 {
        spend(&node, "ann", 1).await;
    }
    assert!(redis.run::<i64>(&format!("TTL {counter}")) > LONG_SECS);
    assert_eq!(export(&node, Timestamp::now()).await, used([("ann", 12)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_that_comes_back_empty_gets_its_keys_and_counts_again() {
    let mut redis = Redis::start("");
    let node = Engine::new(policy(LONG), redis_at(&redis.url()).await);
    spend(&node, "ann", 2).await;
    redis.process.kill();
    eventually("Redis is down", || node.store().outage().is_some());
    redis.restart();
    eventually("Redis is back", || node.store().outage().is_none());
    spend(&node, "ann", 3).await;
    assert_eq!(export(&node, Timestamp::now()).await, used([("ann", 5)]));
}

/// Every later release must read this.
#[tokio::test]
async fn list_in_redis_has_the_documented_form() {
    let redis = Redis::start("");
    let node = Engine::new(policy(LONG), redis_at(&redis.url()).await);
    spend(&node, "ann", 1).await;
    let is_hash = |key: &String| redis.run::<String>(&format!("TYPE {key}")) == "hash";
    let hash = redis.keys().into_iter().find(is_hash).unwrap();
    let fields: Vec<(Vec<u8>, String)> = redis.run(&format!("HGETALL {hash}"));
    let [(key, entry)] = &fields[..] else { panic!("there is not just one field") };
    assert_eq!(fixwin::Key::from(key), fixwin::policy::key(["ann"]));
    assert_eq!(entry, r#"{"user":"ann"}"#);
}
