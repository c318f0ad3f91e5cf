//! `concurrent` in the proxy, and each way in which a request can end.

use std::fs;
use std::io::Read;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fixwin_testkit::{Redis, Signal, eventually, eventually_eq};
use serde_json::json;

use crate::gateway::{Gateway, LAST_CHUNK, hang_up, read_through};
use crate::{DISK, cap, example, on_every_store, peek, used};

/// A slot that is not given back expires after 20 seconds, so a test must not wait that long.
#[track_caller]
fn await_slots(gateway: &Gateway, slots: u64) {
    let start = Instant::now();
    eventually_eq(|| gateway.slots("ann"), slots);
    assert!(start.elapsed().as_secs() < 10, "the slot has only expired");
}

fn await_waiters(gateway: &Gateway, waiters: u64) {
    eventually_eq(|| gateway.metric("fixwin_waiters "), waiters);
}

#[test]
fn slot_is_held_until_its_response_ends_and_is_all_or_nothing_with_other_rules() {
    let policy =
        cap("concurrent: 2") + "  - { name: calls, limit: 4, window: 3660d, per: auth.token }";
    on_every_store(|store| {
        let gateway = Gateway::on(&policy, store, &[]);
        let [first, second] = [0; 2].map(|_| gateway.stream("ann"));
        let refusal = gateway.ask("ann");
        let told = ["x-ratelimit-resource", "retry-after"].map(|it| refusal.header(it));
        assert_eq!((refusal.status, told), (429, ["streams", "1"]));
        assert_eq!(peek(&gateway.node, "ann")["reason"], "concurrent");
        assert_eq!((gateway.ask("bob").status, used(&gateway.node, "calls", "ann")), (200, 2));
        first.finish();
        assert_eq!([0; 3].map(|_| gateway.ask("ann").status), [200, 200, 429]);
        second.finish();
        assert_eq!(gateway.slots("ann"), 0);
    });
}

#[test]
fn slot_comes_back_when_the_client_leaves_or_the_provider_fails() {
    on_every_store(|store| {
        let gateway = Gateway::on(&cap("concurrent: 1"), store, &[]);
        for open in [Gateway::pending, Gateway::stream] {
            let mut call = open(&gateway, "ann");
            hang_up(&mut call.client);
            await_slots(&gateway, 0);
            assert_eq!(call.provider.stream.read(&mut [0]).unwrap(), 0, "the proxy hangs up too");

            let call = open(&gateway, "ann");
            drop(call.provider);
            await_slots(&gateway, 0);
        }
    });
}

#[test]
fn slot_of_a_metered_call_comes_back_after_an_error_or_a_timeout() {
    let gateway = Gateway::on(&example(), DISK, &["--upstream-timeout", "1s"]);
    let mut failed = gateway.pending("ann");
    failed.provider.begin("500 Oops\r\ncontent-type: text/plain");
    failed.pass("oops\n");
    assert_eq!(gateway.slots("ann"), 1);
    failed.finish();
    let mut silent = gateway.pending("ann");
    assert!(read_through(&mut silent.client, "\r\n").contains(" 504 "));
    drop(gateway.stream("ann").provider);
    await_slots(&gateway, 0);
}

#[test]
fn websocket_holds_its_slot_until_it_closes() {
    let gateway = Gateway::new(&cap("concurrent: 1"));
    for closing in 0..2 {
        let mut ends = gateway.websocket("ann");
        assert_eq!(gateway.ask("ann").status, 429);
        ends.rotate_left(closing);
        let [first, mut second] = ends;
        drop(first);
        assert_eq!(second.read(&mut [0]).unwrap(), 0);
        drop(second);
        await_slots(&gateway, 0);
    }
}

#[test]
fn override_and_own_limit_replace_the_cap_and_a_shadow_refuses_nobody() {
    let policy = cap("concurrent: 1, overrides: [{ when: { auth.token: bob }, limit: 2 }]")
        + "  - { name: trial, concurrent: 1, shadow: true }";
    on_every_store(|store| {
        let gateway = Gateway::on(&policy, store, &[]);
        let own = json!({"rule": "streams", "attributes": {"auth.token": "cy"}, "limit": 3});
        assert_eq!(gateway.node.post("/v1/adjustments", own).status, 201);
        for (key, slots) in [("ann", 1), ("bob", 2), ("cy", 3)] {
            let calls = Vec::from_iter((0..slots).map(|_| gateway.stream(key)));
            assert_eq!((gateway.ask(key).status, used(&gateway.node, "trial", key)), (429, 1));
            calls.into_iter().for_each(|call| call.finish());
            assert_eq!((gateway.slots(key), used(&gateway.node, "trial", key)), (0, 0));
        }
    });
}

