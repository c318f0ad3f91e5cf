//! A monthly quota with billing days, credit and thresholds, beside one with none of them.

use fixwin_testkit::{Redis, Server};
use serde_json::json;

use crate::load::{self, Form, ROUNDS, USERS, cpu_per_request, on_core, wrk};
use crate::report::compare;

const QUOTA: &str = "name: user, limit: 1000000000, window: month, per: header.x-user, keep: 400d";

pub fn run() {
    let redis = on_core(load::LOAD_CORE, || Redis::start(""));
    let folder = tempfile::tempdir().unwrap();
    for store in ["memory", "disk", "Redis"] {
        let start = |name: &str, fields: &str| {
            let policy = format!("rules: [{{ {QUOTA}{fields} }}]");
            let (disk, url) = (format!("file:{}/{name}", folder.path().display()), redis.url());
            match store {
                "disk" => load::fixwin(&policy, &["--store", &disk]),
                "Redis" => load::fixwin(&policy, &["--store", &url, "--store-prefix", name]),
                _ => load::fixwin(&policy, &[]),
            }
        };
        let (plain, subscribed) = (start("a", ""), start("b", ", notify: [80%, 100%]"));
        subscribe_all(&subscribed);
        let servers =
            [("a quota with keep", &plain), ("billing days, credit, thresholds", &subscribed)];
        let cpu = servers.map(|(name, server)| {
            let load = || wrk(&server.url("/v1/auth"), Form::Header);
            // A key's first request lists it.
            load();
            cpu_per_request(name, &server.process, load)
        });
        compare(&format!("/v1/auth, 10k customers, in {store}"), "CPU µs", ROUNDS, cpu.into());
    }
}

fn subscribe_all(server: &Server) {
    for number in 1..=USERS {
        let attributes = json!({ "header.x-user": format!("user-{number:011}") });
        for (field, value) in [("starts_on", 1 + number % 31), ("credit", 1000)] {
            let body = json!({ "rule": "user", "attributes": attributes, field: value });
            let reply = server.post("/v1/adjustments", body);
            assert_eq!(reply.status, 201, "{}", reply.body);
        }
    }
}
