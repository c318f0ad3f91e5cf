//! Who the client is: its address, its token and the fields of its body.

use std::fs;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use fixwin_testkit::{curl, eventually, request};
use flate2::write::GzEncoder;
use serde_json::json;

use crate::upstream::{Proxied, read_through};
use crate::{example, fixwin, serve};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

/// An example behind the proxy, with windows that do not end during a test.
fn proxied_example(name: &str, more: &str) -> Proxied {
    let windows = ["window: 1m", "window: 1h", "window: 1d"];
    let policy = windows.iter().fold(example(name), |text, it| text.replace(it, "window: 3660d"));
    // The upstream answers every login with a 200.
    Proxied::start(&(policy.replace("[2xx, 302,", "[302,") + more), &["--max-body", "64KiB"])
}

fn padded(form: &str, bytes: usize) -> String {
    format!("{form}&{}", "a".repeat(bytes - form.len() - 1))
}

fn used(proxy: &Proxied, rule: &str, attributes: serde_json::Value) -> u64 {
    let found = proxy.server.post("/v1/lookup", json!({ "rule": rule, "attributes": attributes }));
    found.json()["used"].as_u64().unwrap()
}

#[test]
fn examples_give_a_token_one_counter_however_it_is_sent() {
    let bearer = ("authorization", "Bearer abc");
    for (name, rule, other, cost) in [
        ("github.yaml", "core", ("authorization", "token abc"), 1),
        ("llm-gateway.yaml", "tokens", ("x-api-key", "abc"), 1000),
    ] {
        let proxy = proxied_example(name, "");
        for header in [bearer, other] {
            assert_eq!(request("POST", &proxy.url("/"), &[header], "").status, 200);
        }
        assert_eq!(used(&proxy, rule, json!({"auth.token": "abc"})), 2 * cost, "{name}");
    }
}

#[test]
fn examples_exempt_preflights_and_no_other_options_request() {
    for name in ["github", "llm-gateway", "paid-tiers", "paid-tiers-jwt", "user-and-global"] {
        let config = format!("examples/{name}.yaml");
        let is_exempt = |header| {
            fixwin(&["explain", "--json", "-c", &config, "method=OPTIONS", header]).json()["exempt"]
                == true
        };
        assert!(is_exempt("header.access-control-request-method=GET"), "{name}");
        assert!(!is_exempt("header.accept=text/html"), "{name}");
    }
}

#[test]
fn chosen_header_names_the_client_in_the_proxy_forward_auth_and_replay() {
    for (header, prefix) in [("cf-connecting-ip", ""), ("forwarded", "for=")] {
        let wary = format!(
            "rules: [{{ name: a, limit: 1, window: 3660d, per: ip }}]\nclient_ip_header: {header}"
        );
        let trusting = format!("{wary}\ntrusted_proxies: 127.0.0.1");
        let values = [1, 2, 1].map(|host| format!("{prefix}192.0.2.{host}"));
        let ask = |url: String| {
            values.each_ref().map(|value| {
                request("GET", &url, &[(header, value), ("x-forwarded-for", "203.0.113.7")], "")
            })
        };
        let proxy = Proxied::start(&trusting, &[]);
        assert_eq!(ask(proxy.url("/")).map(|it| it.status), [200, 200, 429]);

        let wary = Proxied::start(&wary, &[]);
        assert_eq!(ask(wary.server.url("/v1/auth")).map(|it| it.status), [200, 200, 429]);
        let replies = ask(wary.url("/"));
        assert!(!replies[0].body.contains("192.0.2.1"), "the upstream would believe it");
        assert_eq!(replies.map(|it| it.status), [200, 429, 429]);

        let lines = values.map(|value| {
            let request = json!({
                "remote_ip": "127.0.0.1", "method": "GET", "uri": "/", "headers": { header: [value] },
            });
            json!({ "logger": "http.log.access", "ts": 1_700_000_000, "request": request, "status": 200 }).to_string()
        });
        let log = proxy.server.folder.path().join("access.log");
        fs::write(&log, lines.join("\n")).unwrap();
        let [log, config] = [log, proxy.server.policy_file()].map(|it| it.display().to_string());
        let flags = ["--format", "caddy", "--trusted-proxies", "127.0.0.1/32", "--json"];
        let report = fixwin(&[&["replay", &log, "--config", &config], &flags[..]].concat()).json();
        assert_eq!([&report["allowed"], &report["refused"]], [2, 1], "{header}");
    }
}

