//! Credit lasts until it is spent, and each unit of it is spent once.

use std::thread;

use fixwin_testkit::{Redis, Server, eventually_eq};
use serde_json::json;

use crate::site::Site;
use crate::{
    DISK, DURABLE, adjust, adjustment, allow, begin_outage, bill, end, end_outage, epoch, figures,
    grant, on_every_store, on_lasting_stores, on_shared_stores, order, peek, plan, plan_with,
    refund, serve, settle, spend, standing,
};

#[test]
fn credit_pays_for_what_the_limit_has_no_room_for() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 10"), store);
        assert_eq!(standing(node, "acme"), json!([0, null, 10]));
        grant(node, "acme", 20);
        for (cost, status, expected) in [
            (7, 200, [7, 20, 23]),
            (24, 429, [7, 20, 23]),
            (5, 200, [10, 18, 18]),
            (19, 429, [10, 18, 18]),
            (18, 200, [10, 0, 0]),
            (1, 429, [10, 0, 0]),
        ] {
            let reply = spend(node, "acme", cost);
            assert_eq!((reply.status, figures(&reply.json())), (status, json!(expected)));
            assert_eq!(reply.header("x-ratelimit-remaining"), expected[2].to_string());
        }
        grant(node, "acme", 5);
        allow(node, "acme", 1);
        let key = adjustment("acme", json!({}));
        assert_eq!(node.post("/v1/lookup", key.clone()).json()["credit"], 4);
        assert_eq!(bill(node, "acme"), json!([31, 10, 21, 0]));

        assert_eq!(node.post("/v1/reset", key).status, 200);
        assert_eq!(standing(node, "acme"), json!([0, 4, 14]));
    });
}

#[test]
fn limit_of_0_is_prepaid() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 0"), store);
        assert_eq!(spend(node, "acme", 1).status, 429);
        grant(node, "acme", 10);
        assert_eq!([6, 5, 4, 1].map(|cost| spend(node, "acme", cost).status), [200, 429, 200, 429]);
        assert_eq!(spend(node, "acme", 1).header("retry-after"), "", "waiting does not help");
        assert_eq!(bill(node, "acme"), json!([10, 0, 10, 0]));
    });
}

#[test]
fn request_that_another_rule_refuses_draws_nothing() {
    let policy = "show: account
rules:
  - { name: plan, limit: 2, window: 3660d, per: account, keep: 30d }
  - { name: burst, limit: 6, window: 3660d, per: account }";
    on_every_store(|store| {
        let node = &serve(policy, store);
        grant(node, "acme", 20);
        assert_eq!([5, 5].map(|cost| spend(node, "acme", cost).status), [200, 429]);
        assert_eq!(standing(node, "acme"), json!([2, 17, 17]));
        assert_eq!(bill(node, "acme"), json!([5, 2, 3, 0]));
        let days = node.post("/v1/history", adjustment("acme", json!({}))).json();
        let used = days["days"].as_array().unwrap().iter().map(|day| day["used"].as_u64().unwrap());
        assert_eq!(used.sum::<u64>(), 5);
    });
}

#[test]
fn concurrent_checks_never_draw_twice() {
    on_every_store(|store| {
        let count = if store.starts_with("redis") { 2 } else { 1 };
        let nodes = Vec::from_iter((0..count).map(|_| serve(&plan("limit: 100"), store)));
        thread::scope(|scope| {
            for node in nodes.iter().cycle().take(4) {
                scope.spawn(|| grant(node, "acme", 125));
            }
        });
        for node in &nodes {
            eventually_eq(|| standing(node, "acme"), json!([0, 500, 600]));
        }
        let allowed = |node| (0..40).filter(|_| spend(node, "acme", 3).status == 200).count();
        let allowed: usize = thread::scope(|scope| {
            let clients = nodes.iter().cycle().take(8).map(|it| scope.spawn(move || allowed(it)));
            Vec::from_iter(clients).into_iter().map(|client| client.join().unwrap()).sum()
        });
        assert_eq!((allowed, bill(&nodes[0], "acme")), (200, json!([600, 100, 500, 0])));
    });
}

