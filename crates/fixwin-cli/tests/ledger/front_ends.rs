//! The proxy, forward auth and Envoy's protocol count and refuse as the check API does.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fixwin_testkit::{Redis, Server, Signal, eventually, free_port, request};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{DISK, FIXWIN, adjust, serve, serve_with};

const PER_ADDRESS: &str = "rules: [{ name: core, limit: 1000, window: 3660d, per: ip }]";

/// A node whose proxy, on the port that this gives, leads to `upstream`.
fn proxy(upstream: &TcpListener, policy: &str, store: &str) -> (Server, u16) {
    let (url, port) = (format!("http://{}", upstream.local_addr().unwrap()), free_port());
    let flags = ["--upstream", &url, "--proxy-listen", &port.to_string(), "--drain-timeout", "1s"];
    (serve_with(Command::new(FIXWIN), policy, store, &flags), port)
}

#[track_caller]
fn read_until_line(stream: &TcpStream, wanted: &str) {
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    assert!(BufReader::new(stream).lines().any(|line| line.unwrap() == wanted));
}

#[test]
fn stream_that_outlasts_the_drain_is_charged_its_figure_so_far() {
    let policy = "rules: [{ name: tokens, limit: 1000000, window: 3660d, meter: tokens }]
meters: { tokens: { estimate: 500, response_json: usage.total } }";
    let (redis, upstream) = (Redis::start(""), TcpListener::bind("127.0.0.1:0").unwrap());
    for store in [DISK, &redis.url()] {
        let (mut node, port) = proxy(&upstream, policy, store);
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        let (mut stream, _) = upstream.accept().unwrap();
        read_until_line(&stream, "");
        let event = r#"data: {"usage":{"total":50000}}"#;
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{event}\n\n")
            .unwrap();
        read_until_line(&client, event);

        node.stop();
        node.restart();
        assert_eq!(node.used(json!({})), 50_000, "{store}");
    }
}

#[test]
fn blocked_client_is_refused_at_the_status_path() {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let (node, port) = proxy(&upstream, &format!("{PER_ADDRESS}\nstatus_path: /limits"), "memory");
    let status = || request("GET", &format!("http://127.0.0.1:{port}/limits"), &[], "").status;
    assert_eq!(status(), 200);
    adjust(&node, json!({"block": {"ip": "127.0.0.0/8"}}));
    assert_eq!(status(), 403);
}

#[test]
fn exemption_beats_a_block_under_envoys_rule_files() {
    let rules = NamedTempFile::new().unwrap();
    let descriptor = "{ key: remote_address, rate_limit: { unit: year, requests_per_unit: 100 } }";
    fs::write(&rules, format!("{{ domain: edge, descriptors: [{descriptor}] }}")).unwrap();
    let policy = format!("{PER_ADDRESS}\nexempt: [{{ ip: 203.0.113.7 }}]");
    let flags = ["--envoy-config", rules.path().to_str().unwrap()];
    let node = serve_with(Command::new(FIXWIN), &policy, "memory", &flags);
    adjust(&node, json!({"block": {"ip": "203.0.113.0/24"}}));

    let ask_as_envoy = |ip: &str| {
        let descriptor = json!({"entries": [{"key": "remote_address", "value": ip}]});
        node.post("/json", json!({"domain": "edge", "descriptors": [descriptor]})).status
    };
    let exempt_and_blocked = ["203.0.113.7", "203.0.113.8"];
    assert_eq!(exempt_and_blocked.map(|ip| node.check(json!({"ip": ip})).status), [200, 403]);
    assert_eq!(exempt_and_blocked.map(ask_as_envoy), [200, 429]);
}

/// One policy exempts the address and the other lets the block refuse it. Only a mix would count it.
#[test]
fn request_is_judged_under_one_policy_during_reloads() {
    let exempting = format!("{PER_ADDRESS}\nexempt: [{{ ip: 203.0.113.7 }}]");
    let node = serve(PER_ADDRESS, "memory");
    adjust(&node, json!({"block": {"ip": "203.0.113.0/24"}}));
    let check = || node.check(json!({"ip": "203.0.113.7"}));

    let is_loading = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for reply in (0..20_000).take_while(|_| is_loading.load(Relaxed)).map(|_| check()) {
                let is_exempt = reply.status == 200 && reply.json()["rules"] == json!([]);
                assert!(is_exempt || reply.status == 403, "{}", reply.body);
            }
        });
        for (policy, status) in [(&*exempting, 200), (PER_ADDRESS, 403)].repeat(10) {
            let draft = node.folder.path().join("draft.yaml");
            fs::write(&draft, policy).unwrap();
            fs::rename(draft, node.policy_file()).unwrap();
            node.process.signal(Signal::HUP);
            eventually("the policy is in force", || check().status == status);
        }
        is_loading.store(false, Relaxed);
    });
}

#[test]
fn forward_auth_gives_a_receipt_only_where_a_rule_can_use_one() {
    let policy = "rules:
  - { name: tokens, limit: 1000, window: 3660d, per: header.x-metered, meter: tokens, missing: skip }
  - { name: logins, limit: 1, window: 3660d, per: header.x-login, free_statuses: 2xx, missing: skip }
  - { name: plain, limit: 1000, window: 3660d }
meters: { tokens: { estimate: 500 } }";
    let node = serve(policy, "memory");
    let ask = |header| request("GET", &node.url("/v1/auth"), &[(header, "ann")], "");
    let replies = ["x-metered", "x-login", "x-login", "x-other"].map(ask);
    let receipts = replies.each_ref().map(|reply| reply.header("x-fixwin-receipt"));
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 429, 200]);
    assert_eq!(receipts.map(|receipt| !receipt.is_empty()), [true, true, false, false]);

    for (settlement, attribute, used) in [
        (json!({"receipt": receipts[0], "meters": {"tokens": 20}}), "header.x-metered", 20),
        (json!({"receipt": receipts[1], "status": 200}), "header.x-login", 0),
    ] {
        assert_eq!(node.post("/v1/settle", settlement).status, 200);
        assert_eq!(node.used(json!({attribute: "ann"})), used);
    }
}
