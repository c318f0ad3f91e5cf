//! Own limits, top-ups, blocks and bans, on each store.

use std::fs;

use fixwin_testkit::{Cluster, Redis, Reply, Server, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{FIVE_PER_USER, fixwin, serve};

const POLICY: &str = "rules:
  - { name: core, limit: 5, window: 3660d, per: user, overrides: [{ when: { user: ann }, limit: 7 }] }
  - { name: login, limit: 1, window: 3660d, per: account, ban: 1h }";

fn adjust(server: &Server, body: Value) -> String {
    let reply = server.post("/v1/adjustments", body);
    assert_eq!(reply.status, 201, "{}", reply.body);
    reply.json()["id"].as_str().unwrap().to_owned()
}

fn end(server: &Server, id: &str) -> Reply {
    server.send("DELETE", &format!("/v1/adjustments/{id}"), &[], "")
}

fn peek(server: &Server, attributes: Value) -> Value {
    server.post("/v1/peek", json!({ "attributes": attributes })).json()
}

/// Ann's limit, and why a blocked and a banned client are refused.
fn state(server: &Server) -> Value {
    json!([
        peek(server, json!({"user": "ann"}))["rules"][0]["limit"],
        peek(server, json!({"token": "sk-secret"}))["reason"],
        peek(server, json!({"account": "eve"}))["reason"],
    ])
}

/// Returns the ids of the limit and the block.
fn adjust_everything(server: &Server) -> [String; 2] {
    let ann = json!({"user": "ann"});
    adjust(server, json!({"rule": "core", "attributes": ann, "limit": 50}));
    let limit = adjust(server, json!({"rule": "core", "attributes": ann, "limit": 20}));
    adjust(server, json!({"rule": "core", "attributes": ann, "extra": 1}));
    adjust(server, json!({"rule": "core", "attributes": ann, "extra": 2}));
    let block = adjust(server, json!({"block": {"token": "sk-secret"}, "for": "30d"}));
    assert_eq!([0, 0].map(|_| server.check(json!({"account": "eve"})).status), [200, 429]);
    assert_eq!(state(server), adjusted());
    [limit, block]
}

fn adjusted() -> Value {
    json!([23, "block", "ban"])
}

fn undo(server: &Server, ids: [String; 2]) {
    assert_eq!(ids.map(|id| end(server, &id).status), [200, 200]);
    let reset =
        server.post("/v1/reset", json!({"rule": "login", "attributes": {"account": "eve"}}));
    assert_eq!(reset.status, 200);
    assert_eq!(state(server), undone());
}

/// The top-ups are left, on the override.
fn undone() -> Value {
    json!([10, null, null])
}

fn two_nodes_agree(url: &str) {
    let node = || serve(POLICY, &["--store", url]);
    let (first, second) = (node(), node());
    let ids = adjust_everything(&first);
    eventually("the other node has them", || state(&second) == adjusted());
    assert_eq!(state(&node()), adjusted());
    undo(&second, ids);
    eventually("the first node has dropped them", || state(&first) == undone());
    assert_eq!(state(&node()), undone());
}

#[test]
fn two_nodes_agree_on_redis() {
    two_nodes_agree(&Redis::start("").url());
}

#[test]
fn two_nodes_agree_on_a_cluster() {
    two_nodes_agree(&Cluster::start().url());
}

#[test]
fn they_outlast_a_kill_on_disk_and_hold_no_secret() {
    let folder = TempDir::new().unwrap();
    let node = || serve(POLICY, &["--store", &format!("file:{}", folder.path().display())]);
    let ids = adjust_everything(&node());
    for file in fs::read_dir(&folder).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("sk-secret"));
    }
    let server = node();
    assert_eq!(state(&server), adjusted());
    undo(&server, ids);
    drop(server);
    assert_eq!(state(&node()), undone());
}

#[test]
fn they_hold_in_an_outage_and_none_is_made() {
    let redis = Redis::start("");
    let server = serve(POLICY, &["--store", &redis.url()]);
    adjust_everything(&server);
    drop(redis);
    eventually("Redis is down", || peek(&server, json!({"user": "ann"}))["degraded"] == true);
    assert_eq!(state(&server), adjusted());
    assert_eq!(server.post("/v1/adjustments", json!({"block": {"user": "bob"}})).status, 503);
    assert_eq!(server.check(json!({"user": "bob"})).status, 200);
}

#[test]
fn flood_from_a_banned_key_hardly_reaches_redis() {
    let redis = Redis::start("");
    let server = serve(POLICY, &["--store", &redis.url()]);
    adjust_everything(&server);
    redis.run::<()>("CONFIG RESETSTAT");
    assert!((0..500).all(|_| server.check(json!({"account": "eve"})).status == 429));
    assert!(redis.script_calls() < 25, "{}", redis.script_calls());
}

