use fixwin::{Charge, Decision, Limit, LimitError, MemoryStore, Rule, Timestamp, Window};

use super::{Infeasible, Run, Scenario};

/// A store of the run's own, so that no live counter is touched.
pub struct Limiter {
    store: MemoryStore,
    per_user: Option<Rule>,
    global: Option<Rule>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Allowed,
    RefusedByOwn,
    RefusedByShared,
}

impl Limiter {
    pub fn new(scenario: &Scenario, run: &Run) -> Result<Self, Infeasible> {
        let blame = |flag| move |error: LimitError| Infeasible { flag, cause: error.to_string() };
        // Rounded down, so that the scaled counts stay within the real limit.
        let scaled = |count: u64| (count / run.scale).max(1);
        let rule = |name, limit| {
            // The virtual clock has no calendar, so a month is 30 days here.
            let limit = Window::new(scenario.demand.window.length())
                .and_then(|window| Limit::new(scaled(limit), window));
            let mut rule = Rule::new(name, limit.map_err(blame("window"))?).max_keys(usize::MAX);
            if let Some(spread) = &scenario.retry_jitter {
                rule = rule.retry_jitter(spread.length());
            }
            if scenario.sliding { rule.sliding().map_err(blame("sliding")) } else { Ok(rule) }
        };
        let keyed = |rule: Option<Rule>, flag| {
            rule.ok_or_else(|| Infeasible {
                flag,
                cause: "this is for per-user counters; choose those, or both".to_owned(),
            })
        };
        let mut per_user = run.user_limit.map(|limit| rule("per-client", limit)).transpose()?;
        if scenario.stagger {
            per_user = Some(keyed(per_user, "stagger")?.stagger().map_err(blame("stagger"))?);
        }
        if let Some(count) = scenario.newcomers {
            per_user = Some(keyed(per_user, "newcomers")?.newcomers(scaled(count)));
        }
        let global = run.global_limit.map(|limit| rule("global", limit)).transpose()?;
        Ok(Self { store: MemoryStore::new(), per_user, global })
    }

    pub fn check(&self, account: u64, millis: u64) -> Decision {
        let now = Timestamp::from_millis(millis);
        match (
            self.per_user.as_ref().map(|rule| rule.key(account)),
            self.global.as_ref().map(Rule::shared),
        ) {
            (Some(own), Some(shared)) => self.store.check_at(&[own, shared], now),
            (own, shared) => self.store.check_at(own.or(shared).as_slice(), now),
        }
    }

    pub fn fate(&self, decision: &Decision) -> Fate {
        match decision.usages().first() {
            _ if decision.is_allowed() => Fate::Allowed,
            Some(own) if self.per_user.is_some() && own.is_exceeded() => Fate::RefusedByOwn,
            _ => Fate::RefusedByShared,
        }
    }

    pub fn levels(&self, millis: u64) -> [u64; 4] {
        let used = |charge: Charge<'_>| {
            self.store.peek_at(&[charge], Timestamp::from_millis(millis)).usages()[0].used()
        };
        let [a, b, attacker] =
            [0, 1, 2].map(|account: u64| self.per_user.as_ref().map(|rule| rule.key(account)));
        [a, b, attacker, self.global.as_ref().map(Rule::shared)]
            .map(|charge| charge.map_or(0, used))
    }
}
