//! Meters and settling, through the engine.

mod stores;
mod time;

use fixwin::{Amounts, Decision, Engine, Receipt};

const POLICY: &str = "
rules:
  - { name: requests, limit: 10, window: 3660d, per: user }
  - { name: plain, limit: 1000, window: 3660d, per: user, meter: tokens }
  - { name: sliding, limit: 1000, window: 3660d, per: user, meter: tokens, sliding: true }
  - { name: staggered, limit: 1000, window: 3660d, per: user, meter: tokens, stagger: true }
  - { name: calendar, limit: 1000, window: year, timezone: Asia/Tokyo, per: user, meter: tokens }
  - { name: everybody, limit: 100000, window: 3660d, meter: tokens, cost: 2 }
meters: { tokens: { estimate: 100 } }";

/// Checks for `user`, with the estimate unless an amount is given.
async fn check(engine: &Engine, user: &str, tokens: Option<u64>) -> (Decision, Option<Receipt>) {
    let mut plan = engine.policy().plan(&[("user", user)]).unwrap();
    if let Some(tokens) = tokens {
        plan = plan.meter("tokens", tokens);
    }
    let decision = engine.decide(&plan).await;
    // Through its text, as another node would get it.
    let receipt = plan.receipt(&decision).map(|receipt| receipt.to_string().parse().unwrap());
    (decision, receipt)
}

async fn receipt(engine: &Engine, user: &str, tokens: Option<u64>) -> Receipt {
    check(engine, user, tokens).await.1.unwrap()
}

async fn used(engine: &Engine, user: &str) -> Vec<u64> {
    let decision = engine.peek(&engine.policy().plan(&[("user", user)]).unwrap()).await;
    decision.usages().iter().map(|usage| usage.used()).collect()
}

fn tokens(amount: u64) -> Amounts {
    Amounts::new().meter("tokens", amount)
}
