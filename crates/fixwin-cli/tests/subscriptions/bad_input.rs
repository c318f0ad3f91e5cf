//! Bad input gets an error that names the field, and changes nothing.

use std::fs;
use std::process::Command;

use fixwin_testkit::{Process, Reply, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;

use crate::{FIXWIN, SECRET, adjust, adjustment, plan, plan_with, serve};

const POLICY: &str = "show: account
rules:
  - { name: plan, limit: 10, window: month, per: account, keep: 30d }
  - { name: weekly, limit: 10, window: week, per: account }
  - { name: hourly, limit: 10, window: 1h, per: account, keep: 1d }
  - { name: sliding, limit: 10, window: 1h, per: account, sliding: true }
  - { name: stagger, limit: 10, window: 1h, per: account, stagger: true }
  - { name: lease, limit: 100000, window: 1h, per: account, lease: true }
  - { name: newcomers, limit: 10, window: 1h, per: account, newcomers: 5 }
  - { name: concurrent, concurrent: 10, per: account }";

#[track_caller]
fn assert_names(reply: &Reply, status: u16, field: &str) {
    let message = reply.json()["message"].as_str().unwrap_or_default().to_owned();
    assert!(reply.status == status && message.contains(field), "{field}: {reply:?}");
}

#[test]
fn bad_adjustment_is_refused() {
    let node = serve(POLICY, "memory");
    let post = |rule: &str, fields| {
        let mut body = adjustment("acme", fields);
        body["rule"] = rule.into();
        node.post("/v1/adjustments", body)
    };
    for day in [json!(0), json!(32), json!(300), json!(-1), json!(1.5), json!("friday"), json!("")]
    {
        assert_names(&post("plan", json!({"starts_on": day})), 400, "starts_on");
    }
    for (rule, day) in [("weekly", json!(3)), ("weekly", json!("someday")), ("hourly", json!(3))] {
        assert_names(&post(rule, json!({"starts_on": day})), 400, "starts_on");
    }
    for credit in [json!(-5), json!(0), json!(1.5), json!("lots"), json!(u64::MAX), json!([])] {
        assert_names(&post("plan", json!({"credit": credit})), 400, "credit");
    }
    for rule in ["sliding", "stagger", "lease", "newcomers", "concurrent"] {
        assert_names(&post(rule, json!({"credit": 5})), 400, "credit");
    }
    for (fields, field) in [
        (json!({"credit": 5, "for": "30d"}), "for"),
        (json!({"credit": 5, "until": 99_999_999_999_u64}), "until"),
        (json!({"credit": 5, "limit": 5}), "credit"),
        (json!({"limit": 5, "until": 5}), "until"),
        (json!({"offences": 1, "for": "1h"}), "offences"),
    ] {
        assert_names(&post("plan", fields), 400, field);
    }
    assert_names(&post("gone", json!({"credit": 5})), 404, "rule");
    let keyless = node.post("/v1/adjustments", json!({"rule": "plan", "credit": 5}));
    assert_names(&keyless, 400, "account");
    assert_eq!(node.get("/v1/adjustments").json()["total"], 0);
}

#[test]
fn one_bad_entry_stops_a_whole_sync() {
    let node = serve(POLICY, "memory");
    adjust(&node, "old", json!({"limit": 50}));
    let before = node.get("/v1/adjustments").json();
    let put = |rule, body: serde_json::Value| {
        node.send("PUT", &format!("/v1/rules/{rule}/limits"), &[], &body.to_string())
    };
    let good = json!({"attributes": {"account": "a"}, "limit": 5});
    for bad in [
        json!({"attributes": {"account": "b"}, "limit": -1}),
        json!({"attributes": {"account": "b"}, "limit": u64::MAX}),
        json!({"attributes": {"account": "b"}}),
        json!({"attributes": {"acount": "b"}, "limit": 5}),
        json!({"attributes": {"account": "b"}, "limit": 5, "for": "1d"}),
        json!({"key": "no digest", "limit": 5}),
        good.clone(),
    ] {
        assert_names(&put("plan", json!({"limits": [good, bad]})), 400, "limits[1]");
    }
    assert_names(&put("plan", json!({})), 400, "limits");
    assert_names(&put("gone", json!({"limits": []})), 404, "gone");
    assert_eq!(node.get("/v1/adjustments").json(), before);
}

#[test]
fn new_admin_routes_need_the_token() {
    let node = serve(POLICY, "memory");
    for (method, path) in [("PUT", "/v1/rules/plan/limits"), ("POST", "/v1/history")] {
        let reply = fixwin_testkit::request(method, &node.url(path), &[], r#"{"limits": []}"#);
        assert_eq!(reply.status, 401, "{path}");
    }
}

#[test]
fn bad_query_is_refused() {
    let node = serve(POLICY, "memory");
    for (path, status, field) in [
        ("usage?rule=plan&top=0", 400, "top"),
        ("usage?rule=plan&top=many", 400, "top"),
        ("usage?rule=plan&top=1001", 400, "top"),
        ("usage?rule=plan&by=share", 400, "top"),
        ("usage?rule=plan&top=5&by=size", 400, "by"),
        ("adjustments?kind=gift", 400, "kind"),
        ("adjustments?rule=gone", 404, "rule"),
    ] {
        assert_names(&node.get(&format!("/v1/{path}")), status, field);
    }
    for rule in ["weekly", "hourly"] {
        let key = json!({"rule": rule, "attributes": {"account": "acme"}});
        assert_names(&node.post("/v1/history", key), 400, "rule");
    }
}

/// What `fixwin serve` says as it refuses to start.
#[track_caller]
fn complaint(policy: &str, flags: &[&str]) -> String {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    let mut command = Command::new(FIXWIN);
    command.current_dir(&folder).env("STATE_DIRECTORY", folder.path());
    command.args(["serve", "--config", "policy.yaml", "--store", "memory", "--listen"]);
    let mut process = Process::start(command.arg(format!("127.0.0.1:{}", free_port())).args(flags));
    eventually(&format!("{policy} {flags:?} is refused"), || process.exit_status().is_some());
    assert_eq!(process.exit_status().unwrap().code(), Some(2), "{policy} {flags:?}");
    process.log()
}

#[test]
fn bad_policy_does_not_load() {
    for (fields, field) in [
        ("window: month, starts_on: 32", "starts_on"),
        ("window: month, starts_on: 0", "starts_on"),
        ("window: month, starts_on: friday", "starts_on"),
        ("window: week, starts_on: 3", "starts_on"),
        ("window: 30d, starts_on: 3", "starts_on"),
        ("window: month, notify: 0%", "notify"),
        ("window: month, notify: [80%, -5%]", "notify"),
        ("window: month, notify: 80", "notify"),
        ("window: month, soft: maybe", "soft"),
        ("window: 1h, soft: true, lease: true", "soft"),
        ("window: 1h, notify: 80%, sliding: true", "notify"),
        ("window: 1h, notify: 80%, stagger: true", "notify"),
        ("window: 1h, notify: 80%, lease: true", "notify"),
        ("window: 1h, notify: 80%, newcomers: 5", "notify"),
    ] {
        let text = complaint(&plan_with(&format!("limit: 100000, {fields}")), &[]);
        // Later lines quote the policy.
        assert!(text.lines().next().unwrap().contains(field), "{fields}: {text}");
    }
    for field in ["notify: 80%", "soft: true", "starts_on: 3"] {
        let text = complaint(&plan_with(&format!("concurrent: 5, {field}")), &[]);
        assert!(text.lines().next().unwrap().contains(&field[..4]), "{text}");
    }
}

#[test]
fn bad_webhook_stops_the_start_and_is_not_repeated() {
    let policy = plan("limit: 10");
    let url = format!("http://127.0.0.1:{}", free_port());
    for bad in ["hunter2", &url.replace("http", "ftp"), &url.replace("//", "//a:hunter2@")] {
        let text = complaint(&policy, &["--webhook", bad, "--webhook-secret", SECRET]);
        assert!(text.contains("--webhook:") && !text.contains("hunter2"), "{text}");
    }
    for secret in ["whsec_hunter2!", "whsec_"] {
        let text = complaint(&policy, &["--webhook", &url, "--webhook-secret", secret]);
        assert!(text.contains("--webhook-secret") && !text.contains("hunter2"), "{text}");
    }
    assert!(complaint(&policy, &["--webhook", &url]).contains("--webhook-secret"));
}