#[test]
fn waiters_take_the_slot_in_turn_and_one_that_leaves_takes_none() {
    on_every_store(|store| {
        let gateway = Gateway::on(&cap("concurrent: 1, wait: 30s"), store, &[]);
        let first = gateway.stream("ann");
        let mut waiters = [1, 2, 3].map(|number| {
            let client = gateway.send("ann", number);
            await_waiters(&gateway, number);
            client
        });
        hang_up(&mut waiters[0]);
        await_waiters(&gateway, 2);
        first.finish();
        for number in [2, 3] {
            let mut next = gateway.arrival();
            assert_eq!((next.body.parse(), gateway.slots("ann")), (Ok(number), 1));
            next.begin("200 OK");
            next.send("");
            read_through(&mut waiters[number - 1], LAST_CHUNK);
        }
        assert_eq!(gateway.slots("ann"), 0);
    });
    let gateway = Gateway::new(&cap("concurrent: 1, wait: 200ms"));
    let _first = gateway.stream("ann");
    assert_eq!(gateway.ask("ann").status, 429);
}

#[test]
fn client_that_leaves_while_redis_decides_keeps_no_slot() {
    for fields in ["concurrent: 1", "concurrent: 1, wait: 30s"] {
        let redis = Redis::start("");
        let gateway = Gateway::on(&cap(fields), &redis.url(), &[]);
        gateway.ask("ann");
        redis.run::<()>("CLIENT PAUSE 9000 WRITE");
        let mut client = gateway.send("ann", "{}");
        sleep(Duration::from_millis(500));
        hang_up(&mut client);
        redis.run::<()>("CLIENT UNPAUSE");
        await_slots(&gateway, 0);
    }
}

#[test]
fn slot_outlives_a_reload_and_then_comes_back() {
    on_every_store(|store| {
        let gateway = Gateway::on(&cap("concurrent: 1"), store, &[]);
        let reload = |policy: &str, limit: u64| {
            fs::write(gateway.node.policy_file(), policy).unwrap();
            gateway.node.process.signal(Signal::HUP);
            eventually("it is loaded", || peek(&gateway.node, "ann")["rules"][0]["limit"] == limit);
        };
        let first = gateway.stream("ann");
        reload(&cap("concurrent: 2, hold: 1m"), 2);
        let second = gateway.stream("ann");
        assert_eq!(gateway.ask("ann").status, 429);
        first.finish();
        assert_eq!(gateway.slots("ann"), 1);
        reload("rules: [{ name: other, limit: 9, window: 1h }]", 9);
        second.finish();
        reload(&cap("concurrent: 1"), 1);
        assert_eq!(gateway.slots("ann"), 0);
    });
}

#[test]
fn drain_gives_back_the_slots_of_streams_that_end_and_of_those_that_it_cuts_off() {
    let redis = Redis::start("");
    for (policy, store) in [
        (cap("concurrent: 4"), DISK),
        (cap("concurrent: 4"), &redis.url()),
        (example(), &redis.url()),
    ] {
        let mut gateway = Gateway::on(&policy, store, &["--drain-timeout", "2s"]);
        let [ending, _endless, _unanswered] =
            [gateway.stream("ann"), gateway.stream("ann"), gateway.pending("ann")];
        let _socket = (policy != example()).then(|| gateway.websocket("ann"));
        gateway.node.process.signal(Signal::TERM);
        gateway.node.process.log_with("draining");
        ending.finish();
        assert!(gateway.node.await_exit().success());
        gateway.node.restart();
        assert_eq!(gateway.slots("ann"), 0, "on {store}");
    }
}

#[test]
fn cap_holds_in_an_outage_and_no_slot_is_left_after_it() {
    for config in ["appendonly yes\nappendfsync no", ""] {
        let mut redis = Redis::start(config);
        let gateway = Gateway::on(&cap("concurrent: 3"), &redis.url(), &[]);
        let await_outage = |is_down: bool| {
            eventually_eq(|| peek(&gateway.node, "ann")["degraded"] == true, is_down)
        };
        let [ends_during, ends_after] = [0; 2].map(|_| gateway.stream("ann"));
        redis.process.kill();
        await_outage(true);
        let begins_during = gateway.stream("ann");
        assert_eq!(gateway.ask("ann").status, 429);
        ends_during.finish();
        assert_eq!(gateway.ask("ann").status, 200);
        redis.restart();
        await_outage(false);
        await_slots(&gateway, 2);
        ends_after.finish();
        begins_during.finish();
        assert_eq!(gateway.slots("ann"), 0);
    }
}