#[test]
fn operator_names_a_key_in_any_case() {
    let server = serve(&format!("{}\nignore_case: user", crate::FIVE_PER_USER), &[]);
    let counter = |user| json!({ "rule": "core", "attributes": { "user": user } });
    let limit = json!({ "rule": "core", "attributes": { "user": "aNN" }, "limit": 1 });
    assert_eq!(server.post("/v1/adjustments", limit).status, 201);
    assert_eq!(["Ann", "ANN"].map(|it| server.check(json!({ "user": it })).status), [200, 429]);
    assert_eq!(server.post("/v1/lookup", counter("anN")).json()["used"], 1);
    assert_eq!(server.post("/v1/reset", counter("AnN")).status, 200);
    assert_eq!(server.check(json!({"user": "ann"})).status, 200);
    assert_eq!(server.post("/v1/adjustments", json!({"block": {"user": "Bob"}})).status, 201);
    assert_eq!(server.check(json!({"user": "bOB"})).json()["reason"], "block");
}

const BY_NAME: &str = "rules:
  - name: account
    limit: 1000
    window: 3660d
    per: body.user.loginName
    when: { path: /login }
    missing: refuse";

#[test]
fn field_is_found_however_it_is_spelled_and_the_body_arrives_whole() {
    let proxy = Proxied::start(BY_NAME, &[]);
    let largest = padded("user.loginName=ann", 64 << 10);
    let bodies = [
        (JSON, r#"{"pad": [{"user": 1.5}], "user": {"loginName": "ann", "age": null}}"#),
        (JSON, "\u{feff} {\"USER\": {\"login\\u004eame\": [\"\\u0061nn\u{a0}\", \"ann\"]}}"),
        ("application/vnd.api+json; charset=UTF-8", r#"{"user.loginName": "ann"}"#),
        ("text/plain", r#"{"user": {"loginName": "ann"}}"#),
        (FORM, r#"{"user": {"loginName": "ann"}}"#),
        (FORM, "password=%7B&user%5BloginName%5D=+%61nn"),
        ("", "user[loginname][]=ann"),
        (FORM, &largest),
    ];
    for (kind, body) in bodies {
        let reply = request("POST", &proxy.url("/login"), &[("content-type", kind)], body);
        assert_eq!(reply.status, 200, "{body}");
        assert!(reply.body.ends_with(&format!("\r\n\r\n{body}")), "{body}");
    }
    assert_eq!(used(&proxy, "account", json!({"body.user.loginName": "ann"})), bodies.len() as u64);

    for option in ["--http2-prior-knowledge", "-HTransfer-Encoding: chunked"] {
        let reply = curl(&[option, "-d", "user.loginName=bob", &proxy.url("/login")]);
        assert!(reply.body.ends_with("\r\n\r\nuser.loginName=bob"), "{option}: {}", reply.body);
    }
    assert_eq!(used(&proxy, "account", json!({"body.user.loginName": "bob"})), 2);
}

#[test]
fn body_is_not_waited_for_where_no_rule_needs_it() {
    let proxy = Proxied::start(BY_NAME, &["--upstream-timeout", "2s"]);
    let unfinished = "HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n";
    for (path, status) in [("/stream", "200"), ("/login", "408")] {
        let head = read_through(&mut proxy.send(&format!("POST {path} {unfinished}")), "\r\n\r\n");
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
    }
}

#[test]
fn body_too_large_for_a_shadow_rule_is_still_forwarded_whole() {
    let policy = BY_NAME.replace("missing: refuse", "shadow: true");
    let flags = ["--max-body", "64KiB"];
    let proxy = Proxied::start(&policy, &flags);
    let body = padded("user.loginName=ann", 75_000) + "end\n";
    let reply = request("POST", &proxy.url("/login"), &[], &body);
    assert!(reply.body.ends_with(&body));

    // This route sends the chunks back as they come.
    let proxy = Proxied::start(&policy.replace("/login", "/stream"), &flags);
    let head = "POST /stream HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked";
    let mut client = proxy.send(&format!("{head}\r\n\r\n{:x}\r\n{body}\r\n", body.len()));
    read_through(&mut client, "\r\n\r\n");
    let chunks = read_through(&mut client, "end\n");
    assert_eq!(chunks.split("\r\n").skip(1).step_by(2).collect::<String>(), body);
    assert_eq!(used(&proxy, "account", json!({"body.user.loginName": "ann"})), 0);
}

#[test]
fn login_guard_counts_an_account_across_addresses_cases_and_suffixes() {
    let proxy = proxied_example("login-guard.yaml", "trusted_proxies: 127.0.0.1");
    for attempt in 0..=120 {
        let (path, kind, body) = match attempt % 2 {
            0 => ("/login", FORM, "email=ann%40example.com"),
            _ => ("/login.json", JSON, r#"{"email": "Ann@Example.COM"}"#),
        };
        let address = format!("192.0.2.{attempt}");
        let headers = [("content-type", kind), ("x-forwarded-for", &address)];
        let reply = request("POST", &proxy.url(path), &headers, body);
        assert_eq!(reply.status, if attempt < 120 { 200 } else { 429 }, "{attempt}");
    }
    assert_eq!(fixwin(&["validate", "--strict", "examples/login-guard.yaml"]).status, 0);
}

#[test]
fn login_guard_refuses_every_way_to_hide_the_account() {
    let proxy = proxied_example("login-guard.yaml", "");
    let padded = padded("email=ann", (64 << 10) + 1);
    let nested = format!(r#"{{"email": {}"ann"{}}}"#, "[".repeat(9000), "]".repeat(9000));
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"x\"; name=\"email\"\r\n\r\nann\r\n--b--&email=x";
    for (kind, body, status) in [
        (FORM, &*padded, 413),
        (JSON, &nested, 400),
        ("multipart/form-data; boundary=b", multipart, 400),
        (JSON, "email=ann", 400),
        (JSON, r#"{"email": {"$ne": ""}}"#, 400),
        (FORM, r#"{"email": "ann"}&email=decoy"#, 400),
        ("application/json; charset=utf-7", r#"{"email": "+AGE-nn"}"#, 415),
        ("application/json, multipart/form-data", r#"{"email": "ann"}"#, 415),
        (FORM, "", 400),
        (FORM, "email=decoy&email=ann", 400),
        (FORM, "email=decoy&[email]=ann", 400),
        (FORM, "email=decoy&email%00x=ann", 400),
        (JSON, r#"{"email": "decoy", "email": "ann"}"#, 400),
        (JSON, r#"{"email": "decoy", "EMAIL": "ann"}"#, 400),
        (JSON, r#"{"email": ["decoy", "ann"]}"#, 400),
        (FORM, r#"{"email": "ann", "pad": "&email=decoy&"}"#, 400),
    ] {
        let reply = request("POST", &proxy.url("/login"), &[("content-type", kind)], body);
        assert_eq!(reply.status, status, "{kind} {body:.80}");
    }
    let url = proxy.url("/login");
    let two_types = [("content-type", FORM), ("content-type", JSON)];
    assert_eq!(request("POST", &url, &two_types, "email=ann").status, 415);
    assert_eq!(curl(&[&format!("{url}?email=ann"), "-d", "email=decoy"]).status, 429);
    assert_eq!(curl(&[&url, "-HTransfer-Encoding: chunked", "-d", &padded]).status, 413);

    // Stored without compression, so that the decoy can be read as a form's field.
    let file = proxy.server.folder.path().join("body.gz");
    let mut gzip = GzEncoder::new(fs::File::create(&file).unwrap(), flate2::Compression::none());
    gzip.write_all(b"email=ann&email=decoy&").unwrap();
    gzip.finish().unwrap();
    let upload = format!("@{}", file.display());
    assert_eq!(curl(&[&url, "-HContent-Encoding: gzip", "--data-binary", &upload]).status, 415);

    assert_eq!(proxy.seen.requests.load(Relaxed), 0);
    assert_eq!(curl(&[&url, "-d", "email=ann"]).status, 200, "the refusals were not a ban");
}

#[test]
fn forward_auth_says_that_it_has_no_body() {
    let server = serve(BY_NAME, &[]);
    let headers = [("x-forwarded-uri", "/login")];
    assert_eq!(request("GET", &server.url("/v1/auth"), &headers, "").status, 400);
    eventually("the warning is logged", || server.process.log().contains("has no body"));
}
