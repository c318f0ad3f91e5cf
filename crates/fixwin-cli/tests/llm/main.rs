//! Budgets for LLM calls and caps on requests in flight, in the real binary. A test plays both the
//! client and the provider.

mod amounts;
mod fleet;
mod gateway;
mod receipts;
mod refusals;
mod requests;
mod slots;
mod streams;

use fixwin_testkit::{Cluster, Redis, Server};
use serde_json::{Value, json};

const FIXWIN: &str = env!("CARGO_BIN_EXE_fixwin");
/// A store in the server's own folder.
const DISK: &str = "file:counts";
const CHAT: &str = "POST /v1/chat/completions";
const MESSAGES: &str = "POST /v1/messages";

/// The example, with windows whose boundaries no test meets.
fn example() -> String {
    let example = include_str!("../../../../examples/llm-gateway.yaml");
    example.replace("window: 1m", "window: 3660d").replace("window: month", "window: 3660d")
}

/// A policy whose one rule is `streams`.
fn cap(fields: &str) -> String {
    format!("rules:\n  - {{ name: streams, per: auth.token, {fields} }}\n")
}

/// The long timeout keeps a busy machine from causing an outage. A killed Redis is noticed at once.
fn serve(policy: &str, store: &str, flags: &[&str]) -> Server {
    let common = ["--store", store, "--store-timeout", "10s", "--drain-delay", "0"];
    Server::start(FIXWIN, policy, &[&common, flags].concat())
}

fn on_every_store(test: impl Fn(&str)) {
    let (redis, cluster) = (Redis::start(""), Cluster::start());
    for store in ["memory", DISK, &redis.url(), &cluster.url()] {
        println!("on {store}");
        test(store);
    }
}

fn peek(node: &Server, key: &str) -> Value {
    node.post("/v1/peek", json!({"attributes": {"auth.token": key}})).json()
}

/// What `rule` has counted, or 0 if the policy has no such rule.
fn used(node: &Server, rule: &str, key: &str) -> u64 {
    let decision = peek(node, key);
    let usage = decision["rules"].as_array().unwrap().iter().find(|it| it["name"] == rule);
    usage.map_or(0, |usage| usage["used"].as_u64().unwrap())
}

/// A body whose prompt is guessed at 0 tokens.
fn asking(model: &str) -> Value {
    json!({"model": model})
}

fn streaming(model: &str) -> Value {
    json!({"model": model, "stream": true})
}

/// A body whose prompt is guessed at `words`, and 3 tokens more for the names and the role.
fn prompt_of(words: usize) -> Value {
    json!({"model": "big-1", "messages": [{"role": "user", "content": "word ".repeat(words)}]})
}