#[test]
fn refunds_and_settlements_move_credit_once() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 10"), store);
        grant(node, "acme", 20);
        let receipt = allow(node, "acme", 16);
        (0..2).for_each(|_| refund(node, &receipt));
        assert_eq!(standing(node, "acme"), json!([0, 20, 30]));

        for (charged, used, expected) in [
            (16, 4, [4, 20, 26]),
            (1, 9, [10, 17, 17]),
            (9, 2, [10, 15, 15]),
            (1, 3, [10, 12, 12]),
            (2, 20, [18, 0, 0]),
        ] {
            let receipt = allow(node, "acme", charged);
            [used, used, 50, 0].into_iter().for_each(|cost| settle(node, &receipt, cost));
            assert_eq!(standing(node, "acme"), json!(expected), "{charged} settled as {used}");
        }
        assert_eq!(bill(node, "acme"), json!([38, 10, 20, 8]));

        grant(node, "acme", 5);
        assert_eq!(figures(&spend(node, "acme", 5).json()), json!([18, 0, 0]));
    });
}

#[test]
fn receipt_that_drew_nothing_ends_once_though_credit_came_later() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 10"), store);
        let receipt = allow(node, "acme", 10);
        settle(node, &receipt, 10);
        grant(node, "acme", 20);
        settle(node, &receipt, 15);
        assert_eq!(standing(node, "acme"), json!([10, 20, 20]));
    });
}

#[test]
fn another_node_puts_credit_back() {
    on_shared_stores(|store| {
        let [first, second] = &[0; 2].map(|_| serve(&plan("limit: 10"), store));
        grant(first, "acme", 20);
        eventually_eq(|| standing(second, "acme"), json!([0, 20, 30]));
        settle(second, &allow(first, "acme", 18), 12);
        settle(second, &allow(first, "acme", 1), 5);
        assert_eq!(standing(first, "acme"), json!([10, 13, 13]));
    });
}

#[test]
fn credit_and_its_order_outlive_a_kill() {
    on_lasting_stores(|store| {
        let mut node = serve(&plan("limit: 10"), store);
        let purchase = adjustment("acme", json!({"credit": 20}));
        let first = order(&node, "order 1", &purchase);
        let receipt = allow(&node, "acme", 17);
        node.restart();
        assert_eq!(order(&node, "order 1", &purchase), first);
        assert_eq!(standing(&node, "acme"), json!([10, 13, 13]));
        settle(&node, &receipt, 12);
        node.restart();
        assert_eq!(standing(&node, "acme"), json!([10, 18, 18]));
    });
}

#[test]
fn ending_a_grant_takes_only_what_is_unspent() {
    on_every_store(|store| {
        let node = &serve(&plan("limit: 0"), store);
        let grants = [10, 20, 40].map(|credit| {
            // Grants of one millisecond are in no particular order.
            thread::sleep(std::time::Duration::from_millis(5));
            grant(node, "acme", credit)
        });
        allow(node, "acme", 15);
        for (index, credit) in [(0, 55), (1, 40), (2, 0)] {
            assert_eq!([0; 2].map(|_| end(node, &grants[index])), [200, 404]);
            assert_eq!(standing(node, "acme"), json!([0, credit, credit]));
        }
        assert_eq!(node.get("/v1/adjustments").json()["total"], 0);
        grant(node, "acme", 7);
        assert_eq!([7, 1].map(|cost| spend(node, "acme", cost).status), [200, 429]);
    });
}

#[test]
fn one_key_buys_hundreds_of_times() {
    let policy = plan_with("limit: 0, window: month, keep: 90d");
    let redis = Redis::start(DURABLE);
    for (store, redis) in [(DISK.to_owned(), vec![]), (redis.url(), vec![redis])] {
        let start = epoch("2027-01-20T12:00Z");
        let mut site = Site::new(start);
        site.adopt(redis);
        site.add_node(&policy, &store, &[]);
        for round in 1..=6 {
            for _ in 0..40 {
                grant(site.node(), "acme", 10);
            }
            allow(site.node(), "acme", 397);
            site.restart_at(start + round * 5 * 86_400);
            assert_eq!(standing(site.node(), "acme"), json!([0, 3 * round, 3 * round]), "{store}");
        }
    }
}