#[test]
fn released_acl_still_counts_and_the_route_names_what_is_missing() {
    let redis = Redis::start("");
    redis.run::<()>(
        "ACL SETUSER app on >pw ~fixwin:* +ping +info +select +eval +evalsha +time +get +mget +set \
         +incrby +decrby +expire +del",
    );
    let server = serve(POLICY, &["--store", &redis.url().replace("://", "://app:pw@")]);
    assert_eq!([0, 0].map(|_| server.check(json!({"account": "eve"})).status), [200, 429]);
    let block = || server.post("/v1/adjustments", json!({"block": {"user": "bob"}}));
    let reply = block();
    assert!(reply.status == 503 && reply.body.contains("+hmget"), "{}", reply.body);
    redis.run::<()>("ACL SETUSER app +hset +hdel +hmget +zadd +zrem +zrangebyscore");
    assert_eq!(block().status, 201);
}

#[test]
fn block_is_a_403_at_the_front_ends() {
    let server = serve(FIVE_PER_USER, &[]);
    adjust(&server, json!({"block": {"ip": "127.0.0.0/8"}}));
    assert_eq!(server.get("/v1/auth").status, 403);
    assert_eq!(server.check(json!({"ip": "127.0.0.9", "user": "ann"})).status, 403);
    let entries = json!([{"key": "remote_address", "value": "127.0.0.9"}]);
    let envoy = server.post("/json", json!({"domain": "d", "descriptors": [{"entries": entries}]}));
    assert_eq!(envoy.json()["overallCode"], "OVER_LIMIT");
    assert_eq!(server.used(json!({"user": "ann"})), 0);
}

#[test]
fn lists_come_in_pages() {
    let server = serve(POLICY, &[]);
    adjust_everything(&server);
    let first = server.get("/v1/adjustments?count=3").json();
    let after = first["next"].as_str().unwrap();
    let second = server.get(&format!("/v1/adjustments?count=3&after={after}")).json();
    let bans = server.get("/v1/adjustments?bans=true").json();
    let lengths =
        [&first, &second, &bans].map(|page| page["adjustments"].as_array().unwrap().len());
    assert_eq!(lengths, [3, 1, 1]);
    assert!(second["next"].is_null() && !format!("{first}{second}").contains("sk-secret"));

    for (name, value) in [("bans", "yes"), ("count", "0"), ("count", "x"), ("page", "2")] {
        let reply = server.get(&format!("/v1/adjustments?{name}={value}"));
        let is_named = reply.json()["message"].as_str().unwrap().starts_with(&format!("{name}: "));
        assert!(reply.status == 400 && is_named, "{reply:?}");
    }
}

#[test]
fn bad_input_names_the_field() {
    let server = serve(POLICY, &[]);
    let ann = json!({"user": "ann"});
    for (body, start) in [
        (json!({"rule": "core", "attributes": ann}), "limit, extra, credit, starts_on, block:"),
        (json!({"rule": "core", "attributes": ann, "limit": -1}), "limit:"),
        (json!({"rule": "core", "attributes": ann, "extra": 0}), "extra:"),
        (json!({"rule": "core", "attributes": ann, "limit": 1, "for": "soon"}), "for:"),
        (json!({"rule": "core", "limit": 1}), "attributes:"),
        (json!({"rule": "other", "attributes": ann, "limit": 1}), "rule:"),
        (json!({"block": {}}), "block:"),
        (json!({"block": {"ip": "nowhere"}}), "block: ip:"),
        (json!({"block": {"token": "sk-*"}}), "block: token:"),
    ] {
        let reply = server.post("/v1/adjustments", body);
        assert!(reply.json()["message"].as_str().unwrap().starts_with(start), "{}", reply.body);
    }
    assert_eq!(end(&server, "0123").status, 404);
    assert_eq!(server.get("/v1/adjustments").json()["adjustments"], json!([]));
}

#[test]
fn replay_shows_what_a_ban_refused() {
    let folder = TempDir::new().unwrap();
    let [log, policy] = ["log", "policy.yaml"].map(|name| folder.path().join(name));
    let line =
        |time| format!("192.0.2.1 - - [01/Jan/2026:00:{time} +0000] \"GET / HTTP/1.1\" 200 1\n");
    fs::write(&log, ["00:00", "00:01", "05:00", "20:00"].map(line).concat()).unwrap();
    fs::write(&policy, "rules: [{ name: a, limit: 1, window: 1m, per: ip, ban: 15m }]").unwrap();
    let [log, policy] = [&log, &policy].map(|path| path.to_str().unwrap());
    let rule = &fixwin(&["replay", log, "--config", policy, "--json"]).json()["rules"][0];
    assert_eq!([&rule["allowed"], &rule["refused"], &rule["banned"]], [2, 2, 1]);
}

#[test]
fn ban_that_starts_in_an_outage_reaches_the_other_nodes_afterwards() {
    let mut redis = Redis::start("");
    let server = serve(POLICY, &["--store", &redis.url()]);
    redis.process.kill();
    eventually("Redis is down", || peek(&server, json!({"user": "ann"}))["degraded"] == true);
    assert_eq!([0, 0].map(|_| server.check(json!({"account": "eve"})).status), [200, 429]);
    redis.restart();
    let other = serve(POLICY, &["--store", &redis.url()]);
    eventually("it has the ban", || peek(&other, json!({"account": "eve"}))["reason"] == "ban");
}
