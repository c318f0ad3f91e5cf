//! The input is a receipt's bytes. One of version 1 lacks its checksum, which no fuzzer would guess.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use fixwin::policy::{Plan, PlannedCharge};
use fixwin::{Amounts, Backend, Engine, Receipt, SettleError, Timestamp, Usage, VirtualClock};
use futures_executor::block_on;

use crate::Target;

pub const TARGET: Target = Target { seeds, check };

const CHECKSUM_BYTES: usize = 4;
const NOW: Timestamp = Timestamp::from_secs(1_773_052_507);
const POLICY: &str = "show: user
rules:
  - { name: plain, limit: 50, window: 1m, per: user, cost: 2, keep: 1h }
  - { name: sliding, limit: 50, window: 10s, per: user, sliding: true }
  - { name: staggered, limit: 50, window: 1h, per: user, stagger: true }
  - { name: monthly, limit: 500, window: month, meter: tokens }";

/// An engine that has allowed one check, with that check's plan and receipt.
fn after_a_check() -> (Engine, Plan, Receipt) {
    let clock = VirtualClock::default();
    clock.set(NOW);
    let engine = Engine::new(POLICY.parse().unwrap(), Backend::on_clock(&clock));
    let plan = engine.plan(&[("user", "ann")]).unwrap().cost(3).meter("tokens", 40);
    let receipt = plan.receipt(&block_on(engine.decide(&plan))).unwrap();
    (engine, plan, receipt)
}

fn seeds() -> Vec<Vec<u8>> {
    let (_, plan, receipt) = after_a_check();
    let counted = |it: &PlannedCharge| (it.rule().id(), it.key.digest(), 1_u64, NOW.as_millis());
    let counters = Vec::from_iter(plan.charges().iter().map(counted));
    let head = postcard::to_allocvec(&(1_u8, 3_u64, false, &counters)).unwrap();
    let metered = vec![(counters[3], "tokens", 40_u64)];
    let tail = postcard::to_allocvec(&((7_u64, 7_u64), NOW.as_millis(), 3_usize, metered)).unwrap();
    vec![BASE64.decode(receipt.to_string()).unwrap(), [&head[..], &tail].concat(), head]
}

fn with_checksum(body: &[u8]) -> String {
    BASE64.encode([body, &blake3::hash(body).as_bytes()[..CHECKSUM_BYTES]].concat())
}

fn check(input: &[u8]) {
    if let Some(receipt) = BASE64.encode(input).parse::<Receipt>().ok().filter(|_| input[0] != 1) {
        // Each engine makes a key of its own, so no input has its seal.
        let outcome = block_on(after_a_check().0.refund(&receipt, 1));
        return assert_eq!(outcome, Err(SettleError::Altered));
    }
    let text = with_checksum(input);
    let Some(receipt) = text.parse::<Receipt>().ok().filter(|_| input[0] == 1) else { return };
    assert_eq!(receipt.to_string().parse().as_ref(), Ok(&receipt));

    let place = input.iter().map(|&byte| usize::from(byte)).sum::<usize>() % text.len();
    let (before, after) = text.split_at(place);
    let other = if after.starts_with('A') { 'B' } else { 'A' };
    for damaged in [before.to_owned(), format!("{before}{other}{}", &after[1..])] {
        assert_ne!(damaged.parse().as_ref(), Ok(&receipt));
    }
    refund_adds_nothing_and_settling_happens_once(&receipt);
}

fn refund_adds_nothing_and_settling_happens_once(receipt: &Receipt) {
    let (engine, plan, _) = after_a_check();
    let counts = |engine: &Engine| {
        Vec::from_iter(block_on(engine.peek(&plan)).usages().iter().map(Usage::used))
    };
    let spent = counts(&engine);
    let _ = block_on(engine.refund(receipt, receipt.cost().min(1)));
    assert!(counts(&engine).iter().zip(spent).all(|(&left, spent)| left <= spent));

    let (engine, ..) = after_a_check();

    let settle = |cost, tokens| {
        let amounts = Amounts::new().cost(cost).meter("tokens", tokens);
        (block_on(engine.settle(receipt, &amounts)), counts(&engine))
    };
    let bob = engine.plan(&[("user", "bob")]).unwrap();
    let spent_by_bob = block_on(engine.decide(&bob)).usages()[0];
    assert_eq!(settle(5, 90), settle(7, 0));
    // Whatever times the receipt holds, the others' window goes on.
    assert_eq!(block_on(engine.peek(&bob)).usages()[0].reset(), spent_by_bob.reset());
}