#[test]
fn credit_outlives_years_without_a_request() {
    let policy = plan_with("limit: 1, window: 1h");
    Site::on_lasting_stores("2027-01-20T12:10Z", &policy, |site| {
        grant(site.node(), "acme", 20);
        allow(site.node(), "acme", 8);
        assert_eq!(standing(site.travel_to("2033-01-20T12:10Z"), "acme"), json!([0, 13, 14]));
    });
}

#[test]
fn outage_draws_only_on_a_balance_that_the_node_has_seen() {
    let mut redis = Redis::start(DURABLE);
    let nodes = [0; 2].map(|_| serve(&plan("limit: 10"), &redis.url()));
    let [seeing, blind] = &nodes;
    grant(seeing, "acme", 20);
    allow(seeing, "acme", 15);
    eventually_eq(|| blind.get("/v1/adjustments").json()["total"].clone(), json!(1));
    begin_outage(&mut redis, &nodes);

    let refusal = spend(blind, "acme", 12);
    assert_eq!((refusal.status, &refusal.json()["reason"]), (503, &json!("store_down")));
    refund(seeing, &allow(seeing, "acme", 9));
    settle(seeing, &allow(seeing, "acme", 2), 6);
    assert_eq!([10, 8].map(|cost| spend(seeing, "acme", cost).status), [429, 200]);
    let purchase = adjustment("acme", json!({"credit": 5}));
    assert_eq!(seeing.post("/v1/adjustments", purchase).status, 503);

    end_outage(&mut redis, &nodes);
    assert_eq!(standing(blind, "acme"), json!([10, 1, 1]));
    assert_eq!(bill(blind, "acme"), json!([29, 10, 19, 0]));
}

#[test]
fn overdraft_by_two_nodes_is_taken_from_the_next_grant() {
    let mut redis = Redis::start(DURABLE);
    let nodes = [0; 2].map(|_| serve(&plan("limit: 0"), &redis.url()));
    grant(&nodes[0], "acme", 20);
    for node in &nodes {
        eventually_eq(|| spend(node, "acme", 1).status, 200);
    }
    begin_outage(&mut redis, &nodes);
    for node in &nodes {
        assert_eq!([15, 15].map(|cost| spend(node, "acme", cost).status), [200, 429]);
    }
    end_outage(&mut redis, &nodes);
    assert_eq!(bill(&nodes[0], "acme"), json!([32, 0, 32, 0]));
    assert_eq!(standing(&nodes[0], "acme"), json!([0, 0, 0]));
    grant(&nodes[0], "acme", 50);
    assert_eq!(standing(&nodes[0], "acme"), json!([0, 38, 38]));
}

#[test]
fn node_puts_back_the_credit_that_redis_has_lost() {
    let mut redis = Redis::start("");
    let node = serve(&plan("limit: 10"), &redis.url());
    grant(&node, "acme", 20);
    allow(&node, "acme", 15);
    redis.restart();
    node.process.log_with("the store has lost data");
    let newcomer = serve(&plan("limit: 10"), &redis.url());
    eventually_eq(|| standing(&newcomer, "acme"), json!([10, 15, 15]));
    eventually_eq(|| bill(&newcomer, "acme"), json!([15, 10, 5, 0]));
}

#[test]
fn credit_is_drawn_before_a_soft_limit_is_passed() {
    on_every_store(|store| {
        let node: &Server = &serve(&plan("limit: 10, soft: true"), store);
        grant(node, "acme", 5);
        let reply = spend(node, "acme", 19).json();
        assert_eq!(figures(&reply), json!([14, 0, 0]));
        assert_eq!(bill(node, "acme"), json!([19, 10, 5, 4]));
        adjust(node, "acme", json!({"limit": 12}));
        assert_eq!(peek(node, "acme")["allowed"], true);
        refund(node, reply["receipt"].as_str().unwrap());
        assert_eq!(standing(node, "acme"), json!([0, 5, 17]));
    });
}
