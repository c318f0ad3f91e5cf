//! The export has all that an invoice needs.

use serde_json::{Value, json};

use crate::{adjust, allow, bill, end, grant, on_every_store, plan, post_adjustment, rows, serve};

#[test]
fn csv_has_the_figures_of_the_json() {
    let node = &serve(&plan("limit: 10, soft: true"), "memory");
    grant(node, "acme, inc", 5);
    allow(node, "acme, inc", 18);
    let row = &rows(node, "")[0];
    let [start, end] = ["start", "end"].map(|it| row[it].as_str().unwrap());
    let expected = format!(
        "account,used,start,end,limit,over,from_credit\r\n\"acme, inc\",18,{start},{end},10,3,5\r\n"
    );
    for query in ["", "&top=1"] {
        assert_eq!(node.get(&format!("/v1/usage?rule=plan&format=csv{query}")).body, expected);
    }
}

#[test]
fn limit_is_the_highest_that_a_request_met() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 10, soft: true"), store);
        allow(node, "acme", 5);
        let upgrade = adjust(node, "acme", json!({"limit": 100}));
        allow(node, "acme", 50);
        end(node, &upgrade);
        allow(node, "acme", 5);
        adjust(node, "acme", json!({"limit": 900}));
        assert_eq!(bill(node, "acme"), json!([60, 100, 0, 0]));
    });
}

#[test]
fn top_gives_the_heaviest_or_those_nearest_their_limit() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 1000"), store);
        for number in 1..=60 {
            allow(node, &format!("c{number}"), number);
        }
        for (account, limit, cost) in [("small", 10, 9), ("large", 10_000, 5_000)] {
            adjust(node, account, json!({"limit": limit}));
            allow(node, account, cost);
        }
        let top = |query| -> Value {
            rows(node, query).iter().map(|row| row["attributes"]["account"].clone()).collect()
        };
        assert_eq!(top("&top=3"), json!(["large", "c60", "c59"]));
        assert_eq!(top("&top=3&by=share"), json!(["small", "large", "c60"]));
        assert_eq!(rows(node, "&top=1000").len(), 62);
    });
}

#[test]
fn secret_key_is_exported_as_a_digest_that_admin_routes_take() {
    let policy = "show: account
rules: [{ name: plan, limit: 10, window: 3660d, per: [account, auth.token], keep: 30d }]";
    on_every_store(|store| {
        let node = &serve(policy, store);
        let attributes = json!({"account": "acme", "auth.token": "sk-hunter2"});
        node.check(attributes.clone());
        for format in ["json", "csv"] {
            let text = node.get(&format!("/v1/usage?rule=plan&format={format}")).body;
            assert!(text.contains("acme") && !text.contains("hunter2"), "{text}");
        }
        let row = &rows(node, "")[0];
        assert!(row["attributes"]["auth.token"].as_str().is_some_and(|it| it.len() >= 16), "{row}");
        post_adjustment(node, json!({"rule": "plan", "key": row["key"], "credit": 5}));
        assert_eq!(node.check(attributes).json()["rules"][0]["credit"], 5);
        let history = node.post("/v1/history", json!({"rule": "plan", "key": row["key"]})).json();
        assert!(history["days"][0]["used"].as_u64() >= Some(1), "{history}");
    });
}
