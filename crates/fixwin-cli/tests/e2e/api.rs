use fixwin_testkit::request;
use serde_json::{Value, json};

use crate::{FIVE_PER_USER, serve};

#[test]
fn check_counts_down_then_refuses_with_matching_headers() {
    let server = serve(&format!("{FIVE_PER_USER}\nheaders: [github, ietf]"), &[]);
    assert_eq!([0; 5].map(|_| server.check(json!({"user": "ann"})).status), [200; 5]);
    let refusal = server.check(json!({"user": "ann"}));
    let [wait, reset] = ["retry-after", "x-ratelimit-reset"]
        .map(|name| refusal.header(name).parse::<u64>().unwrap());
    let millis = refusal.json()["retry_after_ms"].as_u64().unwrap();
    assert_eq!(millis.div_ceil(1000), wait);
    let message = refusal.json()["message"].as_str().unwrap().to_owned();
    let days = wait.next_multiple_of(3600) / 86_400;
    let start = format!("API rate limit exceeded for rule core. Try again in {days} days");
    assert!(message.starts_with(&start), "{message}");
    let expected = json!({
        "allowed": false, "retry_after": wait, "degraded": false, "receipt": null, "reason": "limit",
        "retry_after_ms": millis,
        "message": message,
        "rules": [{"name": "core", "limit": 5, "used": 5, "remaining": 0, "reset": reset, "exceeded": true, "shadow": false}],
    });
    assert_eq!((refusal.status, refusal.json()), (429, expected));
    assert_eq!(refusal.header("ratelimit"), format!("\"core\";r=0;t={wait}"));
    assert_eq!(server.check(json!({"user": 7})).json()["rules"][0]["remaining"], 4);
    assert_eq!(server.check(json!({})).json()["rules"][0]["remaining"], 4);
}

#[test]
fn receipt_refunds_a_part_once_at_the_rules_own_cost() {
    let server =
        serve("rules: [{ name: core, limit: 50, window: 3660d, per: user, cost: 2 }]", &[]);
    let ann = json!({"user": "ann"});
    let receipt =
        server.post("/v1/check", json!({"attributes": ann, "cost": 10})).json()["receipt"].take();
    let refund = |cost: Value| {
        (
            server.post("/v1/refund", json!({"receipt": receipt, "cost": cost})).status,
            server.used(ann.clone()),
        )
    };
    assert_eq!([json!(11), json!(3), Value::Null].map(refund), [(400, 20), (200, 14), (200, 14)]);
}

#[test]
fn missing_attribute_can_refuse() {
    let server =
        serve("rules: [{ name: core, limit: 5, window: 1m, per: user, missing: refuse }]", &[]);
    let refusal = server.check(json!({}));
    assert_eq!((refusal.status, refusal.header("retry-after")), (429, ""));
    assert_eq!(refusal.json()["message"], "Rule core refuses requests without user.");
}

#[test]
fn bad_request_names_the_field_and_spends_nothing() {
    let server = serve(
        "rules: [{ name: all, limit: 5, window: 3660d }, { name: core, limit: 5, window: 1m, per: user }]",
        &[],
    );
    let many =
        json!({"attributes": (0..65).map(|n| (n.to_string(), json!("x"))).collect::<Value>()})
            .to_string();
    let long_name = json!({"attributes": {"n".repeat(129): "x"}}).to_string();
    let huge = json!({"attributes": {"user": "x".repeat(128 << 10)}}).to_string();
    for (path, body, status, cause) in [
        ("check", "", 400, "JSON object"),
        ("check", "[]", 400, "JSON object"),
        ("check", "{\"cost\":", 400, "not valid JSON"),
        ("check", r#"{"cost": 0}"#, 400, "cost"),
        ("check", r#"{"cost": -1}"#, 400, "cost"),
        ("check", r#"{"cost": 1.5}"#, 400, "cost"),
        ("check", r#"{"atributes": {}}"#, 400, "atributes"),
        ("check", r#"{"attributes": {"user": ["a"]}}"#, 400, "user"),
        (
            "check",
            r#"{"attributes": {"user": "a", "user": "b"}}"#,
            400,
            "user has two different values",
        ),
        ("check", r#"{"attributes": {"ip": "me"}}"#, 400, "ip must be"),
        ("check", &many, 400, "at most 64"),
        ("check", &long_name, 400, "128 bytes"),
        ("check", &huge, 413, "128 KiB"),
        ("refund", r#"{"receipt": "AQEAAAAAAA"}"#, 400, "receipt"),
        ("reset", r#"{"rule": "nope"}"#, 404, "rule"),
        ("reset", r#"{"rule": "core"}"#, 400, "needs user"),
        ("nope", "{}", 404, "no such route"),
    ] {
        let reply = server.send("POST", &format!("/v1/{path}"), &[], body);
        assert!(
            reply.status == status && reply.json()["message"].as_str().unwrap().contains(cause),
            "{body:.80}: {reply:?}"
        );
    }
    assert_eq!(server.get("/v1/check").header("allow"), "POST");
    let put = server.send("PUT", "/v1/adjustments", &[], "");
    assert_eq!((put.status, put.header("allow")), (405, "GET, HEAD, POST"));
    assert_eq!(server.used(json!({})), 0);
}

#[test]
fn page_of_another_origin_cannot_post() {
    let server = serve(FIVE_PER_USER, &[]);
    let post = |origin: &str| {
        request("POST", &server.url("/v1/check"), &[("origin", origin)], "{}").status
    };
    assert_eq!(
        ["https://evil.example", "null", "http://127.0.0.1:1", &server.url("")].map(post),
        [403, 403, 403, 200]
    );
}

#[test]
fn reset_needs_the_token() {
    let (server, ann) =
        (serve(FIVE_PER_USER, &["--admin-token", "s3cret"]), json!({"user": "ann"}));
    server.check(ann.clone());
    let body = json!({"rule": "core", "attributes": ann}).to_string();
    let reset = |value| {
        let reply = server.send("POST", "/v1/reset", &[("authorization", value)], &body);
        (reply.status, server.used(ann.clone()))
    };
    assert_eq!(["Bearer guess", "bearer s3cret"].map(reset), [(401, 1), (200, 0)]);
}
