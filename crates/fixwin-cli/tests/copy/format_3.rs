//! The disk that release 0.2.0 filled, ten minutes later.

use fixwin_testkit::{Clock, Redis};
use serde_json::json;

use crate::*;

const RECORDING: &str = include_str!("../release/0.2.0/recorded/disk.txt");
const POLICY: &str = include_str!("../release/0.2.0/stores.yaml");

fn time() -> jiff::Timestamp {
    RECORDING.lines().next().unwrap().parse().unwrap()
}

/// The disk, and the bytes of its database.
fn released_disk() -> (Store, impl Fn() -> Vec<u8>) {
    let folder = TempDir::new().unwrap();
    let (path, script) =
        (folder.path().join("counts.db"), RECORDING.splitn(3, '\n').last().unwrap());
    assert!(Command::new("sqlite3").arg(&path).arg(script).status().unwrap().success());
    (Store::Disk(folder), move || fs::read(&path).unwrap())
}

#[test]
fn counts_of_named_keys_move_and_the_disk_stays_as_it_was() {
    let clock = Clock::starting_at(time().as_second() + 600);
    for to in [Store::Redis(Redis::start_on(&clock).into()), Store::disk()] {
        let (from, bytes) = released_disk();
        let before = bytes();
        let report = copy_with(POLICY, Some(&clock), &from, &to);
        assert_eq!(report, "Copied 6 counts, 4 adjustments and 1 ban that the target lacked.\n");
        assert!(bytes() == before);

        let node = to.serve_with(POLICY, Some(&clock));
        let peek = |attributes| node.post("/v1/peek", json!({"attributes": attributes})).json();
        let rules = peek(json!({"account": "acme"}))["rules"].take();
        let used = Vec::from_iter(rules.as_array().unwrap().iter().map(|rule| &rule["used"]));
        assert_eq!((json!(used), &rules[1]["limit"]), (json!([0, 3, 3, 3, 70, 3]), &json!(507)));
        assert_eq!(exported(&node, &format!("rule=kept&window={}", time()))[0]["used"], 3);
        assert_eq!(peek(json!({"header.x-api-key": "stolen"}))["reason"], "block");
        assert_eq!(peek(json!({"login": "ann"}))["reason"], "ban");
    }
}

#[test]
fn counts_of_other_keys_are_named_and_move_after_their_next_request() {
    let clock = Clock::starting_at(time().as_second() + 600);
    let (from, to) = (released_disk().0, Store::Redis(Redis::start_on(&clock).into()));
    // Only rules with the same `per` share their keys, so nothing names this rule's now.
    let policy = POLICY.replace("per: account, meter", "per: customer, meter");
    let policy = policy.replace("name: sliding", "name: renamed");
    let report = copy_with(&policy, Some(&clock), &from, &to);
    assert_says(&report, "release 0.2.0 wrote (format 3)");
    assert_says(&report, "\n  rules that the policy does not have: 1 count, until ");
    assert_says(&report, "\n  tokens: 1 count, until 2027-01-01T00:00:00Z\n");

    let node = from.serve_with(&policy, Some(&clock));
    let receipt = spend(&node, json!({"customer": "acme"}), 1)["receipt"].take();
    ask(&node, "/v1/settle", json!({"receipt": receipt, "meters": {"tokens": 5}}));
    drop(node);
    assert!(!copy_with(&policy, Some(&clock), &from, &to).contains("tokens"));
    assert_eq!(to.serve_with(&policy, Some(&clock)).used(json!({"customer": "acme"})), 75);
}
