//! What descriptors match and spend, through `POST /json`.

use std::fs;

use fixwin_testkit::{Redis, Reply, Server, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{fixwin, serve};

const RULES: &str = "
domain: d
descriptors:
  - { key: user, rate_limit: &two { unit: YEAR, requests_per_unit: 2 } }
  - { key: user, value: a*, rate_limit: { unit: year, requests_per_unit: 11 } }
  - { key: user, value: '*z', rate_limit: { unit: year, requests_per_unit: 12 } }
  - { key: user, value: az, rate_limit: { unit: week, requests_per_unit: 13, name: exact } }
  - { key: user, value: 7 }
  - { key: user, value: root, rate_limit: { unlimited: yes } }
  - { key: user, value: banned, rate_limit: { unit: day } }
  - { key: site, rate_limit: *two, descriptors: [{ key: page, rate_limit: { unit: year, requests_per_unit: 14 } }] }
  - { key: site, value: bare }
  - { key: file, value: img/*, share_threshold: true, detailed_metric: true, rate_limit: *two }
  - { key: trial, shadow_mode: true, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: vip, rate_limit: { unit: year, requests_per_unit: 15, replaces: [{ name: exact }] } }
  - { key: model, value: one, quota_mode: true, metadata: { use: { first: 1 } }, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: model, value: two, quota_mode: true, metadata: { use: { first: 2, then: [x] } }, rate_limit: *two }
";

struct Service(Server, TempDir);

impl Service {
    fn start(flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
        Self(
            serve("", &[&["--envoy-config", folder.path().to_str().unwrap()], flags].concat()),
            folder,
        )
    }

    fn ask(&self, descriptors: &[&str]) -> Reply {
        self.send(descriptors.iter().map(|entries| descriptor(entries)).collect())
    }

    fn send(&self, descriptors: Value) -> Reply {
        self.0.post("/json", json!({"domain": "d", "descriptors": descriptors}))
    }
}

/// From `key=value,key=value`.
fn descriptor(entries: &str) -> Value {
    let entries = entries.split(',').map(|entry| entry.split_once('=').unwrap());
    json!({"entries": entries.map(|(key, value)| json!({"key": key, "value": value})).collect::<Value>()})
}

fn with(entries: &str, fields: Value) -> Value {
    let mut descriptor = descriptor(entries);
    descriptor.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    descriptor
}

/// The HTTP status, then each descriptor's code and what remains.
fn outcome(reply: Reply) -> String {
    let body = reply.json();
    let statuses = body["statuses"].as_array().unwrap_or_else(|| panic!("{reply:?}")).iter();
    let statuses = statuses.map(|status| {
        format!(
            " {}/{}",
            status["code"].as_str().unwrap(),
            status["limitRemaining"].as_u64().unwrap_or(0)
        )
    });
    format!("{}{}", reply.status, statuses.collect::<String>())
}

#[test]
fn matching_follows_upstreams_order() {
    let service = Service::start(&[]);
    for (entries, limit) in [
        ("user=az", json!(13)),
        ("user=abz", json!(11)),
        ("user=bz", json!(12)),
        ("user=b", json!(2)),
        ("user=7", Value::Null),
        ("site=x,page=y", json!(14)),
        ("site=bare,page=y", Value::Null),
        ("site=x,page=y,more=z", Value::Null),
        ("page=y", Value::Null),
    ] {
        assert_eq!(
            service.ask(&[entries]).json()["statuses"][0]["currentLimit"]["requestsPerUnit"],
            limit,
            "{entries}"
        );
    }
    let status = service.ask(&["user=az"]).json()["statuses"][0].take();
    assert_eq!(
        status["currentLimit"],
        json!({"name": "exact", "requestsPerUnit": 13, "unit": "WEEK"})
    );
    assert!(
        status["durationUntilReset"]
            .as_str()
            .unwrap()
            .strip_suffix('s')
            .unwrap()
            .parse::<u32>()
            .unwrap()
            <= 604_800
    );
    assert_eq!(
        outcome(service.ask(&["user=root", "user=az", "vip=x"])),
        "200 OK/4294967295 OK/0 OK/14"
    );
    assert_eq!(outcome(service.ask(&["user=banned"])), "429 OVER_LIMIT/0");
    assert_eq!(
        outcome(
            service.0.post(
                "/json",
                json!({"domain": "other", "descriptors": [descriptor("user=banned")]})
            )
        ),
        "200 OK/0"
    );
    assert_eq!(
        [
            service.0.post("/json", json!({"domain": "d"})).status,
            service.0.get("/healthcheck").status
        ],
        [400, 200]
    );
}

#[test]
fn counting_is_the_same_in_memory_and_on_redis() {
    let redis = Redis::start("");
    for store in ["memory", &redis.url()] {
        let service = Service::start(&["--store", store, "--store-timeout", "10s"]);
        let files = ["file=img/a", "file=img/b", "file=img/c"]
            .map(|file| outcome(service.ask(&[file, "user=ann", "trial=x"])));
        assert_eq!(
            files,
            ["200 OK/1 OK/10 OK/0", "200 OK/0 OK/9 OK/0", "429 OVER_LIMIT/0 OK/9 OK/0"]
        );

        let hits = |fields| outcome(service.send(json!([with("user=bob", fields)])));
        let steps = [
            json!({"hitsAddend": "2"}),
            json!({"hits_addend": 0}),
            json!({}),
            json!({"hitsAddend": 9, "isNegativeHits": true}),
            json!({}),
        ];
        assert_eq!(
            steps.map(hits),
            ["200 OK/0", "200 OK/0", "429 OVER_LIMIT/0", "200 OK/2", "200 OK/1"]
        );
        assert_eq!(hits(json!({"limit": {"requestsPerUnit": 50, "unit": "YEAR"}})), "200 OK/49");
        assert_eq!(
            outcome(service.0.post(
                "/json",
                json!({"domain": "d", "hitsAddend": 5, "descriptors": [descriptor("vip=x")]})
            )),
            "200 OK/10"
        );

        let quotas = [0; 3].map(|_| outcome(service.ask(&["model=one", "model=two", "vip=y"])));
        assert_eq!(
            quotas,
            [
                "200 OK/0 OK/1 OK/14",
                "200 OVER_LIMIT/0 OK/0 OK/13",
                "429 OVER_LIMIT/0 OVER_LIMIT/0 OK/13"
            ]
        );
    }
}

#[test]
fn switches_add_metadata_and_headers_or_let_everything_through() {
    let service = Service::start(&["--envoy-metadata", "--envoy-headers", "--envoy-quota-mode"]);
    let [first, second] =
        [0; 2].map(|_| service.ask(&["model=one", "model=two", "user=banned"]).json());
    assert_eq!(first["dynamicMetadata"]["metadata"], json!({"use": {"first": 1.0, "then": ["x"]}}));
    assert_eq!(
        (&second["overallCode"], &second["dynamicMetadata"]["metadata"]["use"]["first"]),
        (&json!("OK"), &json!(2.0))
    );
    assert_eq!(first["responseHeadersToAdd"][0], json!({"key": "RateLimit-Limit", "value": "0"}));
    assert_eq!(
        outcome(Service::start(&["--envoy-shadow"]).ask(&["user=banned"])),
        "200 OVER_LIMIT/0"
    );
}

#[test]
fn shadow_mode_keeps_the_headers_of_rule_files_but_not_a_policys_refusal() {
    let answer =
        Service::start(&["--envoy-shadow", "--envoy-headers"]).ask(&["user=banned"]).json();
    assert_eq!(answer["overallCode"], "OK");
    assert_eq!(
        answer["responseHeadersToAdd"][1],
        json!({"key": "RateLimit-Remaining", "value": "0"})
    );

    let server = serve("rules: [{ name: closed, limit: 0, window: 1d }]", &["--envoy-shadow"]);
    let answer =
        server.post("/json", json!({"domain": "d", "descriptors": [descriptor("a=b")]})).json();
    assert_eq!(answer["overallCode"], "OK");
    assert!(answer["responseHeadersToAdd"].is_null() && answer["rawBody"].is_null(), "{answer}");
}

#[test]
fn own_limit_may_last_several_units() {
    let service = Service::start(&[]);
    let ask = |unit: &str, times: u32| {
        let limit = json!({"requestsPerUnit": 1, "unit": unit, "unitMultiplier": times});
        service.send(json!([with("user=ann", json!({"limit": limit}))]))
    };
    assert_eq!([3000, 3000, 3001].map(|days| ask("DAY", days).status), [200, 429, 200]);
    for (times, expected) in [
        (5, json!({"requestsPerUnit": 1, "unit": "SECOND", "unitMultiplier": 5})),
        (60, json!({"requestsPerUnit": 1, "unit": "MINUTE"})),
        (5400, json!({"requestsPerUnit": 1, "unit": "MINUTE", "unitMultiplier": 90})),
    ] {
        assert_eq!(ask("SECOND", times).json()["statuses"][0]["currentLimit"], expected);
    }
    for refused in [0, u32::MAX].map(|times| ask("YEAR", times)) {
        assert!(refused.status == 400 && refused.body.contains("unit_multiplier"), "{refused:?}");
    }
}

#[test]
fn folder_is_reloaded_with_its_counts() {
    let service = Service::start(&["--envoy-merge-domains"]);
    service.ask(&["user=bob"]);
    fs::write(
        service.1.path().join("more.yaml"),
        "{ domain: d, descriptors: [{ key: new, rate_limit: { unit: day } }] }",
    )
    .unwrap();
    eventually("the new file applies", || service.ask(&["new=x"]).status == 429);
    assert_eq!(outcome(service.ask(&["user=bob"])), "200 OK/0");
    let twice = fixwin(&["validate", "--envoy-config", service.1.path().to_str().unwrap()]);
    assert!(
        twice.status == 2 && twice.stderr.contains("rules.yaml:2: domain: another file"),
        "{}",
        twice.stderr
    );
}

#[test]
fn policy_matches_each_descriptor_and_charges_a_counter_once() {
    let policy = "rules:
      - { name: short, limit: 3, window: 3000d, per: ip }
      - { name: long, limit: 9, window: 3660d, per: ip }
      - { name: all, limit: 5000000000, window: 3660d, when: { domain: d } }";
    let service = Service(serve(policy, &[]), TempDir::new().unwrap());
    let ask = || {
        service.send(json!([
            with("remote_address=192.0.2.1", json!({"hitsAddend": 2})),
            descriptor("user=ann")
        ]))
    };
    assert_eq!(
        [0; 2].map(|_| outcome(ask())),
        ["200 OK/1 OK/4294967295", "429 OVER_LIMIT/0 OK/4294967295"]
    );
    assert_eq!(
        outcome(service.ask(&["remote_address=192.0.2.2,ip=192.0.2.3"])),
        "429 OVER_LIMIT/0"
    );
    assert_eq!(
        service.0.post("/v1/lookup", json!({"rule": "all", "attributes": {}})).json()["used"],
        2
    );
}

#[test]
fn files_that_upstream_refuses_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (descriptors, status, cause) in [
        ("{ value: x }", 2, "key: a descriptor must have one"),
        ("{ key: a, value: b }, { key: a, value: b }", 2, "a_b stands twice"),
        ("{ key: a, ratelimit: {} }", 2, "nearest valid name is `rate_limit`"),
        ("{ key: a, rate_limit: { unit: fortnight } }", 2, "unit: it is second"),
        (
            "{ key: a, rate_limit: { unit: day, unlimited: true } }",
            2,
            "an unlimited rate_limit has none",
        ),
        (
            "{ key: a, rate_limit: { unit: day, name: n, replaces: [{ name: n }] } }",
            2,
            "cannot replace itself",
        ),
        ("{ key: a, rate_limit: { unit: day, replaces: [{ name: '' }] } }", 2, "must have a name"),
        ("{ key: a, value: b, share_threshold: true }", 2, "needs a value with a *"),
        ("{ key: a, value: 1.5 }", 2, "put it in quotes"),
        ("a", 2, "descriptors[0]"),
        ("{ key: a, rate_limit: { unit: day, shadow_mode: true } }", 0, "is ignored"),
    ] {
        fs::write(&file, format!("domain: d\ndescriptors: [{descriptors}]\n")).unwrap();
        let run = fixwin(&["validate", "--envoy-config", file.path().to_str().unwrap()]);
        assert!(
            run.status == status && run.stderr.contains(":2: ") && run.stderr.contains(cause),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn policy_takes_the_first_override_of_any_descriptor_in_either_order() {
    let policy = "rules: [{ name: core, limit: 5, window: 3660d, per: user, overrides: [
        { when: { path: /login }, limit: 1 }, { when: { plan: pro }, limit: 7 }] }]";
    let service = Service(serve(policy, &[]), TempDir::new().unwrap());
    for (descriptors, limit) in [
        (&["user=a", "user=a,path=/login"][..], 1),
        (&["user=b,path=/login", "user=b"], 1),
        (&["user=c", "user=c,plan=pro"], 7),
        (&["user=d,plan=pro", "user=d", "user=d,path=/login"], 1),
    ] {
        let passed = (0..9).filter(|_| service.ask(descriptors).status == 200).count();
        assert_eq!(passed, limit, "{descriptors:?}");
    }
}

#[test]
fn negative_hits_free_earlier_slices_of_a_sliding_rule() {
    let policy = "rules: [{ name: core, limit: 10, window: 10s, per: user, sliding: true }]";
    let service = Service(serve(policy, &[]), TempDir::new().unwrap());
    let hits = |fields| outcome(service.send(json!([with("user=ann", fields)])));
    assert_eq!(hits(json!({"hitsAddend": 10})), "200 OK/0");
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(hits(json!({"hitsAddend": 6, "isNegativeHits": true})), "200 OK/6");
}

/// As Envoy's AI gateway does it: the metadata picks a service, and only that one is charged.
#[test]
fn quotas_that_are_charged_late_serve_one_service_after_the_other() {
    let service = Service::start(&["--envoy-metadata"]);
    let hits =
        |model: &str, hits: u64| with(&format!("model={model}"), json!({"hitsAddend": hits}));
    let served = [0; 6].map(|_| {
        let gate = service.send(json!([hits("one", 0), hits("two", 0)]));
        let first = gate.json()["dynamicMetadata"]["metadata"]["use"]["first"].as_f64();
        let model = first.map(|first| if first == 1.0 { "one" } else { "two" });
        if let Some(model) = model {
            service.send(json!([hits(model, 1)]));
        }
        format!("{} {}", gate.status, model.unwrap_or("none"))
    });
    assert_eq!(served, ["200 one", "200 one", "200 two", "200 two", "200 two", "429 none"]);
}
