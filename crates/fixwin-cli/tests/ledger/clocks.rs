//! A clock that has just jumped gives nobody a new quota, and deletes nothing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fixwin_testkit::{Clock, Redis, Server, eventually_eq};
use serde_json::json;

use crate::{
    DAY, DISK, adjust, await_store, exported, mid_month, peek, quota_with, serve_by, spend,
};

const TWO_YEARS: i64 = 730 * DAY;

fn monthly() -> String {
    quota_with("limit: 100, window: month, keep: 400d")
}

/// Makes `clock` wrong by `jump` for `seconds`, while acme has 20 left and keeps asking for more.
#[track_caller]
fn assert_jump_gives_nothing(node: &Server, clock: &mut Clock, jump: i64, seconds: u64) {
    assert_eq!(spend(node, "acme", 80).status, 200);
    clock.jump(jump);
    let end = Instant::now() + Duration::from_secs(seconds);
    let mut excess = 0;
    while Instant::now() < end {
        excess += 25 * u64::from(spend(node, "acme", 25).status == 200);
        sleep(Duration::from_millis(100));
    }
    clock.jump(-jump);
    assert_eq!(excess, 0, "units that passed while the clock was wrong");

    await_store(node);
    assert_eq!([20, 1].map(|cost| spend(node, "acme", cost).status), [200, 429]);
    eventually_eq(|| exported(node, "current"), json!({"acme": 100}));
}

#[test]
fn system_clock_that_jumps_into_next_month_gives_no_new_quota() {
    for store in ["memory", DISK] {
        let mut clock = Clock::starting_at(mid_month());
        let node = serve_by(&clock, &monthly(), store);
        assert_jump_gives_nothing(&node, &mut clock, 20 * DAY, 2);
    }
}

#[test]
fn system_clock_that_jumps_into_last_month_gives_no_new_quota() {
    let mut clock = Clock::starting_at(mid_month());
    let node = serve_by(&clock, &monthly(), DISK);
    assert_jump_gives_nothing(&node, &mut clock, -20 * DAY, 2);
}

fn assert_jump_of_redis_gives_nothing(jump: i64) {
    let [mut redis_clock, node_clock] = [mid_month(); 2].map(Clock::starting_at);
    let redis = Redis::start_on(&redis_clock);
    let node = serve_by(&node_clock, &monthly(), &redis.url());
    assert_jump_gives_nothing(&node, &mut redis_clock, jump, 2);
}

#[test]
fn redis_clock_that_jumps_into_next_month_gives_no_new_quota() {
    assert_jump_of_redis_gives_nothing(20 * DAY);
}

/// Redis itself then lets the counter expire, so the node has to put it back.
#[test]
fn redis_clock_that_jumps_past_keep_gives_no_new_quota() {
    assert_jump_of_redis_gives_nothing(TWO_YEARS);
}

#[test]
fn system_clock_that_jumps_past_keep_deletes_nothing_from_the_disk() {
    let mut clock = Clock::starting_at(mid_month());
    let mut node = serve_by(&clock, &monthly(), DISK);
    spend(&node, "acme", 80);
    adjust(&node, json!({"block": {"account": "eve"}, "for": "90d"}));

    clock.jump(TWO_YEARS);
    // The disk is tidied every five seconds.
    sleep(Duration::from_secs(7));
    clock.jump(-TWO_YEARS);

    node.restart();
    assert_eq!(exported(&node, "current"), json!({"acme": 80}));
    assert_eq!(peek(&node, "eve")["reason"], "block");
    assert_eq!([20, 1].map(|cost| spend(&node, "acme", cost).status), [200, 429]);
}
