//! What the owner of a paid API relies on: the real binary, on every store.

mod bad_input;
mod billing_days;
mod credit;
mod events;
mod export;
mod front_ends;
mod limits;
mod listing;
mod receiver;
mod site;
mod year;

use std::process::Command;

use fixwin_testkit::{Cluster, Redis, Reply, Server, eventually};
use jiff::Timestamp;
use serde_json::{Value, json};

const FIXWIN: &str = env!("CARGO_BIN_EXE_fixwin");
/// A store in the server's own folder.
const DISK: &str = "file:counts";
/// The lines of `redis.conf` with which Redis has all its data again after a kill.
const DURABLE: &str = "appendonly yes\nappendfsync no";
const SECRET: &str = "whsec_b25seSB0aGUgdGVzdHMga25vdyB0aGlzIHNlY3JldCE=";

/// A policy whose one rule, `plan`, counts by `account`.
fn plan_with(fields: &str) -> String {
    format!("show: account\nrules: [{{ name: plan, per: account, {fields} }}]")
}

/// No test meets this window's boundary.
fn plan(fields: &str) -> String {
    plan_with(&format!("window: 3660d, keep: 30d, {fields}"))
}

fn serve(policy: &str, store: &str) -> Server {
    serve_with(Command::new(FIXWIN), policy, store, &[])
}

/// The long timeout keeps a busy machine from causing an outage. A killed Redis is noticed at once.
fn serve_with(command: Command, policy: &str, store: &str, flags: &[&str]) -> Server {
    let common = ["--store", store, "--store-timeout", "10s", "--drain-delay", "0"];
    Server::start_with(command, policy, &[&common, flags].concat())
}

fn on_shared_stores(test: impl Fn(&str)) {
    let redis = Redis::start("");
    println!("on Redis");
    test(&redis.url());
    let cluster = Cluster::start();
    println!("on a Cluster");
    test(&cluster.url());
}

fn on_lasting_stores(test: impl Fn(&str)) {
    println!("on the disk");
    test(DISK);
    on_shared_stores(test);
}

fn on_every_store(test: impl Fn(&str)) {
    println!("in memory");
    test("memory");
    on_lasting_stores(test);
}

fn epoch(instant: &str) -> i64 {
    instant.parse::<Timestamp>().unwrap().as_second()
}

#[track_caller]
fn spend(node: &Server, account: &str, cost: u64) -> Reply {
    node.post("/v1/check", json!({"attributes": {"account": account}, "cost": cost}))
}

/// Spends `cost`, which must be allowed, and gives the receipt.
#[track_caller]
fn allow(node: &Server, account: &str, cost: u64) -> String {
    let reply = spend(node, account, cost);
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()["receipt"].as_str().unwrap().to_owned()
}

#[track_caller]
fn refund(node: &Server, receipt: &str) {
    let reply = node.post("/v1/refund", json!({"receipt": receipt}));
    assert_eq!(reply.status, 200, "{}", reply.body);
}

#[track_caller]
fn settle(node: &Server, receipt: &str, cost: u64) {
    let reply = node.post("/v1/settle", json!({"receipt": receipt, "cost": cost}));
    assert_eq!(reply.status, 200, "{}", reply.body);
}

/// The body of an adjustment of `account` under `plan`.
fn adjustment(account: &str, mut fields: Value) -> Value {
    fields["rule"] = "plan".into();
    fields["attributes"] = json!({"account": account});
    fields
}

#[track_caller]
fn post_adjustment(node: &Server, body: Value) -> Value {
    let reply = node.post("/v1/adjustments", body.clone());
    assert_eq!(reply.status, 201, "{body}: {}", reply.body);
    reply.json()
}

#[track_caller]
fn adjust(node: &Server, account: &str, fields: Value) -> Value {
    post_adjustment(node, adjustment(account, fields))
}

#[track_caller]
fn grant(node: &Server, account: &str, credit: u64) -> Value {
    adjust(node, account, json!({"credit": credit}))
}

/// Posts an adjustment under an `Idempotency-Key`.
#[track_caller]
fn order(node: &Server, key: &str, body: &Value) -> Value {
    let headers = [("idempotency-key", key)];
    let reply = node.send("POST", "/v1/adjustments", &headers, &body.to_string());
    assert_eq!(reply.status, 201, "{body}: {}", reply.body);
    reply.json()
}

fn end(node: &Server, adjustment: &Value) -> u16 {
    let path = format!("/v1/adjustments/{}", adjustment["id"].as_str().unwrap());
    node.send("DELETE", &path, &[], "").status
}

fn put_limits(node: &Server, limits: impl IntoIterator<Item = (impl AsRef<str>, u64)>) -> Reply {
    let entry = |account: &str, limit| json!({"attributes": {"account": account}, "limit": limit});
    let limits = Vec::from_iter(limits.into_iter().map(|(it, limit)| entry(it.as_ref(), limit)));
    node.send("PUT", "/v1/rules/plan/limits", &[], &json!({"limits": limits}).to_string())
}

fn peek(node: &Server, account: &str) -> Value {
    node.post("/v1/peek", json!({"attributes": {"account": account}})).json()
}

/// These fields of `object`, as an array.
fn pick(object: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| object[field].clone()).collect()
}

/// `[used, credit, remaining]`.
fn figures(decision: &Value) -> Value {
    pick(&decision["rules"][0], &["used", "credit", "remaining"])
}

/// `[used, credit, remaining]`.
fn standing(node: &Server, account: &str) -> Value {
    figures(&peek(node, account))
}

fn limit_of(node: &Server, account: &str) -> u64 {
    peek(node, account)["rules"][0]["limit"].as_u64().unwrap()
}

/// The rows of an export. `query` is further parameters, each after an `&`.
#[track_caller]
fn rows(node: &Server, query: &str) -> Vec<Value> {
    let reply = node.get(&format!("/v1/usage?rule=plan{query}"));
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()["keys"].as_array().unwrap().clone()
}

/// `[used, limit, from_credit, over]` in the current window, or null.
#[track_caller]
fn bill(node: &Server, account: &str) -> Value {
    let rows = rows(node, "");
    let row = rows.iter().find(|row| row["attributes"]["account"] == account);
    row.map_or(Value::Null, |row| pick(row, &["used", "limit", "from_credit", "over"]))
}

/// The value of the series that `/metrics` calls exactly this.
#[track_caller]
fn metric(node: &Server, series: &str) -> u64 {
    let text = node.get("/metrics").body;
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

/// Kills Redis, and returns once the nodes know.
#[track_caller]
fn begin_outage(redis: &mut Redis, nodes: &[Server]) {
    nodes.iter().for_each(await_store);
    redis.process.kill();
    for node in nodes {
        eventually("the outage is noticed", || peek(node, "probe")["degraded"] == true);
    }
}

#[track_caller]
fn end_outage(redis: &mut Redis, nodes: &[Server]) {
    redis.restart();
    nodes.iter().for_each(await_store);
}

#[track_caller]
fn await_store(node: &Server) {
    eventually("the node has its store, and the store has all its changes", || {
        peek(node, "probe")["degraded"] == false
            && node.get("/readyz").status == 200
            && metric(node, "fixwin_unsent_changes") == 0
    });
}
