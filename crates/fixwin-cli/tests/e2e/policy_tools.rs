//! `explain`, `schema` and `validate --strict`, and what a server says about its policy.

use std::fs;

use fixwin::Policy;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{fixwin, manual, repository, serve};

const WITH_SECRETS: &str = "
rules:
  - name: core
    limit: 2
    window: 3660d
    per: header.x-api-key
    unless: { header.x-api-key: sk_live_1 }
    overrides: [{ when: { header.x-api-key: sk_live_2 }, limit: 9 }]
  - { name: writes, limit: 4, window: 3660d, when: { method: POST } }
  - { name: all, limit: 50, window: 3660d }
exempt: [{ header.x-api-key: sk_live_3 }]
";

struct TextFile(NamedTempFile);

impl TextFile {
    fn new(text: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Self(file)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(!text.contains("sk_live"), "{text}");
}

#[test]
fn only_validate_and_explain_quote_a_secret() {
    let server = serve(WITH_SECRETS, &[]);
    let explain =
        |key: &str| server.post("/v1/explain", json!({"attributes": {"header.x-api-key": key}}));
    let digest = explain("sk_live_2").json()["rules"][0]["key"].take();
    let description = format!("9 instead when header.x-api-key is {}", digest.as_str().unwrap());

    let good = TextFile::new(WITH_SECRETS);
    let page = TextFile::new("");
    let replay = ["replay", "--config", good.path(), "examples/access.log"];
    server.process.log_with("listening on");
    for text in [
        server.process.log(),
        server.get("/dashboard/data").body,
        fixwin(&[&replay[..], &["--html", page.path()]].concat()).stdout,
        fixwin(&[&replay[..], &["--json"]].concat()).stdout,
        fs::read_to_string(page.path()).unwrap(),
    ] {
        assert!(text.contains(&description), "{text}");
        assert_no_secret(&text);
    }
    for key in ["sk_live_1", "sk_live_2", "sk_live_3"] {
        assert_no_secret(&explain(key).body);
    }
    assert!(fixwin(&["validate", good.path()]).stdout.contains("is sk_live_2"));

    let broken = WITH_SECRETS.replace("sk_live_2 }", "sk_live_2, sk_live_4 }");
    fs::write(server.policy_file(), &broken).unwrap();
    server.process.log_with("keeping what the file said before: policy.yaml:8: ");
    assert_no_secret(&server.process.log());
    let bad = TextFile::new(&broken);
    for (args, quotes) in [
        (&["serve", "--config", bad.path()][..], false),
        (&["replay", "--config", bad.path(), "examples/access.log"], false),
        (&["validate", bad.path()], true),
        (&["explain", "--config", bad.path()], true),
    ] {
        let run = fixwin(args);
        assert!(run.status == 2 && run.stderr.contains(":8: "), "{}", run.stderr);
        assert_eq!(run.stderr.contains("sk_live"), quotes, "{}", run.stderr);
    }
}

#[test]
fn envoy_rule_file_keeps_its_values_out_of_the_log_and_the_dashboard() {
    let descriptor = "- { key: token, value: sk_live_1, unit: day, rate_limit: { unit: day } }\n";
    let file = TextFile::new(&format!("domain: d\ndescriptors:\n{descriptor}---\n"));
    let server = serve("", &["--envoy-config", file.path()]);
    server.process.log_with("belongs on another level");
    let data = server.get("/dashboard/data").body;
    assert!(data.contains("d.token_#"), "{data}");
    assert_no_secret(&data);

    fs::write(file.path(), "domain: d\ndescriptors: []").unwrap();
    server.process.log_with("removed d.token_#");
    fs::write(file.path(), format!("domain: d\ndescriptors:\n{descriptor}{descriptor}")).unwrap();
    server.process.log_with("stands twice");
    assert_no_secret(&server.process.log());
    let start = fixwin(&["serve", "--envoy-config", file.path()]);
    assert!(start.stderr.contains("stands twice"), "{}", start.stderr);
    assert_no_secret(&start.stderr);
}

#[test]
fn explain_needs_no_server() {
    let explain = |args: &[&str]| {
        fixwin(&[&["explain", "--config", "examples/paid-tiers.yaml"], args].concat())
    };
    let request = ["header.x-account=acme", "header.x-plan=pro", "path=/search?q=a"];
    let explained = explain(&[&request[..], &["--json"]].concat()).json();
    assert_eq!(explained["exempt"], false);
    assert_eq!(explained["rules"][0]["limit"], 10_000);
    assert_eq!(
        explained["rules"][1],
        json!({
            "name": "exports", "applies": false, "limit": null, "key": null,
            "reason": "path is /search, but the rule applies only when path is /export/*",
        })
    );
    assert!(explain(&request).stdout.starts_with("account: applies, 10,000 per 1h for #"));
    assert!(explain(&["x-plan=pro"]).stderr.contains("does not look at `x-plan`"));
    assert_eq!([explain(&["path"]).status, explain(&["ip=nowhere"]).status], [2, 2]);
}

#[test]
fn explain_route_has_the_counts_spends_nothing_and_needs_the_token() {
    let server = serve(WITH_SECRETS, &[]);
    let attributes = json!({"header.x-api-key": "a"});
    let explain = || server.post("/v1/explain", json!({ "attributes": attributes })).json();
    let column = |field: &str| -> Value {
        explain()["rules"].as_array().unwrap().iter().map(|rule| rule[field].clone()).collect()
    };
    server.check(json!({}));
    server.check(attributes.clone());
    assert_eq!(column("applies"), json!([true, false, true]));
    assert_eq!(column("used"), json!([1, null, 2]));
    assert_eq!(column("remaining"), json!([1, null, 48]));
    assert_eq!(explain()["allowed"], true);
    assert_eq!(server.check(attributes.clone()).status, 200);
    assert_eq!(explain()["allowed"], false);

    let twice = json!({"attributes": {"header.x-api-key": "a", "header.X-Api-Key": "b"}});
    let unclear = server.post("/v1/explain", twice).json();
    assert!(unclear["error"].as_str().unwrap().starts_with("header.x-api-key has two"));
    assert!(server.get("/openapi.json").json()["paths"]["/v1/explain"]["post"].is_object());

    let guarded = serve(WITH_SECRETS, &["--admin-token", "a-token-for-this-test"]);
    assert_eq!(guarded.post("/v1/explain", json!({})).status, 401);
}

#[test]
fn strict_fails_on_any_warning() {
    let policy =
        TextFile::new("rules: [{ name: a, limit: 5, window: 1s, when: { method: PSOT } }]");
    let envoy = TextFile::new("domain: d\ndescriptors: [{ key: a, unit: day }]");
    for (args, strict_status) in [
        (&["validate", policy.path()][..], 2),
        (&["validate", policy.path(), "--json"], 2),
        (&["validate", "--envoy-config", envoy.path()], 2),
        (&["validate", "examples/github.yaml"], 0),
        (&["validate", "--envoy-config", "examples/envoy/rules.yaml"], 0),
    ] {
        assert_eq!(fixwin(args).status, 0, "{args:?}");
        assert_eq!(fixwin(&[args, &["--strict"]].concat()).status, strict_status, "{args:?}");
    }
}

#[test]
fn many_overrides_are_summarised_and_a_reload_names_what_changed() {
    let policy = |last_account: &str, other_rule: &str| {
        let accounts = (1..300).map(|n| format!("a{n}")).chain([last_account.to_owned()]);
        let overrides: Value =
            accounts.map(|it| json!({"when": {"account": it}, "limit": 9})).collect();
        let rule = |name: &str| json!({"name": name, "limit": 5, "window": "1m"});
        let mut core = rule("core");
        core["overrides"] = overrides;
        json!({"rules": [core, rule("same"), rule(other_rule)]}).to_string()
    };
    let server = serve(&policy("acme", "export"), &[]);
    let summary = "5 per 1m shared by everybody; 300 overrides, each with a limit of 9";
    server.process.log_with(&format!("rule core: {summary}\n"));
    assert_eq!(server.get("/dashboard/data").json()["rules"][0]["description"], summary);

    fs::write(server.policy_file(), policy("apex", "search")).unwrap();
    server.process.log_with("reloaded policy.yaml: added search; removed export; changed core\n");
}

/// Checks YAML texts against what `fixwin schema` prints.
fn schema_validator() -> impl Fn(&str) -> Result<(), String> {
    const NAME: &str = "urn:fixwin:policy";
    let mut compiler = boon::Compiler::new();
    compiler.add_resource(NAME, fixwin(&["schema"]).json()).unwrap();
    let mut schemas = boon::Schemas::new();
    let schema = compiler.compile(NAME, &mut schemas).unwrap();
    move |text| {
        // As in YAML 1.2, which editors follow.
        let options =
            serde_saphyr::options! { strict_booleans: true, allow_numeric_underscores: false };
        let policy: Value = serde_saphyr::from_str_with_options(text, options).unwrap();
        schemas.validate(&policy, schema).map_err(|error| format!("{text}\n{error:#}"))
    }
}

#[test]
fn schema_accepts_every_example_and_every_policy_in_the_docs() {
    let validate = schema_validator();
    let mut policies = manual::blocks("yaml");
    for entry in fs::read_dir(repository().join("examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|kind| kind == "yaml") {
            policies.push(fs::read_to_string(path).unwrap());
        }
    }
    assert!(policies.len() >= 8);
    policies.iter().for_each(|text| validate(text).unwrap());
}

#[test]
fn schema_agrees_with_the_loader_on_spellings_and_typos() {
    let validate = schema_validator();
    let base = "rules:\n- name: a\n  limit: 5\n  window: 1m\n  per: ip\n  cost: 1\nshow: []";
    let agree = |is_valid: bool, changes: &[(&str, &str)]| {
        for (old, new) in changes {
            let text = base.replace(old, new);
            assert_eq!(text.parse::<Policy>().is_ok(), is_valid, "loader: {text}");
            assert_eq!(validate(&text).is_ok(), is_valid, "schema: {text}");
        }
    };
    agree(
        true,
        &[
            ("5", "100_000"),
            ("5", "100,000"),
            ("5", "'5'"),
            ("5", "0"),
            ("name: a", "name: 404"),
            ("1m", "1 Hour 30 min"),
            ("1m", "minute"),
            ("1m", "Month"),
            ("ip", "[ip, header.x-a]"),
            ("cost: 1", "cost:"),
            ("cost: 1", "missing:"),
            ("cost: 1", "overrides:"),
            ("cost: 1", "missing: refuse"),
            ("cost: 1", "lease: true"),
            ("cost: 1", "free_statuses: 304"),
            ("cost: 1", "when: { a: 1, b: true, c: [x, 2] }"),
            ("show: []", "headers: [IETF]"),
            ("show: []", "on_store_error: Allow"),
            ("show: []", "status_path:"),
        ],
    );
    agree(
        false,
        &[
            ("limit", "limt"),
            ("rules", "rule"),
            ("show", "shown"),
            ("5", "-5"),
            ("5", "five"),
            ("5", "1.5"),
            ("1m", "60"),
            ("1m", "1 mnute"),
            ("name: a", "name: a b"),
            ("ip", "ip, path"),
            ("per: ip", "per:"),
            ("cost: 1", "cost: 0"),
            ("cost: 1", "missing: refused"),
            ("cost: 1", "sliding: maybe"),
            ("cost: 1", "when: {}"),
            ("cost: 1", "when: { path: [] }"),
            ("cost: 1", "overrides: [{ when: { a: b }, limits: 1 }]"),
            ("cost: 1", "free_statuses: [34]"),
            ("show: []", "headers: gitlab"),
            ("show: []", "on_store_error: deny"),
            ("show: []", "status_path: limits"),
        ],
    );
}

#[test]
fn schema_describes_every_field() {
    let schema = fixwin(&["schema"]).json();
    for object in [&schema, &schema["definitions"]["Rule"], &schema["definitions"]["Override"]] {
        for (name, field) in object["properties"].as_object().unwrap() {
            assert!(field["description"].is_string(), "{name}");
        }
    }
}
