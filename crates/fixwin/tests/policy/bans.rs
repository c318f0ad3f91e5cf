//! Bans and adjustments, on virtual time.

use std::time::Duration;

use fixwin::admin::{Adjustment, Block, Change, Counter};
use fixwin::{Backend, Decision, Engine, Reason, Timestamp, VirtualClock};
use pollster::block_on;

const LOGIN: &str = "rules: [{ name: login, limit: 2, window: 10s, per: user, ban: [1m, 10m] }]";
const ANN: &[(&str, &str)] = &[("user", "ann")];
const DAY: u64 = 86_400;

fn engine(policy: &str) -> Engine {
    Engine::new(policy.parse().unwrap(), Backend::on_clock(&VirtualClock::default()))
}

fn check_at(engine: &Engine, secs: u64, attributes: &[(&str, &str)]) -> Decision {
    engine.store().clock().unwrap().set(Timestamp::from_secs(secs));
    block_on(engine.decide(&engine.plan(attributes).unwrap()))
}

/// Goes over the limit, and returns the seconds to wait.
fn offend(engine: &Engine, secs: u64) -> u64 {
    assert!(check_at(engine, secs, ANN).is_allowed() && check_at(engine, secs, ANN).is_allowed());
    check_at(engine, secs, ANN).retry_after().unwrap().as_secs()
}

fn block(engine: &Engine, attribute: &str, pattern: &str) {
    let block = Block::new(&engine.policy(), vec![(attribute.into(), vec![pattern.into()])]);
    let change = Change::Block { block: block.unwrap() };
    block_on(engine.admin().adjust(&Adjustment::new(change, engine.store().now()))).unwrap();
}

#[test]
fn ban_outlasts_the_window_and_requests_do_not_lengthen_it() {
    let engine = engine(LOGIN);
    assert_eq!(offend(&engine, 0), 60);
    let during = check_at(&engine, 59, ANN);
    assert_eq!(during.reason(), Some(Reason::Ban));
    assert_eq!(during.retry_after(), Some(Duration::from_secs(1)));
    let usage = during.usages()[0];
    assert_eq!((usage.limit(), usage.used(), usage.remaining()), (2, 0, 0));
    assert_eq!(usage.reset(), Timestamp::from_secs(60));
    assert!(check_at(&engine, 59, &[("user", "bob")]).is_allowed());
    assert!(check_at(&engine, 60, ANN).is_allowed());
}

#[test]
fn bans_grow_repeat_and_are_forgotten_after_a_day() {
    let engine = engine(LOGIN);
    let waits = [0, 100, 1000, 1600 + DAY].map(|secs| offend(&engine, secs));
    assert_eq!(waits, [60, 600, 600, 60]);
}

#[test]
fn short_ban_does_not_promise_a_place_in_a_full_window() {
    let engine = engine("rules: [{ name: login, limit: 2, window: 1h, per: user, ban: 1m }]");
    assert_eq!(offend(&engine, 0), 3600);
    assert_eq!(check_at(&engine, 30, ANN).retry_after(), Some(Duration::from_secs(3570)));
}

#[test]
fn reset_lifts_a_ban_and_forgets_the_offences() {
    let engine = engine(LOGIN);
    offend(&engine, 0);
    block_on(engine.admin().reset(&engine.plan(ANN).unwrap().charges()[0])).unwrap();
    assert_eq!(offend(&engine, 1), 60);
}

#[test]
fn banned_key_spends_nothing_of_another_rule() {
    let engine = engine(
        "rules:
          - { name: login, limit: 2, window: 10s, per: user, ban: 1m }
          - { name: all, limit: 9, window: 1h }",
    );
    offend(&engine, 0);
    assert!(!check_at(&engine, 20, ANN).is_allowed());
    assert_eq!(check_at(&engine, 20, &[("user", "bob")]).usages()[1].used(), 3);
}

#[test]
fn shadow_rule_only_reports_its_ban() {
    let engine = engine(&LOGIN.replace("ban:", "shadow: true, ban:"));
    assert!((0..3).all(|_| check_at(&engine, 0, ANN).is_allowed()));
    let during = check_at(&engine, 30, ANN);
    assert!(during.is_allowed() && during.usages()[0].is_banned());
    engine.set_policy(LOGIN.parse().unwrap());
    assert!(check_at(&engine, 31, ANN).is_allowed());
}

#[test]
fn ban_needs_a_key() {
    let error = crate::parse("rules: [{ name: all, limit: 2, window: 10s, ban: 1m }]").unwrap_err();
    assert!(error.to_string().contains("ban: the rule has no `per`"), "{error}");
}

#[test]
fn top_up_ends_with_its_window() {
    let engine = engine("rules: [{ name: core, limit: 2, window: 10s, per: user }]");
    let plan = engine.plan(ANN).unwrap();
    let charge = &plan.charges()[0];
    let change = Change::Extra { counter: Counter::of(charge), extra: 5 };
    let expires = Some(engine.admin().window_of(charge).end.as_millis());
    let top_up = Adjustment { expires, ..Adjustment::new(change, engine.store().now()) };
    block_on(engine.admin().adjust(&top_up)).unwrap();
    assert_eq!([9, 10].map(|secs| check_at(&engine, secs, ANN).usages()[0].limit()), [7, 2]);
}

#[test]
fn block_matches_every_spelling_and_yields_to_exempt() {
    let engine = engine("exempt: [{ user: root }]\nrules: [{ name: all, limit: 99, window: 1h }]");
    block(&engine, "ip", "203.0.113.0/24");
    block(&engine, "path", "/admin/*");
    block(&engine, "header.x-api-key", "sk-1");
    let is_blocked = |attributes| check_at(&engine, 0, attributes).reason() == Some(Reason::Block);
    assert!(is_blocked(&[("ip", "203.0.113.9")]));
    assert!(is_blocked(&[("ip", "::ffff:203.0.113.9")]));
    assert!(is_blocked(&[("path", "/x/../ADMIN/users")]));
    assert!(is_blocked(&[("header.x-api-key", "other"), ("header.x-api-key", "sk-1")]));
    assert!(!is_blocked(&[("ip", "203.0.114.9"), ("header.x-api-key", "sk-2")]));
    assert!(!is_blocked(&[("ip", "203.0.113.9"), ("user", "root")]));
}
