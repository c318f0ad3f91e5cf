//! There is one event for each key, window and threshold, whatever fails on its way.

use std::collections::BTreeSet;
use std::process::Command;

use fixwin_testkit::{Redis, Server, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::receiver::Receiver;
use crate::site::Site;
use crate::{
    DISK, DURABLE, FIXWIN, SECRET, adjust, allow, begin_outage, end_outage, epoch, grant, metric,
    on_every_store, on_lasting_stores, on_shared_stores, plan, plan_with, refund, rows, serve,
    serve_with, settle, spend,
};

const NOTIFYING: &str = "limit: 100, notify: [80%, 100%]";
const WAITING: &str = "fixwin_waiting_events";
const DELIVERED: &str = r#"fixwin_webhooks_total{outcome="delivered"}"#;
const FAILED: &str = r#"fixwin_webhooks_total{outcome="failed"}"#;

pub fn webhook_flags(url: &str) -> [&str; 4] {
    ["--webhook", url, "--webhook-secret", SECRET]
}

fn serve_for(receiver: &Receiver, policy: &str, store: &str) -> Server {
    serve_with(Command::new(FIXWIN), policy, store, &webhook_flags(&receiver.url()))
}

/// Waits until these are all the events so far, such as `acme 80` or `acme spent`, and no more wait.
#[track_caller]
pub fn await_events(receiver: &Receiver, nodes: &[&Server], expected: &[&str]) {
    let name = |event: &Value| {
        let values = event["data"]["attributes"].as_object().unwrap().values();
        let account = values.filter_map(Value::as_str).next().unwrap_or("nobody");
        match event["type"].as_str() {
            Some("credit.spent") => format!("{account} spent"),
            _ => format!("{account} {}", event["data"]["threshold"]),
        }
    };
    let sorted = |mut names: Vec<String>| {
        names.sort();
        names
    };
    let seen = || {
        let waiting: u64 = nodes.iter().map(|node| metric(node, WAITING)).sum();
        (waiting, sorted(receiver.events().iter().map(name).collect()))
    };
    eventually_eq(seen, (0, sorted(expected.iter().map(|it| (*it).to_owned()).collect())));
}

#[test]
fn each_threshold_is_told_once() {
    on_every_store(|store| {
        let receiver = Receiver::start();
        let node = &serve_for(&receiver, &plan(NOTIFYING), store);
        allow(node, "quiet", 79);
        assert_eq!(spend(node, "quiet", 50).status, 429);
        allow(node, "acme", 79);
        refund(node, &allow(node, "acme", 1));
        await_events(&receiver, &[node], &["acme 80"]);
        let (event, row) = (&receiver.events()[0], &rows(node, "&top=1")[0]);
        let data = json!({
            "rule": "plan", "attributes": {"account": "acme"}, "key": row["key"], "threshold": 80,
            "used": 80, "limit": 100, "start": row["start"], "end": row["end"],
        });
        assert_eq!((&event["type"], &event["data"]), (&json!("quota.threshold"), &data));
        event["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();

        allow(node, "acme", 5);
        allow(node, "acme", 16);
        spend(node, "acme", 1);
        settle(node, &allow(node, "settled", 1), 150);
        let all = ["acme 80", "acme 100", "settled 80", "settled 100"];
        await_events(&receiver, &[node], &all);
        assert_eq!(metric(node, DELIVERED), 4);
    });
}

#[test]
fn spent_credit_is_told_after_each_grant() {
    on_every_store(|store| {
        let receiver = Receiver::start();
        let node = &serve_for(&receiver, &plan_with("limit: 0, window: 3660d"), store);
        grant(node, "acme", 10);
        assert_eq!([9, 2, 1, 1].map(|cost| spend(node, "acme", cost).status), [200, 429, 200, 429]);
        await_events(&receiver, &[node], &["acme spent"]);
        grant(node, "acme", 10);
        settle(node, &allow(node, "acme", 1), 10);
        await_events(&receiver, &[node], &["acme spent"; 2]);
    });
}

#[test]
fn nodes_tell_of_each_others_receipts_and_never_twice() {
    on_shared_stores(|store| {
        let receiver = Receiver::start();
        let policy = plan_with(&format!("window: 3660d, {NOTIFYING}"));
        let nodes = [0; 2].map(|_| serve_for(&receiver, &policy, store));
        settle(&nodes[1], &allow(&nodes[0], "settled", 1), 85);
        let mut expected = vec!["settled 80".to_owned()];
        for account in (0..30).map(|number| format!("c{number}")) {
            allow(&nodes[0], &account, 80);
            allow(&nodes[1], &account, 1);
            expected.push(format!("{account} 80"));
        }
        let expected = Vec::from_iter(expected.iter().map(String::as_str));
        await_events(&receiver, &nodes.each_ref(), &expected);
    });
}

#[test]
fn node_without_a_webhook_leaves_its_events_to_one_that_has() {
    let (redis, receiver) = (Redis::start(""), Receiver::start());
    let sender = serve_for(&receiver, &plan(NOTIFYING), &redis.url());
    let other = serve(&plan(NOTIFYING), &redis.url());
    allow(&other, "acme", 80);
    await_events(&receiver, &[&sender, &other], &["acme 80"]);
}

#[test]
fn event_outlives_a_restart_and_is_not_repeated_after_another() {
    on_lasting_stores(|store| {
        let receiver = Receiver::down();
        let mut node = serve_for(&receiver, &plan(NOTIFYING), store);
        allow(&node, "acme", 80);
        eventually("a delivery has failed", || metric(&node, FAILED) > 0);
        assert_eq!(metric(&node, WAITING), 1);
        node.stop();
        receiver.listen();
        node.restart();
        await_events(&receiver, &[&node], &["acme 80"]);
        node.stop();
        node.restart();
        allow(&node, "acme", 20);
        await_events(&receiver, &[&node], &["acme 80", "acme 100"]);
    });
}

#[test]
fn retries_have_one_id_and_one_body() {
    let receiver = Receiver::start();
    receiver.answer_with(Some(500));
    let node = serve_for(&receiver, &plan(NOTIFYING), "memory");
    allow(&node, "acme", 80);
    eventually("it has failed twice", || metric(&node, FAILED) >= 2);
    receiver.answer_with(Some(200));
    await_events(&receiver, &[&node], &["acme 80"]);
    let calls = receiver.calls();
    let kinds = BTreeSet::from_iter(calls.iter().map(|it| (&it.headers["webhook-id"], &it.body)));
    assert_eq!(kinds.len(), 1, "{calls:?}");
    assert!(calls.len() < 8, "there is no backoff: {calls:?}");
}

#[test]
fn receiver_that_hangs_delays_no_request() {
    let receiver = Receiver::start();
    receiver.answer_with(None);
    let node = serve_for(&receiver, &plan(NOTIFYING), "memory");
    let accounts = Vec::from_iter((0..100).map(|number| format!("c{number}")));
    for account in &accounts {
        allow(&node, account, 80);
    }
    eventually("calls are under way", || !receiver.calls().is_empty());
    assert_eq!(metric(&node, WAITING), 100);
    assert!(receiver.calls().len() < 50, "the calls under way have no bound");

    receiver.answer_with(Some(200));
    eventually_eq(|| (metric(&node, WAITING), metric(&node, DELIVERED)), (0, 100));
}

#[test]
fn events_of_an_outage_come_after_it_even_if_the_node_is_killed() {
    let (mut redis, receiver) = (Redis::start(DURABLE), Receiver::start());
    let mut nodes = [0; 2].map(|_| serve_for(&receiver, &plan(NOTIFYING), &redis.url()));
    begin_outage(&mut redis, &nodes);
    allow(&nodes[0], "killed", 80);
    nodes[0].restart();
    // Neither node sees this key reach a threshold.
    for node in &nodes {
        allow(node, "split", 45);
    }
    // A receipt does not name its key, and so many keys take a while to be listed.
    let mut expected = vec!["killed 80".to_owned(), "split 80".to_owned()];
    for number in 0..100 {
        let account = format!("settled {number}");
        settle(&nodes[1], &allow(&nodes[1], &account, 1), 80);
        expected.push(format!("{account} 80"));
    }
    assert!(receiver.calls().is_empty());
    end_outage(&mut redis, &nodes);
    let expected = Vec::from_iter(expected.iter().map(String::as_str));
    await_events(&receiver, &nodes.each_ref(), &expected);
}

#[test]
fn event_is_tried_for_a_day_and_the_next_window_has_its_own() {
    let receiver = Receiver::down();
    let mut site = Site::new(epoch("2027-01-15T12:00Z"));
    let policy = plan_with(&format!("window: month, {NOTIFYING}"));
    site.add_node(&policy, DISK, &webhook_flags(&receiver.url()));
    allow(site.node(), "stale", 80);
    eventually_eq(|| metric(site.node(), WAITING), 1);
    site.nodes[0].stop();

    let node = site.travel_to("2027-01-16T00:00Z");
    adjust(node, "acme", json!({"starts_on": 17}));
    allow(node, "acme", 80);
    eventually_eq(|| metric(node, WAITING), 2);
    site.nodes[0].stop();

    let node = site.travel_to("2027-01-16T11:59:56Z");
    eventually_eq(|| metric(node, WAITING), 1);
    receiver.listen();
    await_events(&receiver, &[node], &["acme 80"]);
    assert!(metric(node, "fixwin_dropped_events_total") <= 1);

    let node = site.travel_to("2027-01-17T00:10Z");
    allow(node, "acme", 80);
    await_events(&receiver, &[node], &["acme 80"; 2]);
    let starts = Value::from_iter(receiver.events().iter().map(|it| it["data"]["start"].clone()));
    assert_eq!(starts, json!(["2026-12-17T00:00:00Z", "2027-01-17T00:00:00Z"]));
}

#[test]
fn events_and_logs_hold_no_secret() {
    let policy = "rules: [{ name: plan, limit: 10, window: 3660d, per: auth.token, notify: 10% }]";
    let (redis, receiver) = (Redis::start(""), Receiver::down());
    let url = format!("{}/hooks?token=hunter2", receiver.url());
    let node = serve_with(Command::new(FIXWIN), policy, &redis.url(), &webhook_flags(&url));
    node.check(json!({"auth.token": "sk-hunter2"}));
    eventually("a delivery has failed", || metric(&node, FAILED) > 0);
    let stored = redis.as_commands();
    receiver.listen();
    eventually_eq(|| receiver.events().len(), 1);
    let calls = format!("{:?}", receiver.calls());
    for text in [calls, stored, node.process.log(), node.get("/metrics").body] {
        assert!(!text.contains("hunter2") && !text.contains(&SECRET[6..30]), "{text}");
    }
}
