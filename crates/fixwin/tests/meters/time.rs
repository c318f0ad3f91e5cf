//! Settling across boundaries, reloads and a receipt's hour, on virtual time.

use fixwin::{Backend, Engine, SettleError, Timestamp, VirtualClock};

use crate::{receipt, tokens, used};

const MINUTE_AND_DAY: &str = "rules:
  - { name: minute, limit: 1000, window: 1m, per: user, meter: tokens }
  - { name: day, limit: 9000, window: 1d, per: user, meter: tokens }";

fn engine(policy: &str) -> Engine {
    Engine::new(policy.parse().unwrap(), Backend::on_clock(&VirtualClock::default()))
}

fn set_time(engine: &Engine, secs: u64) {
    engine.store().clock().unwrap().set(Timestamp::from_secs(secs));
}

#[tokio::test]
async fn less_goes_back_to_the_old_window_and_more_to_the_current_one() {
    let engine = engine(MINUTE_AND_DAY);
    set_time(&engine, 59);
    let less = receipt(&engine, "ann", Some(400)).await;
    let more = receipt(&engine, "ann", Some(400)).await;
    set_time(&engine, 61);
    receipt(&engine, "ann", Some(500)).await;
    engine.settle(&less, &tokens(100)).await.unwrap();
    assert_eq!(used(&engine, "ann").await, [500, 1000]);
    engine.settle(&more, &tokens(450)).await.unwrap();
    assert_eq!(used(&engine, "ann").await, [550, 1050]);
}

#[tokio::test]
async fn receipt_settles_once_for_an_hour_and_then_expires() {
    let engine = engine(MINUTE_AND_DAY);
    set_time(&engine, 359);
    let settled = receipt(&engine, "ann", Some(1)).await;
    let late = receipt(&engine, "ann", Some(1)).await;
    for secs in [359, 2000, 3958] {
        set_time(&engine, secs);
        engine.settle(&settled, &tokens(11)).await.unwrap();
    }
    set_time(&engine, 3959);
    for receipt in [settled, late] {
        assert_eq!(engine.settle(&receipt, &tokens(11)).await, Err(SettleError::Expired));
    }
    assert_eq!(used(&engine, "ann").await, [0, 12]);
}

#[tokio::test]
async fn receipt_of_another_store_changes_nothing() {
    let policy = "show: user
rules: [{ name: a, limit: 1000, window: 1m, per: user, meter: tokens, keep: 1h }]";
    let engine = engine(policy);
    receipt(&engine, "bob", Some(900)).await;
    let ahead = Engine::new(policy.parse().unwrap(), Backend::on_clock(&VirtualClock::default()));
    set_time(&ahead, 600);
    let foreign = receipt(&ahead, "ann", Some(400)).await;
    assert_eq!(engine.settle(&foreign, &tokens(450)).await, Err(SettleError::Altered));
    assert_eq!([used(&engine, "ann").await, used(&engine, "bob").await], [[0], [900]]);
}

#[tokio::test]
async fn reload_keeps_a_receipt_good_and_a_typo_does_not_use_it_up() {
    let engine = engine(MINUTE_AND_DAY);
    let receipt = receipt(&engine, "ann", Some(400)).await;
    engine.set_policy("rules: [{ name: day, limit: 5, window: 1d, per: user }]".parse().unwrap());
    let typo = tokens(1).meter("token", 1);
    assert_eq!(
        engine.settle(&receipt, &typo).await,
        Err(SettleError::UnknownMeter("token".into()))
    );
    engine.settle(&receipt, &tokens(730)).await.unwrap();
    assert_eq!(used(&engine, "ann").await, [730]);
}

#[tokio::test]
async fn shadow_rule_is_settled_only_for_requests_that_it_counted() {
    let engine = engine("rules: [{ name: a, limit: 10, window: 1d, meter: tokens, shadow: true }]");
    for _ in 0..2 {
        engine.settle(&receipt(&engine, "ann", None).await, &tokens(25)).await.unwrap();
    }
    assert_eq!(used(&engine, "ann").await, [25]);
}
