//! From a descriptor to what it asks of a counter, and from that counter back to its status.

use std::sync::Arc;

use fixwin::policy::PlannedCharge;
use fixwin::policy::{Action, PolicyRule};
use fixwin::{Decision, Limit, Rule, Window};

use super::proto::{Code, CurrentLimit, Descriptor, RateLimitRequest, Status};
use crate::envoy_rules::{Unit, counter_key};

/// What a descriptor says of its cost.
#[derive(Clone, Copy)]
pub enum Hits {
    /// It has no `hits_addend` of its own, and takes the call's.
    OfCall(u64),
    /// It has its own, as the charges do that Envoy sends when a response has ended.
    Own(u64),
    /// Its own is 0.
    Gate,
    Refund(u64),
}

impl Hits {
    pub fn of(descriptor: &Descriptor, request: &RateLimitRequest) -> Self {
        // Protobuf cannot tell a 0 on the call from a field that was left out, so that means 1.
        let of_call = request.hits_addend.max(1).into();
        match descriptor.hits_addend {
            Some(0) => Self::Gate,
            hits if descriptor.is_negative_hits => Self::Refund(hits.unwrap_or(of_call)),
            Some(hits) => Self::Own(hits),
            None => Self::OfCall(of_call),
        }
    }

    /// What these hits do to a limit that is written as for envoyproxy/ratelimit.
    pub fn upstream_action(self) -> Action {
        match self {
            Self::OfCall(hits) => Action::Spend(hits),
            Self::Own(hits) => Action::Record(hits),
            Self::Gate => Action::GatePastLimit,
            Self::Refund(hits) => Action::Refund(hits),
        }
    }

    /// What these hits do to a charge of the policy.
    pub fn policy_action(self, charge: &PlannedCharge) -> Action {
        let has_meter = charge.rule.meter.is_some();
        match self {
            // The call's hits are the request's cost, so the meter is charged its estimate.
            Self::OfCall(_) if has_meter => charge.action,
            Self::Own(hits) if has_meter => Action::Record(charge.units_for(hits)),
            Self::OfCall(hits) | Self::Own(hits) => Action::Spend(charge.units_for(hits)),
            Self::Gate => Action::Gate,
            Self::Refund(hits) => Action::Refund(charge.units_for(hits)),
        }
    }
}

/// The rules that count for descriptors that bring their own limit: one for each window.
pub struct OwnLimits {
    /// Made once, because most windows are one unit long.
    of_units: Vec<Arc<PolicyRule>>,
}

impl OwnLimits {
    pub fn new() -> Self {
        let rule = |unit: Unit| Self::make_rule(unit.times(1)?);
        Self { of_units: Unit::ALL.into_iter().filter_map(rule).collect() }
    }

    fn make_rule(window: Window) -> Option<Arc<PolicyRule>> {
        Some(Arc::new(PolicyRule::new(Rule::new("envoy override", Limit::new(0, window).ok()?))))
    }

    fn rule(&self, window: Window) -> Option<Arc<PolicyRule>> {
        let made = self.of_units.iter().find(|it| *it.rule.limit().window() == window);
        made.cloned().or_else(|| Self::make_rule(window))
    }

    /// The charge of `descriptor`, if it brings its own limit.
    pub fn charge(
        &self,
        descriptor: &Descriptor,
        request: &RateLimitRequest,
    ) -> Option<PlannedCharge> {
        let limit = descriptor.limit?;
        let rule = self.rule(limit.window()?)?;
        let key = counter_key(&request.domain, descriptor.entries().into_iter());
        let mut charge = PlannedCharge::new(&rule, key);
        charge.limit = limit.requests_per_unit.into();
        charge.action = Hits::of(descriptor, request).upstream_action();
        Some(charge)
    }
}

/// The status of `charge`, which is at `position` in the plan that `decision` was made for.
pub fn status(charge: &PlannedCharge, position: usize, decision: &Decision, name: &str) -> Status {
    let Some(usage) = decision.usages().get(position) else {
        return Status::uncounted(decision.is_allowed());
    };
    let to_u32 = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    let is_exceeded = usage.is_exceeded() && !matches!(charge.action, Action::Refund(_));
    let limit = charge.limit_in(usage);
    let remaining = if is_exceeded { 0 } else { limit.saturating_sub(usage.used()) };
    // Rounded up, because Envoy drops the fraction.
    let seconds = usage.reset().since(decision.at()).as_millis().div_ceil(1000).max(1) as i64;
    Status {
        code: Code::of(!is_exceeded || charge.rule().is_shadow()),
        current_limit: Unit::of(charge.rule().limit().window()).map(|(unit, times)| CurrentLimit {
            requests_per_unit: to_u32(limit),
            unit: unit.number,
            unit_multiplier: (times > 1).then_some(times),
            name: name.to_owned(),
        }),
        limit_remaining: to_u32(remaining),
        duration_until_reset: Some(prost_types::Duration { seconds, nanos: 0 }),
    }
}
