//! Requests that are held until they fit.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread::{Scope, ScopedJoinHandle, scope};
use std::time::{Duration, Instant, UNIX_EPOCH};

use fixwin_testkit::{Process, Reply, Server, Signal, curl, eventually};
use serde_json::{Value, json};

use crate::upstream::Proxied;
use crate::{fixwin, serve};

/// After one request, the next must wait for 25 s or so, and the one after that for twice as long.
const SLOW: &str = "rules: [{ name: core, limit: 1, window: 25s, sliding: true, wait: 60s }]";

fn check(server: &Server, wait: &str) -> Reply {
    server.post("/v1/check", json!({ "wait": wait }))
}

fn until_waiting(server: &Server, count: usize) {
    let line = format!("fixwin_waiters {count}\n");
    eventually(&line, || server.get("/metrics").body.contains(&line));
}

/// Starts `count` requests, each once the one before it is in the queue.
fn queue_up<'s>(
    threads: &'s Scope<'s, '_>,
    server: &'s Server,
    count: usize,
) -> Vec<ScopedJoinHandle<'s, Reply>> {
    let start = |position| {
        let waiter = threads.spawn(|| check(server, "60s"));
        until_waiting(server, position);
        waiter
    };
    (1..=count).map(start).collect()
}

#[test]
fn ten_workers_use_every_window_and_take_turns() {
    let server = serve("rules: [{ name: core, limit: 1, window: 600ms }]", &[]);
    let window = || UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 / 600;
    let last = window() + 11;
    let worker = || {
        let mut windows = Vec::new();
        loop {
            // Each asks for no more time than the run has left, and so is refused at its end.
            let end = Duration::from_millis(last * 600 + 500);
            let left = end.saturating_sub(UNIX_EPOCH.elapsed().unwrap());
            if check(&server, &format!("{}ms", left.as_millis())).status != 200 {
                return windows;
            }
            windows.push(window());
        }
    };
    let workers: [Vec<u64>; 10] =
        scope(|threads| [0; 10].map(|_| threads.spawn(worker)).map(|it| it.join().unwrap()));
    let used = BTreeSet::from_iter(workers.concat());
    let first = *used.first().unwrap();
    assert!(used.len() as f64 >= 0.95 * (last + 1 - first) as f64, "{workers:?}");
    // The first to pass is back before the others have all arrived, so it may have one turn more.
    let served = workers.iter().filter(|windows| !windows.is_empty()).count();
    assert!(served >= 9 && workers.iter().all(|windows| windows.len() <= 3), "{workers:?}");
}

#[test]
fn waiters_go_in_order_of_arrival_and_one_too_many_is_told_its_turn() {
    let server = serve("rules: [{ name: core, limit: 3, window: 40s, sliding: true }]", &[]);
    let receipts = [0; 3].map(|_| server.post("/v1/check", json!({})).json()["receipt"].take());
    scope(|threads| {
        let waiters = queue_up(threads, &server, 3);
        let refusal = check(&server, "60s");
        let millis = refusal.json()["retry_after_ms"].as_u64().unwrap();
        assert!(refusal.status == 429 && (60_000..=88_000).contains(&millis), "{refusal:?}");
        assert_eq!(refusal.header("retry-after"), millis.div_ceil(1000).to_string());

        // Room for one at a time. A newcomer finds it, and must leave it to the head.
        for (waiter, left) in waiters.into_iter().zip([2, 1, 0]) {
            server.post("/v1/refund", json!({"receipt": receipts[left]}));
            assert_eq!(check(&server, "1ms").status, 429);
            until_waiting(&server, left);
            assert_eq!(waiter.join().unwrap().status, 200);
        }
    });
}

#[test]
fn hang_up_leaves_the_queue_and_spends_nothing() {
    let proxy = Proxied::start(SLOW, &[]);
    let server = &proxy.server;
    let routes = [server.url("/v1/check"), server.url("/v1/auth"), proxy.url("/")];
    assert_eq!(check(server, "0s").status, 200);
    for url in &routes {
        for protocol in ["--http1.1", "--http2-prior-knowledge"] {
            let args = ["-s", "--noproxy", "*", protocol, "-d", "{}", url];
            let mut client = Process::start(Command::new("curl").args(args));
            until_waiting(server, 1);
            client.kill();
            until_waiting(server, 0);
        }
    }
    let metrics = server.get("/metrics").body;
    assert!(metrics.contains("fixwin_requests_total{outcome=\"allowed\"} 1\n"), "{metrics}");
    assert!(metrics.contains("fixwin_requests_total{outcome=\"refused\"} 0\n"), "{metrics}");
}

#[test]
fn drain_answers_the_waiters() {
    let mut server = serve(SLOW, &[]);
    assert_eq!(check(&server, "0s").status, 200);
    scope(|threads| {
        let waiters = queue_up(threads, &server, 2);
        server.process.signal(Signal::TERM);
        for refusal in waiters.into_iter().map(|waiter| waiter.join().unwrap()) {
            assert!(refusal.status == 429 && !refusal.header("retry-after").is_empty());
        }
    });
    eventually("the server exits", || server.process.exit_status().is_some());
    assert!(server.process.log().contains("drained"));
}

#[test]
fn rules_wait_holds_the_proxy_forward_auth_and_the_check_api() {
    let policy = "rules: [{ name: core, limit: 1, window: 100ms, sliding: true, wait: 30s }]";
    let proxy = Proxied::start(policy, &[]);
    let server = &proxy.server;
    let start = Instant::now();
    for url in [proxy.url("/"), server.url("/v1/auth"), server.url("/v1/check")] {
        assert_eq!([0; 2].map(|_| curl(&["-d", "{}", &url]).status), [200; 2]);
    }
    assert!(start.elapsed() >= Duration::from_millis(490));
}

#[test]
fn peek_envoy_and_a_wait_of_zero_are_never_held() {
    let server = serve(SLOW, &[]);
    assert_eq!([0; 2].map(|_| check(&server, "0s").status), [200, 429]);
    assert_eq!(server.post("/v1/peek", json!({"wait": "60s"})).json()["allowed"], false);
    let call = json!({"domain": "a", "descriptors": [{"entries": [{"key": "k", "value": "v"}]}]});
    assert_eq!(server.post("/json", call).status, 429);
}

#[test]
fn replay_never_waits_and_says_so() {
    let policy = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&policy, "rules: [{ name: core, limit: 1, window: 1m, wait: 60s }]").unwrap();
    let path = policy.path().to_str().unwrap();
    let report = fixwin(&["replay", "examples/access.log", "--config", path, "--json"]).json();
    assert!(report["refused"].as_u64().unwrap() > 0);
    assert!(report["warnings"][0].as_str().unwrap().starts_with("rule core has a wait"));
    assert!(fixwin(&["validate", path]).stdout.contains("waits for up to 1m"));
}

#[test]
fn bad_wait_is_named_and_spends_nothing() {
    let server = serve(SLOW, &[]);
    let texts = ["", "30", "61s", "-1s", "0.5s", "month"].map(Value::from);
    for wait in texts.into_iter().chain([json!(30), json!(true), json!(["1s"])]) {
        let reply = server.post("/v1/check", json!({ "wait": wait }));
        let message = reply.json()["message"].as_str().unwrap().to_owned();
        assert!(reply.status == 400 && message.starts_with("wait: must be"), "{wait}: {message}");
    }
    assert_eq!(server.used(json!({})), 0);
    assert_eq!(
        server.post("/v1/check", json!({"wait": null})).json()["retry_after_ms"],
        json!(null)
    );
}
