//! The list of adjustments is exact, can be searched, and can be posted again.

use std::thread::sleep;
use std::time::Duration;

use fixwin_testkit::Server;
use serde_json::{Value, json};

use crate::site::Site;
use crate::{adjust, epoch, grant, pick, plan, post_adjustment, serve};

const POLICY: &str = "show: account
rules:
  - { name: plan, limit: 10, window: month, per: account, missing: skip }
  - { name: weekly, limit: 10, window: week, per: [account, header.x-key], missing: skip }
  - { name: shared, limit: 10, window: month, when: { path: /shared } }
  - { name: login, limit: 1, window: month, per: ip, ban: 1h, missing: skip }";

#[track_caller]
fn list(node: &Server, query: &str) -> Vec<Value> {
    let reply = node.get(&format!("/v1/adjustments?{query}"));
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()["adjustments"].as_array().unwrap().clone()
}

#[test]
fn attributes_are_listed_exactly() {
    let node = &serve(&plan("limit: 10"), "memory");
    for account in ["o'brien", "a\"b\\c", "Zoë, 東京", "a*", &"long ".repeat(30).replace(" ", "-")]
    {
        let made = adjust(node, account, json!({"limit": 5}));
        let listed = list(node, "").into_iter().find(|it| it["id"] == made["id"]).unwrap();
        assert_eq!(listed["attributes"], json!({"account": account}));
    }
}

#[test]
fn whatever_is_listed_has_the_same_effect_when_it_is_posted_again() {
    let mut site = Site::new(epoch("2027-01-20T12:00Z"));
    (0..2).for_each(|_| site.add_node(POLICY, "memory", &[]));
    let [old, new] = &site.nodes[..] else { unreachable!() };
    let secret_key = json!({"account": "o'brien", "header.x-key": "hunter2"});
    adjust(old, "o'brien", json!({"limit": 50, "note": "a deal"}));
    adjust(old, "o'brien", json!({"extra": 7}));
    sleep(Duration::from_millis(5));
    adjust(old, "o'brien", json!({"starts_on": 31}));
    grant(old, "o'brien", 300);
    adjust(old, "trial", json!({"limit": 500, "for": "3d"}));
    for body in [
        json!({"rule": "weekly", "attributes": secret_key, "starts_on": "friday"}),
        json!({"rule": "weekly", "attributes": secret_key, "credit": 4}),
        json!({"rule": "shared", "limit": 77}),
        json!({"block": {"header.x-key": "stolen"}, "for": "1h"}),
        json!({"block": {"account": ["d'arc", "spam*"], "ip": "192.0.2.0/24"}}),
    ] {
        post_adjustment(old, body);
    }
    assert_eq!([0; 2].map(|_| old.check(json!({"ip": "198.51.100.1"})).status), [200, 429]);

    let everything = |node| [list(node, ""), list(node, "kind=ban")].concat();
    let listed = everything(old);
    assert_eq!(listed.len(), 11);
    assert!(!["hunter2", "stolen"].iter().any(|it| json!(listed).to_string().contains(it)));
    // A top-up must end within the window that the key's billing day gave it when it was made.
    for body in listed.into_iter().rev() {
        let again = post_adjustment(new, body.clone());
        let same = ["kind", "rule", "key", "limit", "extra", "credit", "block", "note", "until"];
        assert_eq!(pick(&again, &same), pick(&body, &same));
    }
    for (attributes, reason) in [
        (secret_key, json!(null)),
        (json!({"account": "trial", "path": "/shared"}), json!(null)),
        (json!({"header.x-key": "stolen"}), json!("block")),
        (json!({"account": "d'arc", "ip": "192.0.2.9"}), json!("block")),
        (json!({"account": "spammer", "ip": "192.0.2.9"}), json!("block")),
    ] {
        let [before, after] = [old, new].map(|node| node.check(attributes.clone()).json());
        assert_eq!((&after["rules"], &after["reason"]), (&before["rules"], &reason));
    }
    assert_eq!(new.check(json!({"ip": "198.51.100.1"})).json()["reason"], "ban");
}

#[test]
fn list_is_newest_first_and_can_be_filtered() {
    let node = &serve(POLICY, "memory");
    let bodies = [
        json!({"rule": "plan", "attributes": {"account": "Acme"}, "limit": 5}),
        json!({"rule": "plan", "attributes": {"account": "bolt"}, "credit": 5}),
        json!({"rule": "shared", "credit": 5, "note": "paid by ACME"}),
        json!({"block": {"account": "acme-spam"}}),
        json!({"rule": "plan", "attributes": {"account": "bolt"}, "starts_on": 5}),
    ];
    let ids = bodies.map(|body| {
        sleep(Duration::from_millis(5));
        post_adjustment(node, body)["id"].clone()
    });
    let index = |it: &Value| ids.iter().position(|id| *id == it["id"]).unwrap();
    for (query, expected) in [
        ("", &[4, 3, 2, 1, 0][..]),
        ("rule=plan", &[4, 1, 0]),
        ("kind=credit", &[2, 1]),
        ("kind=starts_on", &[4]),
        ("kind=block", &[3]),
        ("kind=credit&rule=shared", &[2]),
        ("search=acme", &[3, 2, 0]),
        ("kind=extra", &[]),
    ] {
        let (mut found, mut after) = (Vec::new(), Some(String::new()));
        while let Some(place) = after {
            let page = node.get(&format!("/v1/adjustments?count=2&after={place}&{query}")).json();
            assert_eq!(page["total"], expected.len(), "{query}");
            found.extend(page["adjustments"].as_array().unwrap().iter().map(index));
            after = page["next"].as_str().map(str::to_owned);
        }
        assert_eq!(found, expected, "{query}");
    }
}
