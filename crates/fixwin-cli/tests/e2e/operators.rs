//! Tokens with names and roles, the audit, and the figures that nodes share.

use std::fs;

use fixwin_testkit::{Redis, Reply, Server, eventually, eventually_eq};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::serve;

const POLICY: &str = "show: user
rules: [{ name: core, limit: 2, window: 3660d, per: user, keep: 1d }]";
const TOKENS: &str = "\u{feff}- { name: support, role: read, token: 1234 }\r
- { name: billing, role: write, token: writing }\r\n";

fn tokens_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn call(server: &Server, token: &str, method: &str, path: &str, body: &Value) -> Reply {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    server.send(method, path, &[("authorization", &format!("Bearer {token}"))], &body)
}

fn ann(fields: Value) -> Value {
    let mut body = json!({ "rule": "core", "attributes": { "user": "ann" } });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

#[test]
fn read_token_reads_everything_and_changes_nothing() {
    let file = tokens_file(TOKENS);
    let server = serve(POLICY, &["--admin-tokens", file.path().to_str().unwrap()]);
    let id = server.post("/v1/adjustments", ann(json!({ "limit": 5 }))).json()["id"].take();
    let delete = format!("/v1/adjustments/{}", id.as_str().unwrap());
    for (method, path, body, status) in [
        ("GET", "/v1/adjustments", Value::Null, 200),
        ("GET", "/v1/usage?rule=core", Value::Null, 200),
        ("GET", "/v1/audit", Value::Null, 200),
        ("GET", "/dashboard/top?rule=core", Value::Null, 200),
        ("POST", "/v1/lookup", ann(json!({})), 200),
        ("POST", "/v1/history", ann(json!({})), 200),
        ("POST", "/v1/customer", ann(json!({})), 200),
        ("POST", "/v1/reset", ann(json!({})), 403),
        ("POST", "/v1/adjustments", ann(json!({ "limit": 9 })), 403),
        ("PUT", "/v1/rules/core/limits", json!({ "limits": [] }), 403),
        ("DELETE", &delete, Value::Null, 403),
    ] {
        assert_eq!(call(&server, "1234", method, path, &body).status, status, "{method} {path}");
        assert_eq!(call(&server, "wrong", method, path, &body).status, 401, "{method} {path}");
    }
    assert_eq!(server.post("/v1/lookup", ann(json!({}))).json()["limit"], 5);
}

#[test]
fn token_file_reloads_and_no_error_quotes_a_token() {
    let file = tokens_file(TOKENS);
    let mut server = serve(POLICY, &["--admin-tokens", file.path().to_str().unwrap()]);
    let status =
        |server: &Server, token| call(server, token, "GET", "/v1/audit", &Value::Null).status;
    fs::write(&file, "- { name: support, role: read, token: rotated }").unwrap();
    eventually_eq(|| [status(&server, "rotated"), status(&server, "writing")], [200, 401]);

    for (text, cause) in [
        ("- { name: a, role: owner, token: hunter2 }", "entry 1: role:"),
        ("- { name: a, role: read, hunter2: x }", "write a list of entries"),
        (
            "[{name: a, role: read, token: hunter2}, {name: b, role: write, token: hunter2}]",
            "entry 2: token: a has",
        ),
    ] {
        fs::write(&file, text).unwrap();
        assert!(!server.process.log_with(cause).contains("hunter2"));
        assert_eq!(status(&server, "rotated"), 200);
    }
    server.stop();
    assert_eq!(server.fail_to_restart().code(), Some(2));
}

#[test]
fn audit_has_each_change_with_its_author_and_the_value_before() {
    let (redis, file) = (Redis::start(""), tokens_file(TOKENS));
    for store in ["file:counts", &redis.url()] {
        let flags = [
            "--store",
            store,
            "--store-timeout",
            "10s",
            "--admin-tokens",
            file.path().to_str().unwrap(),
        ];
        let mut server = serve(POLICY, &flags);
        let write = |method, path: &str, body| call(&server, "writing", method, path, &body).json();
        write("POST", "/v1/adjustments", ann(json!({ "limit": 5 })));
        write(
            "PUT",
            "/v1/rules/core/limits",
            json!({ "limits": [{ "attributes": { "user": "ann" }, "limit": 7 }] }),
        );
        server.check(json!({ "user": "ann" }));
        server.post("/v1/reset", ann(json!({})));
        let block = write("POST", "/v1/adjustments", json!({ "block": { "token": "hunter2" } }));
        write("DELETE", &format!("/v1/adjustments/{}", block["id"].as_str().unwrap()), Value::Null);
        write("POST", "/v1/adjustments", ann(json!({ "limit": -1 })));
        server.process.kill();
        server.restart();

        let audit = server.get("/v1/audit");
        assert!(!audit.body.contains("hunter2"));
        let changes = audit.json()["changes"].as_array().unwrap().clone();
        let summary = |it: &Value| {
            json!([
                it["by"],
                it["action"],
                it["label"],
                it["before"]["limit"],
                it["after"]["limit"]
            ])
        };
        let expected = [
            json!(["billing", "end_adjustment", null, null, null]),
            json!(["billing", "adjust", null, null, null]),
            json!(["admin", "reset", "ann", null, null]),
            json!(["billing", "set_limits", "ann", 5, 7]),
            json!(["billing", "adjust", "ann", null, 5]),
        ];
        assert_eq!(Vec::from_iter(changes.iter().map(summary)), expected, "on {store}");
        assert_eq!((&changes[0]["before"], &changes[2]["before"]["used"]), (&block, &json!(1)));

        let of_ann =
            format!("/v1/audit?key={}&by=billing&count=1", changes[2]["key"].as_str().unwrap());
        let first = server.get(&of_ann).json();
        let second =
            server.get(&format!("{of_ann}&after={}", first["next"].as_str().unwrap())).json();
        assert_eq!((&first["changes"][0], &second["changes"][0]), (&changes[3], &changes[4]));
        assert!(second["next"].is_null());
    }
}

#[test]
fn totals_count_each_request_once_through_an_outage() {
    let mut redis = Redis::start("appendonly yes\nappendfsync always");
    let nodes =
        [(); 2].map(|()| serve(POLICY, &["--store", &redis.url(), "--store-timeout", "10s"]));
    let totals = |node: &Server| node.get("/dashboard/data").json()["rules"][0]["totals"].take();
    let send = |user: &str| (0..3).for_each(|_| drop(nodes[0].check(json!({ "user": user }))));
    send("ann");
    eventually_eq(|| totals(&nodes[1]), json!([2, 1]));

    redis.process.kill();
    eventually("the outage is noticed", || {
        !nodes[0].get("/dashboard/data").json()["outage"].is_null()
    });
    send("bob");
    assert_eq!(nodes.each_ref().map(totals), [json!([4, 2]), json!([2, 1])]);
    redis.restart();
    eventually_eq(|| nodes.each_ref().map(totals), [json!([4, 2]), json!([4, 2])]);
}

#[test]
fn shown_value_that_looks_like_a_digest_is_not_taken_for_the_secret() {
    let policy =
        "show: user\nrules: [{ name: core, limit: 0, window: 3660d, per: [user, secret] }]";
    let server = serve(policy, &[]);
    let attributes = json!({ "user": "#deadbeef", "secret": "hunter2" });
    server.check(attributes.clone());
    let address =
        &server.post("/v1/customer", json!({ "attributes": attributes })).json()["address"];
    assert_eq!(address["attributes"]["user"], "#deadbeef");
    assert_ne!(address["attributes"]["secret"], "#deadbeef");
}
