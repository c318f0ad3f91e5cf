//! An edit of the policy cannot strand a bill, or give it another meaning.

use std::fs;
use std::process::Command;

use fixwin_testkit::{Clock, Redis, Server, eventually_eq, set_clock};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{FIXWIN, assert_has, outcome, outcome_with, read, serve, spend};

const KEPT: &str = "show: [account, user]
rules: [{ name: monthly, limit: 100, window: month, per: account, keep: 40d }]";

fn unkept() -> String {
    KEPT.replace(", keep: 40d", "")
}

fn retired(policy: &str) -> String {
    format!("retired: [monthly]\n{}", policy.replace("name: monthly", "name: fresh"))
}

/// Each edit, and what its error says.
const EDITS: [(&str, &str, &str); 4] = [
    ("name: monthly", "name: quota", "is gone"),
    ("window: month", "window: 1h", "window: month"),
    ("window: month", "window: month, timezone: Asia/Tokyo", "timezone: UTC"),
    ("per: account", "per: user", "per: [account]"),
];

fn on_disk_and_redis(policy: &str, test: impl Fn(Server)) {
    test(serve(policy));
    let redis = Redis::start("");
    println!("on Redis");
    test(Server::start(FIXWIN, policy, &["--store", &redis.url(), "--store-timeout", "10s"]));
}

fn give_acme_its_own_limit(node: &Server) {
    let limit = json!({"rule": "monthly", "attributes": {"account": "acme"}, "limit": 50_000});
    assert_eq!(node.post("/v1/adjustments", limit).status, 201);
}

fn state_of_acme(node: &Server) -> Value {
    let rule =
        &node.post("/v1/peek", json!({"attributes": {"account": "acme"}})).json()["rules"][0];
    json!([rule["name"], rule["used"], rule["limit"]])
}

fn adjustments(node: &Server) -> Value {
    node.get("/v1/adjustments").json()["adjustments"].take()
}

fn exported(node: &Server, query: &str) -> Value {
    node.get(&format!("/v1/usage?rule={query}")).used_by_key()
}

fn seven_for_acme() -> Value {
    json!([{"attributes": {"account": "acme"}, "used": 7}])
}

fn restart_with(node: &mut Server, policy: &str) {
    node.process.kill();
    fs::write(node.policy_file(), policy).unwrap();
    node.restart();
}

#[track_caller]
fn assert_does_not_start(node: &mut Server, policy: &str, words: &[&str]) {
    node.process.kill();
    fs::write(node.policy_file(), policy).unwrap();
    assert_eq!(node.fail_to_restart().code(), Some(2));
    assert_has(&node.process.log(), words);
}

#[track_caller]
fn assert_no_edit_starts(node: &mut Server, policy: &str) {
    for (from, to, cause) in EDITS {
        let words = [cause, "`id: monthly`", "`retired: [monthly]`"];
        assert_does_not_start(node, &policy.replace(from, to), &words);
    }
    restart_with(node, policy);
}

#[test]
fn rule_with_kept_usage_cannot_go_or_change_its_meaning() {
    on_disk_and_redis(KEPT, |mut node| {
        spend(&node, "acme", 7);
        assert_no_edit_starts(&mut node, KEPT);
        assert_eq!(exported(&node, "monthly"), seven_for_acme());
    });
}

#[test]
fn nor_can_a_rule_with_an_own_limit_until_that_ends() {
    on_disk_and_redis(&unkept(), |mut node| {
        give_acme_its_own_limit(&node);
        assert_no_edit_starts(&mut node, &unkept());
        let path = format!("/v1/adjustments/{}", adjustments(&node)[0]["id"].as_str().unwrap());
        assert_eq!(node.send("DELETE", &path, &[], "").status, 200);
        restart_with(&mut node, &unkept().replace("window: month", "window: 1s"));
    });
}

#[test]
fn node_that_is_new_to_redis_is_held_to_its_rules() {
    let redis = Redis::start("");
    let flags = ["--store", &redis.url(), "--store-timeout", "10s"];
    spend(&Server::start(FIXWIN, KEPT, &flags), "acme", 7);
    let args = format!("serve --listen 0 --config policy.yaml {}", flags.join(" "));
    let (status, log) = outcome_with(&KEPT.replace("per: account", "per: user"), &args);
    assert!(status == 2 && log.contains("per: [account]"), "{log}");
}

#[test]
fn rule_with_only_counts_may_change_and_any_rule_may_get_another_limit() {
    let mut node = serve(&unkept());
    for (from, to, _) in EDITS {
        spend(&node, "acme", 7);
        restart_with(&mut node, &unkept().replace(from, to));
    }
    restart_with(&mut node, KEPT);
    spend(&node, "bolt", 7);
    restart_with(&mut node, &KEPT.replace("limit: 100", "limit: 8"));
    assert_eq!([2, 1].map(|cost| spend(&node, "bolt", cost).status), [429, 200]);
}

