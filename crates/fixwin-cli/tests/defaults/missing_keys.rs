//! No request escapes a rule by leaving out its key.

use std::process::Command;

use fixwin_testkit::{Server, free_port, nginx, request};
use serde_json::json;

use crate::app::Proxied;
use crate::{FIXWIN, assert_has, read, serve};

const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
/// Signed with that secret.
const EXPIRED: &str = "Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4iLCJleHAiOjF9.rPLQ2bYUIySvJwArKtgqDs51NqgUgrRRrd0tnfVwtGo";

fn one_per(fields: &str) -> String {
    format!("rules: [{{ name: key, limit: 1, window: 3660d, per: {fields} }}]")
}

fn from(node: &Server, ip: &str) -> u16 {
    node.check(json!({"ip": ip})).status
}

#[test]
fn request_without_its_header_is_counted() {
    let proxy = Proxied::start(&one_per("header.x-api-key"));
    assert_eq!([0; 2].map(|_| proxy.post("/", &[], "").status), [200, 429]);
    assert_eq!(proxy.post("/", &[("x-api-key", "")], "").status, 429);
    // It is no key's counter, even if the key looks like the address.
    assert_eq!(proxy.post("/", &[("x-api-key", "127.0.0.1")], "").status, 200);
    assert_eq!(proxy.node.get("/v1/auth").status, 429);
}

#[test]
fn each_address_has_its_own_counter_and_an_ipv6_network_has_one() {
    let node = serve(&one_per("header.x-api-key"));
    let addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.1", "2001:db8::1", "2001:db8::2"];
    assert_eq!(addresses.map(|ip| from(&node, ip)), [200, 200, 429, 200, 429]);
}

#[test]
fn checks_that_misname_the_address_share_one_counter() {
    let node = serve(&one_per("ip"));
    let statuses = ["192.0.2.1", "192.0.2.2"].map(|ip| node.check(json!({"client_ip": ip})).status);
    assert_eq!((statuses, from(&node, "192.0.2.1")), ([200, 429], 200));
}

#[test]
fn only_an_enforced_rule_that_counts_by_a_key_spares_the_request() {
    for (other, second) in [("per: ip", 200), ("per: ip, shadow: true", 429), ("cost: 1", 429)] {
        let node = serve(&format!(
            "rules:
  - {{ name: key, limit: 1, window: 3660d, per: header.x-api-key }}
  - {{ name: other, limit: 9, window: 3660d, {other} }}"
        ));
        assert_eq!([0; 2].map(|_| from(&node, "192.0.2.1")), [200, second], "{other}");
    }
}

#[test]
fn rule_that_says_skip_or_does_not_match_counts_nothing() {
    for fields in ["header.x-api-key, missing: skip", "header.x-api-key, when: { path: /a }"] {
        let node = serve(&one_per(fields));
        assert_eq!([0; 2].map(|_| from(&node, "192.0.2.1")), [200, 200]);
    }
}

#[test]
fn descriptor_from_envoy_meets_only_the_rules_that_it_names() {
    let node = serve(&one_per("header.x-api-key"));
    let entries = json!([{"key": "remote_address", "value": "192.0.2.1"}]);
    let call = json!({"domain": "edge", "descriptors": [{"entries": entries}]});
    assert_eq!([0; 2].map(|_| node.post("/json", call.clone()).status), [200, 200]);
}

#[test]
fn refusal_for_a_missing_attribute_blames_the_request_unless_a_status_is_named() {
    for (fields, status) in [
        ("header.x-api-key, missing: refuse", 400),
        ("auth.token, missing: refuse", 401),
        ("header.x-api-key, missing: refuse, refusal: { status: 429 }", 429),
    ] {
        let proxy = Proxied::start(&one_per(fields));
        let replies =
            [proxy.post("/", &[], ""), proxy.node.get("/v1/auth"), proxy.node.check(json!({}))];
        assert_eq!(replies.map(|reply| reply.status), [status, status, 429], "{fields}");
    }
}

fn needing_a_jwt(flags: &[&str]) -> Proxied {
    let mut command = Command::new(FIXWIN);
    command.env("JWT_SECRET", SECRET);
    let policy =
        format!("jwt: {{ secret_env: JWT_SECRET }}\n{}", one_per("jwt.sub, missing: refuse"));
    Proxied::start_with(command, &policy, flags)
}

#[test]
fn jwt_that_is_expired_forged_or_missing_gets_a_401_also_through_nginx() {
    let (proxy, port) = (needing_a_jwt(&[]), free_port());
    let config = read("examples/proxies/nginx.conf")
        .replace(":8080", &format!(":{}", proxy.node.port))
        .replace(":8000", &format!(":{port}"))
        .replace("http://127.0.0.1:3000", &proxy.app.url);
    let _nginx = nginx(proxy.node.folder.path(), &config, port);
    for token in [EXPIRED, &EXPIRED.replace("eyJzdWIiOiJhbm4i", "eyJzdWIiOiJib2Ii"), ""] {
        let headers = [("authorization", token)];
        let by_nginx = request("GET", &format!("http://127.0.0.1:{port}/"), &headers, "");
        for reply in [proxy.post("/", &headers, ""), by_nginx] {
            let challenges = Vec::from_iter(reply.headers.get_all("www-authenticate"));
            assert!(reply.status == 401 && challenges == ["Bearer"], "{reply:?}");
        }
    }
}

#[test]
fn decision_log_says_why_a_jwt_was_turned_down() {
    let proxy = needing_a_jwt(&["--decision-log", "-"]);
    proxy.post("/", &[("authorization", EXPIRED)], "");
    let log = proxy.node.process.log_with("jwt_error");
    let line = log.lines().find(|line| line.contains("jwt_error")).unwrap();
    assert_has(line, &["expired"]);
    assert!(!line.contains("everybody") && !line.contains(&EXPIRED[7..]), "{line}");
}
