//! Every unit is counted once, whatever is retried, lost or reset: the real binary and real Redis.

mod clocks;
mod data_loss;
mod front_ends;
mod idempotency;
mod outages;
mod receipts;
mod resets;
mod restarts;
mod usage;

use std::collections::BTreeMap;
use std::process::Command;

use fixwin_testkit::{Clock, Redis, Reply, Server, eventually};
use jiff::Timestamp;
use serde_json::{Value, json};

const FIXWIN: &str = env!("CARGO_BIN_EXE_fixwin");
/// A store in the server's own folder.
const DISK: &str = "file:counts";
const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;

/// No test meets this window's boundary.
fn quota(limit: u64) -> String {
    quota_with(&format!("limit: {limit}, window: 3660d, keep: 1d"))
}

/// A policy whose one rule, `quota`, counts by `account`.
fn quota_with(fields: &str) -> String {
    format!("show: account\nrules: [{{ name: quota, per: account, {fields} }}]")
}

fn serve(policy: &str, store: &str) -> Server {
    serve_with(Command::new(FIXWIN), policy, store, &[])
}

fn serve_by(clock: &Clock, policy: &str, store: &str) -> Server {
    let mut command = Command::new(FIXWIN);
    clock.govern(&mut command);
    serve_with(command, policy, store, &[])
}

/// The long timeout keeps a busy machine from causing an outage. A killed Redis is noticed at once.
fn serve_with(command: Command, policy: &str, store: &str, flags: &[&str]) -> Server {
    let common = ["--store", store, "--store-timeout", "10s", "--drain-delay", "0"];
    Server::start_with(command, policy, &[&common, flags].concat())
}

fn on_every_store(policy: &str, test: impl Fn(&Server)) {
    let redis = Redis::start("");
    for store in ["memory", DISK, &redis.url()] {
        println!("on {store}");
        test(&serve(policy, store));
    }
}

/// A Redis that has all its data again after a kill and a restart.
fn durable_redis() -> Redis {
    Redis::start("appendonly yes\nappendfsync no")
}

/// The 15th of this month, so that no test meets a month's end by chance.
fn mid_month() -> i64 {
    let noon = Timestamp::now().strftime("%Y-%m-15T12:00:00Z").to_string();
    noon.parse::<Timestamp>().unwrap().as_second()
}

#[track_caller]
fn spend(node: &Server, account: &str, cost: u64) -> Reply {
    node.post("/v1/check", json!({"attributes": {"account": account}, "cost": cost}))
}

/// Spends `cost`, which must be allowed.
#[track_caller]
fn receipt_for(node: &Server, account: &str, cost: u64) -> String {
    let reply = spend(node, account, cost);
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()["receipt"].as_str().unwrap().to_owned()
}

fn refund(node: &Server, receipt: &str) -> u16 {
    node.post("/v1/refund", json!({"receipt": receipt})).status
}

fn settle(node: &Server, receipt: &str, cost: u64) -> u16 {
    node.post("/v1/settle", json!({"receipt": receipt, "cost": cost})).status
}

fn reset(node: &Server, account: &str) -> u16 {
    node.post("/v1/reset", json!({"rule": "quota", "attributes": {"account": account}})).status
}

#[track_caller]
fn adjust(node: &Server, adjustment: Value) {
    let reply = node.post("/v1/adjustments", adjustment);
    assert_eq!(reply.status, 201, "{}", reply.body);
}

fn peek(node: &Server, account: &str) -> Value {
    node.post("/v1/peek", json!({"attributes": {"account": account}})).json()
}

#[track_caller]
fn used(node: &Server, account: &str) -> u64 {
    node.used(json!({"account": account}))
}

/// An instant in the window that `decision` was counted in.
fn window_of(decision: &Reply) -> u64 {
    decision.json()["rules"][0]["reset"].as_u64().unwrap() - 1
}

/// Each account's units in a window as a JSON object, or a string that says why there are none.
fn exported(node: &Server, window: impl std::fmt::Display) -> Value {
    let path = format!("/v1/usage?rule=quota&window={window}");
    let export = match node.try_send("GET", &path, &[], "") {
        Ok(reply) if reply.status == 200 => reply.json(),
        Ok(reply) => return json!(format!("{}: {}", reply.status, reply.body)),
        Err(error) => return json!(format!("aborted: {error}")),
    };
    let mut units = BTreeMap::new();
    for row in export["keys"].as_array().unwrap() {
        let account = row["attributes"]["account"].as_str().unwrap_or("no account");
        assert!(units.insert(account, &row["used"]).is_none(), "{account} is listed twice");
    }
    json!(units)
}

/// Kills Redis, and returns once the nodes know.
#[track_caller]
fn begin_outage(redis: &mut Redis, nodes: &[&Server]) {
    nodes.iter().for_each(|node| await_store(node));
    redis.process.kill();
    for node in nodes {
        eventually("the outage is noticed", || peek(node, "probe")["degraded"] == true);
    }
}

#[track_caller]
fn await_store(node: &Server) {
    eventually("the node has its store", || {
        peek(node, "probe")["degraded"] == false && node.get("/readyz").status == 200
    });
}

/// Drains the nodes once they have Redis again, and starts one that knows only what Redis holds.
#[track_caller]
fn replace(nodes: impl IntoIterator<Item = Server>, policy: &str, redis: &Redis) -> Server {
    for mut node in nodes {
        await_store(&node);
        assert_eq!(node.stop().code(), Some(0));
    }
    serve(policy, &redis.url())
}
