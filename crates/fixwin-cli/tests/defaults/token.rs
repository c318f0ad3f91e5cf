//! No admin route is ever open, and no log gets a secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use fixwin_testkit::{Process, Server, free_port, nginx, request};
use serde_json::json;
use tempfile::TempDir;

use crate::{FIXWIN, QUOTA, address, assert_has, at_home, outcome, outcome_with, serve, spend};

#[test]
fn nginx_with_a_bare_proxy_pass_opens_no_admin_route() {
    let (node, port) = (serve(QUOTA), free_port());
    let server = format!(
        "server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }}",
        node.url("")
    );
    let _nginx = nginx(node.folder.path(), &server, port);
    spend(&node, "acme", 5);
    let key = r#"{"rule": "quota", "attributes": {"account": "acme"}}"#;
    let limit = r#"{"rule": "quota", "attributes": {"account": "acme"}, "limit": 1000000000}"#;
    let calls = [
        ("POST", "/v1/adjustments", limit, 201),
        ("GET", "/v1/adjustments", "", 200),
        ("DELETE", "/v1/adjustments/0123", "", 404),
        ("POST", "/v1/reset", key, 200),
        ("POST", "/v1/lookup", key, 200),
        ("POST", "/v1/customer", r#"{"attributes": {"account": "acme"}}"#, 200),
        ("POST", "/v1/explain", "{}", 200),
        ("GET", "/v1/usage?rule=quota", "", 200),
        ("GET", "/dashboard/data", "", 200),
    ];
    let url = |path| format!("http://127.0.0.1:{port}{path}");
    for (method, path, body, _) in calls {
        let reply = request(method, &url(path), &[], body);
        assert_eq!((reply.status, reply.header("www-authenticate")), (401, "Bearer"), "{path}");
        assert_has(&reply.body, &["fixwin token"]);
    }
    assert_eq!(spend(&node, "acme", 1).status, 429);
    let bearer = node.bearer().unwrap();
    for (method, path, body, status) in calls {
        assert_eq!(
            request(method, &url(path), &[("authorization", &bearer)], body).status,
            status,
            "{path}"
        );
    }
}

#[test]
fn token_is_made_once_for_each_node_and_only_its_owner_can_read_it() {
    let mut node = serve(QUOTA);
    let token = node.admin_token().unwrap();
    let file = fs::metadata(node.folder.path().join("state/admin-token")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    assert!(token.len() >= 32 && serve(QUOTA).admin_token().unwrap() != token);
    node.restart();
    assert_eq!(node.admin_token().unwrap(), token);
    assert_eq!(node.get("/v1/adjustments").status, 200);
}

#[test]
fn token_command_prints_that_of_the_node_which_listen_or_state_dir_names() {
    let home = TempDir::new().unwrap();
    let node = Server::start_with(at_home(&home), QUOTA, &[]);
    let token = |flags: &[&str]| outcome(at_home(&home).arg("token").args(flags));
    let (status, printed) = token(&["--listen", &node.port.to_string()]);
    let bearer = format!("Bearer {}", printed.trim_end());
    let reply = node.send("GET", "/v1/adjustments", &[("authorization", &bearer)], "");
    assert_eq!((status, reply.status), (0, 200));
    let folder = format!("{}/.local/state/fixwin/{}", home.path().display(), node.port);
    assert_eq!(token(&["--state-dir", &folder]), (0, printed));

    let (status, printed) = token(&[]);
    assert_eq!(status, 1);
    assert_has(&printed, &["fixwin/8080/admin-token", "--listen", "--state-dir"]);
}

#[test]
fn start_at_a_terminal_shows_a_link_with_the_token_and_keeps_it_out_of_files() {
    for redirection in ["", "> log", "2> log"] {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        // The node is in a session of its own, so it must be told to end with `script`.
        let line =
            format!("exec setpriv --pdeathsig KILL '{FIXWIN}' serve --listen {port} {redirection}");
        let mut script = Command::new("script");
        script.args(["-qfc", &line, "/dev/null"]).env("STATE_DIRECTORY", folder.path());
        let terminal = Process::listening(script.current_dir(&folder), port);
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let token = read("admin-token").trim().to_owned();
        terminal.log_with(&format!("http://127.0.0.1:{port}/#token={token}\r\n"));
        assert!(!read("log").contains(&token));
    }
}

#[test]
fn log_that_is_no_terminal_never_has_the_token() {
    let mut node = serve(QUOTA);
    let reset = json!({"rule": "quota", "attributes": {"account": "acme"}});
    assert_eq!(node.post("/v1/reset", reset).status, 200);
    node.stop();
    let log = node.process.log_with("listening on");
    assert!(!log.contains(&node.admin_token().unwrap()) && !log.contains("#token"), "{log}");
}

#[test]
fn token_under_16_characters_is_refused_off_loopback() {
    let start = |token: &str| {
        // With no such file the start ends before anything listens, but after the token is judged.
        let flags = format!("--listen 0.0.0.0:{} --envoy-config absent.yaml", free_port());
        outcome_with("", &format!("serve {flags} --admin-token {token}"))
    };
    for token in ["x", "123456789012345"] {
        let (status, log) = start(token);
        assert_eq!(status, 2);
        assert_has(&log, &["--admin-token", "16 characters"]);
    }
    assert_has(&start("1234567890123456").1, &["absent.yaml"]);
    let on_loopback = Server::start(FIXWIN, QUOTA, &["--admin-token", "x"]);
    assert_eq!(
        on_loopback.send("GET", "/v1/adjustments", &[("authorization", "Bearer x")], "").status,
        200
    );
}

#[test]
fn value_in_an_envoy_rule_is_a_digest_in_the_metrics_unless_the_descriptor_shows_it() {
    let folder = TempDir::new().unwrap();
    let (file, limit) =
        (folder.path().join("rules.yaml"), "rate_limit: { unit: day, requests_per_unit: 5 }");
    let rules = format!(
        "domain: edge
descriptors:
  - {{ key: api_key, value: sk-live-1, {limit} }}
  - {{ key: plan, value: gold, detailed_metric: true, {limit} }}
  - {{ key: region, value: north, value_to_metric: true, {limit} }}"
    );
    fs::write(&file, rules).unwrap();
    let flags = ["--envoy-config", file.to_str().unwrap(), "--grpc-listen", &address()];
    let node = Server::start(FIXWIN, "", &flags);
    let entries = json!([{"key": "api_key", "value": "sk-live-1"}]);
    let call = json!({"domain": "edge", "descriptors": [{"entries": entries}]});
    assert_eq!(node.post("/json", call).status, 200);
    let metrics = node.get("/metrics").body;
    assert_has(&metrics, &["edge.api_key_#", "edge.plan_gold", "edge.region_north"]);
    assert!(!metrics.contains("sk-live"), "{metrics}");
}
