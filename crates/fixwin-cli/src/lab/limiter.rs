use std::sync::Arc;
use std::time::Duration;

use fixwin::policy::{Action, CounterKey, PolicyRule};
use fixwin::policy::{Plan, PlannedCharge};
use fixwin::{
    Admission, Backend, Decision, Engine, Key, Limit, Policy, Reason, Rule, Timestamp, Usage,
    VirtualClock, Window,
};
use futures_executor::block_on;

use super::arrivals::{ATTACKER, Arrival};
use super::{Infeasible, Run, Scenario};

/// The three clients' accounts are below this number, and those of a rotating attacker above it.
const KNOWN_ACCOUNTS: u64 = 256;

/// The engine on a virtual clock, with a store of the run's own so that no live counter is touched.
pub struct Limiter {
    engine: Engine,
    clock: VirtualClock,
    /// The per-user charge, if there is one, and then the global one. Each request reuses it.
    plan: Plan,
    has_per_user: bool,
    accounts: [u64; 3],
    rotation: Option<Rotation>,
}

struct Rotation {
    latest_account: u64,
    /// The real accounts that each simulated one stands for.
    group: u64,
}

/// What can refuse a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Own,
    Shared,
    Newcomers,
}

/// What became of the requests of one arrival.
#[derive(Default)]
pub struct Verdict {
    pub allowed: u64,
    /// The new accounts that were let in.
    pub newcomers: u64,
    /// Set if some of the requests were refused.
    pub refused_by: Option<Gate>,
    pub retry_after: Option<Duration>,
}

impl Limiter {
    /// `group` is how many of a rotating attacker's accounts one check stands for.
    pub fn new(scenario: &Scenario, run: &Run, group: u64) -> Result<Self, Infeasible> {
        let group = scenario.rotate.then_some(group);
        let rule = |name, limit| {
            // The virtual clock has no calendar, so a month is 30 days here.
            let limit = Window::new(scenario.demand.window.length())
                .and_then(|window| Limit::new(limit, window))
                .map_err(Infeasible::blaming("window"))?;
            let mut rule = Rule::new(name, limit).max_keys(usize::MAX);
            if let Some(spread) = &scenario.retry_jitter {
                rule = rule.retry_jitter(spread.length());
            }
            if scenario.sliding {
                rule = rule.sliding().map_err(Infeasible::blaming("sliding"))?;
            }
            Ok(rule)
        };
        let keyed = |rule: Option<Rule>, flag| rule.ok_or(Infeasible::needs_per_user(flag));
        let mut per_user = run.user_limit.map(|limit| rule("per-client", limit)).transpose()?;
        if scenario.stagger {
            let staggered = keyed(per_user, "stagger")?.stagger();
            per_user = Some(staggered.map_err(Infeasible::blaming("stagger"))?);
        }
        if let Some(count) = scenario.newcomers {
            per_user = Some(keyed(per_user, "newcomers")?.newcomers(count / group.unwrap_or(1)));
        }
        let global = run.global_limit.map(|limit| rule("global", limit)).transpose()?;

        let mut plan = Plan::default();
        let has_per_user = per_user.is_some();
        for rule in per_user.into_iter().chain(global) {
            plan.push(PlannedCharge::new(&Arc::new(PolicyRule::new(rule)), CounterKey::Shared));
        }
        let clock = VirtualClock::default();
        let mut limiter = Self {
            engine: Engine::new(Policy::default(), Backend::on_clock(&clock)),
            clock,
            plan,
            has_per_user,
            accounts: [0, 1, 2],
            rotation: group.map(|group| Rotation { latest_account: KNOWN_ACCOUNTS, group }),
        };
        if scenario.stagger {
            limiter.spread_accounts(scenario.demand.window.length().as_millis() as u64);
        }
        Ok(limiter)
    }

    /// Gives the clients accounts whose windows start a third of a window apart. The offsets of a
    /// crowd are spread evenly, but those of any three accounts may lie close together.
    fn spread_accounts(&mut self, window: u64) {
        let mut resets: Vec<_> = (0..KNOWN_ACCOUNTS)
            .map(|account| (self.peek(account, 0).usages()[0].reset().as_millis(), account))
            .collect();
        self.accounts = [3, 1, 2].map(|thirds| {
            resets.sort_by_key(|(reset, _)| reset.abs_diff(window * thirds / 3));
            resets.remove(0).1
        });
    }

    /// Lets in as many of the arrival's requests as fit. They go together, as one check of that
    /// cost, so the counters have their real limits however many requests an arrival stands for.
    pub fn admit(&mut self, arrival: &Arrival) -> Verdict {
        let mut verdict = Verdict::default();
        let mut step = arrival.requests;
        while verdict.allowed < arrival.requests {
            step = step.min(arrival.requests - verdict.allowed);
            let (account, own_cost, accounts) = match &mut self.rotation {
                Some(rotation) if arrival.client == ATTACKER => {
                    step = step.min(rotation.group);
                    rotation.latest_account += 1;
                    (rotation.latest_account, 1, step)
                }
                _ => (self.accounts[arrival.client], step, 1),
            };
            self.prepare(account, arrival.millis, own_cost, step);
            // Its rules have nothing but limits, and its store is in memory.
            let admission = self.engine.admit_at_once(&self.plan);
            let Some(decision) = admission.as_ref().map(Admission::decision) else { break };
            if decision.is_allowed() {
                verdict.allowed += step;
                verdict.newcomers += accounts * u64::from(decision.usages()[0].is_newcomer());
            } else if step > 1 {
                let full = decision.usages().iter().filter(|usage| usage.is_exceeded());
                step = full.map(Usage::remaining).min().unwrap_or(0).clamp(1, step - 1);
            } else {
                verdict.refused_by = Some(self.gate(&decision.usages()[0]));
                verdict.retry_after = decision.retry_after();
                break;
            }
        }
        verdict
    }

    /// What refused a request, given the usage of its first charge.
    fn gate(&self, first: &Usage) -> Gate {
        match first.reason() {
            _ if !(self.has_per_user && first.is_exceeded()) => Gate::Shared,
            Reason::Newcomers => Gate::Newcomers,
            _ => Gate::Own,
        }
    }

    /// What each of the three clients' counters holds, and then the shared one.
    pub fn levels(&mut self, millis: u64) -> [u64; 4] {
        const SHARED: usize = 3;
        let mut levels = [0; 4];
        for (client, account) in self.accounts.into_iter().enumerate() {
            let decision = self.peek(account, millis);
            let mut counts = decision.usages().iter().map(Usage::used);
            if self.has_per_user {
                levels[client] = counts.next().unwrap_or(0);
            }
            levels[SHARED] = counts.next().unwrap_or(0);
        }
        levels
    }

    fn peek(&mut self, account: u64, millis: u64) -> Decision {
        self.prepare(account, millis, 1, 1);
        block_on(self.engine.peek(&self.plan))
    }

    fn prepare(&mut self, account: u64, millis: u64, own_cost: u64, shared_cost: u64) {
        self.clock.set(Timestamp::from_millis(millis));
        let (own, shared) = self.plan.charges_mut().split_at_mut(usize::from(self.has_per_user));
        if let [own] = own {
            own.key = Key::from(account).into();
            own.action = Action::Spend(own_cost);
        }
        if let [shared] = shared {
            shared.action = Action::Spend(shared_cost);
        }
    }
}