#[test]
fn rename_with_an_id_keeps_counts_usage_adjustments_and_receipts() {
    on_disk_and_redis(KEPT, |mut node| {
        give_acme_its_own_limit(&node);
        let receipt = spend(&node, "acme", 9).json()["receipt"].take();
        restart_with(&mut node, &KEPT.replace("name: monthly", "name: quota, id: monthly"));
        assert_eq!(node.post("/v1/settle", json!({"receipt": receipt, "cost": 7})).status, 200);
        assert_eq!(state_of_acme(&node), json!(["quota", 7, 50_000]));
        assert_eq!(exported(&node, "quota"), seven_for_acme());
        assert_eq!(adjustments(&node)[0]["rule"], "quota");
    });
}

#[test]
fn retired_rule_is_exported_and_its_adjustments_end() {
    on_disk_and_redis(KEPT, |mut node| {
        give_acme_its_own_limit(&node);
        spend(&node, "acme", 7);
        restart_with(&mut node, &retired(KEPT));
        assert_eq!(state_of_acme(&node), json!(["fresh", 0, 100]));
        assert_eq!((exported(&node, "monthly"), adjustments(&node)), (seven_for_acme(), json!([])));
        // They do not come back with the rule.
        assert!(node.stop().success());
        restart_with(&mut node, KEPT);
        assert_eq!(state_of_acme(&node), json!(["monthly", 7, 100]));
    });
}

#[test]
fn retired_rule_is_forgotten_when_its_keep_ends() {
    let mid_month = Timestamp::now().strftime("%Y-%m-15T12:00:00Z").to_string();
    let mut clock = Clock::starting_at(mid_month.parse::<Timestamp>().unwrap().as_second());
    let mut command = Command::new(FIXWIN);
    clock.govern(&mut command);
    let mut node = Server::start_with(command, KEPT, &[]);
    spend(&node, "acme", 7);
    let mut days_later = |node: &mut Server, days: i64, policy: &str| {
        node.process.kill();
        clock.jump(days * 86_400);
        restart_with(node, policy);
    };
    days_later(&mut node, 30, &retired(KEPT));
    assert_eq!(exported(&node, "monthly&window=previous"), seven_for_acme());
    days_later(&mut node, 30, &KEPT.replace("name: monthly", "name: fresh"));
    assert_eq!(node.get("/v1/usage?rule=monthly").status, 404);
}

#[test]
fn reload_that_would_strand_a_bill_keeps_the_old_policy() {
    on_disk_and_redis(KEPT, |node| {
        spend(&node, "acme", 7);
        fs::write(node.policy_file(), KEPT.replace("name: monthly", "name: quota")).unwrap();
        node.process.log_with("`retired: [monthly]`");
        assert_eq!(state_of_acme(&node), json!(["monthly", 7, 100]));
        fs::write(node.policy_file(), KEPT.replace("name: monthly", "name: quota, id: monthly"))
            .unwrap();
        eventually_eq(|| state_of_acme(&node), json!(["quota", 7, 100]));
    });
}

#[test]
fn id_belongs_to_one_rule_and_a_retired_name_to_none() {
    let twin = KEPT.replace("rules: [", "rules: [{ name: a, id: monthly, limit: 1, window: 1s }, ");
    for (policy, cause) in
        [(twin, "already has the id"), (format!("retired: monthly\n{KEPT}"), "still has this")]
    {
        let (status, printed) = outcome_with(&policy, "validate policy.yaml");
        assert!(status == 2 && printed.contains(cause), "{printed}");
    }
}

/// That release did not record its rules, so they are known from the first start on its store.
#[test]
fn own_limits_that_release_0_2_0_stored_are_guarded() {
    let release = |name| read(&format!("crates/fixwin-cli/tests/release/0.2.0/{name}"));
    let policy = release("stores.yaml");
    let assert_guarded = |mut node: Server| {
        assert!(node.stop().success());
        for (from, to) in
            [("name: yearly", "name: annual"), ("100, window: year, per", "100, window: 1s, per")]
        {
            assert_does_not_start(&mut node, &policy.replace(from, to), &["`id: yearly`"]);
        }
        restart_with(&mut node, &policy.replace("name: yearly", "name: annual, id: yearly"));
        let rule =
            &node.post("/v1/peek", json!({"attributes": {"account": "acme"}})).json()["rules"][1];
        assert_eq!(json!([rule["name"], rule["used"], rule["limit"]]), json!(["annual", 3, 507]));
    };
    let recording = |name| {
        let text = release(name);
        let [time, _receipt, store] = Vec::from_iter(text.splitn(3, '\n'))[..] else { panic!() };
        let later = time.parse::<Timestamp>().unwrap() + std::time::Duration::from_secs(600);
        (later.strftime("%F %T").to_string(), store.to_owned())
    };

    let ((time, sql), folder) = (recording("recorded/disk.txt"), TempDir::new().unwrap());
    assert_eq!(outcome(Command::new("sqlite3").arg(folder.path().join("counts.db")).arg(sql)).0, 0);
    let mut command = Command::new(FIXWIN);
    set_clock(&mut command, &time);
    let store = format!("file:{}", folder.path().display());
    assert_guarded(Server::start_with(command, &policy, &["--store", &store]));

    let (time, commands) = recording("recorded/redis.txt");
    let redis = Redis::start_at(&time);
    redis.run_commands(&commands);
    assert_guarded(Server::start(
        FIXWIN,
        &policy,
        &["--store", &redis.url(), "--store-timeout", "10s"],
    ));
}
