//! `concurrent` in the check API and in forward auth, whose callers give a slot back by settling.

use std::time::Instant;

use fixwin_testkit::{Redis, Reply, Server, eventually, eventually_eq};
use serde_json::json;

use crate::gateway::Gateway;
use crate::{cap, on_every_store, peek, serve, used};

fn check(node: &Server) -> Reply {
    node.post("/v1/check", json!({"attributes": {"auth.token": "ann"}, "cost": 5}))
}

#[track_caller]
fn take_slot(node: &Server) -> String {
    check(node).json()["receipt"].as_str().expect("it was refused").to_owned()
}

#[track_caller]
fn end(node: &Server, route: &str, receipt: &str) {
    assert_eq!(node.post(route, json!({"receipt": receipt})).status, 200);
}

#[test]
fn checks_forward_auth_and_the_proxy_share_one_cap_and_a_receipt_frees_one_slot_once() {
    on_every_store(|store| {
        let gateway = Gateway::on(&cap("concurrent: 3"), store, &[]);
        let node = &gateway.node;
        let auth = || node.send("GET", "/v1/auth", &[("authorization", "Bearer ann")], "");
        let (checked, stream, authorized) = (take_slot(node), gateway.stream("ann"), auth());
        let refusal = check(node).json();
        assert_eq!(
            (&refusal["reason"], &refusal["rules"][0]["used"]),
            (&json!("concurrent"), &json!(3))
        );
        assert_eq!([auth().status, gateway.ask("ann").status], [429; 2]);

        for route in ["/v1/settle", "/v1/settle", "/v1/refund"] {
            end(node, route, &checked);
            assert_eq!(gateway.slots("ann"), 2);
        }
        assert_eq!(gateway.ask("ann").status, 200);
        end(node, "/v1/refund", authorized.header("x-fixwin-receipt"));
        stream.finish();
        assert_eq!(gateway.slots("ann"), 0);
    });
}

#[test]
fn slot_that_nobody_settles_is_free_after_its_hold_and_a_late_receipt_frees_no_other() {
    on_every_store(|store| {
        let node = serve(&cap("concurrent: 1, hold: 2s"), store, &[]);
        let (start, late) = (Instant::now(), take_slot(&node));
        let waiting = json!({"attributes": {"auth.token": "ann"}, "wait": "10s"});
        assert_eq!(node.post("/v1/check", waiting).status, 200);
        assert!((2..4).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
        end(&node, "/v1/settle", &late);
        assert_eq!(check(&node).status, 429);
    });
}

#[test]
fn slot_of_a_receipt_is_settled_on_any_node_and_a_reset_frees_it() {
    let redis = Redis::start("");
    let [mut first, second] = [0; 2].map(|_| serve(&cap("concurrent: 1"), &redis.url(), &[]));
    let receipt = take_slot(&first);
    assert_eq!(check(&first).status, 429);
    end(&second, "/v1/settle", &receipt);
    take_slot(&first);
    first.process.kill();
    assert_eq!(check(&second).status, 429);
    let reset = json!({"rule": "streams", "attributes": {"auth.token": "ann"}});
    assert_eq!(second.post("/v1/reset", reset).status, 200);
    assert_eq!([0; 2].map(|_| check(&second).status), [200, 429]);
}

#[test]
fn receipt_that_is_settled_in_an_outage_frees_its_slot() {
    let mut redis = Redis::start("appendonly yes\nappendfsync no");
    let node = serve(&cap("concurrent: 1"), &redis.url(), &[]);
    let before = take_slot(&node);
    redis.process.kill();
    assert_eq!(check(&node).status, 429);
    end(&node, "/v1/settle", &before);
    end(&node, "/v1/settle", &take_slot(&node));
    redis.restart();
    eventually("Redis is back", || peek(&node, "ann")["degraded"] == false);
    eventually_eq(|| used(&node, "streams", "ann"), 0);
}
