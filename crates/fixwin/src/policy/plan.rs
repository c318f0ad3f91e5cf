//! The charges that one request would spend.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::file::Missing;
use super::key::CounterKey;
use super::refusal::Refusal;
use super::rule::PolicyRule;
use super::wait::Wait;
use crate::charge::Role;
use crate::http::HeaderStyle;
use crate::rule::Unit;
use crate::{Charge, PerCharge, Rule, Usage};

/// What one request would spend: a charge for each rule that applies. Made by
/// [`Engine::plan`](crate::Engine::plan), for [`Engine::decide`](crate::Engine::decide).
///
/// A plan owns all that it needs, so a reload does not affect a request that is under way.
#[derive(Debug, Clone)]
#[must_use = "a plan spends nothing until an engine decides on it"]
pub struct Plan {
    pub(crate) charges: SmallVec<[PlannedCharge; 1]>,
    pub(super) skipped: Vec<Arc<PolicyRule>>,
    pub(crate) headers: SmallVec<[HeaderStyle; 2]>,
    /// The top-level `refusal`, for a rule that has none of its own.
    pub(crate) refusal: Option<Arc<Refusal>>,
    pub(crate) cost: u64,
    pub(crate) wait: Wait,
    pub(crate) is_exempt: bool,
    pub(crate) is_blocked: bool,
    /// Why the request has no claims, if it lacks a key.
    pub(super) token_error: Option<Box<str>>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            charges: SmallVec::new(),
            skipped: Vec::new(),
            headers: SmallVec::new(),
            refusal: None,
            cost: 1,
            wait: Wait::Never,
            is_exempt: false,
            is_blocked: false,
            token_error: None,
        }
    }
}

/// One rule's part of a [`Plan`].
#[derive(Debug, Clone)]
pub struct PlannedCharge {
    /// The rule that is charged, with what the policy adds to it.
    pub rule: Arc<PolicyRule>,
    /// Which of the rule's counters is charged.
    pub key: CounterKey,
    /// The limit for this request, before what operators have adjusted.
    pub limit: u64,
    /// What the charge does to the counter.
    pub action: Action,
    /// What it means for the request if the charge does not fit.
    pub role: Role,
    /// Whether the request passes, and is counted, over the limit too.
    pub is_soft: bool,
    /// The position of the override that set the limit.
    pub(super) override_index: Option<usize>,
    /// The position of the part of the key that the request lacks.
    pub(super) missing_part: Option<usize>,
    /// Whether the rule refuses the request for want of a good token.
    pub(super) lacks_token: bool,
}

/// What a charge does to its counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Adds these units, if the whole request fits.
    Spend(u64),
    /// Adds nothing, but refuses the request if the counter is full.
    Gate,
    /// As `Gate`, but a counter that is exactly full still passes, as in envoyproxy/ratelimit.
    GatePastLimit,
    /// Adds these units whatever becomes of the request, and then acts as `GatePastLimit`.
    Record(u64),
    /// Gives these units back, and never refuses.
    Refund(u64),
}

impl Plan {
    /// Sets what the request costs under the rules that have no meter: 1 by default.
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = cost.max(1);
        for charge in self.charges.iter_mut().filter(|it| it.rule().unit == Unit::Requests) {
            charge.action = Action::spending(charge.units_for(self.cost));
        }
        self
    }

    /// Sets what is charged up front under the rules that count `meter`. By default that is the
    /// meter's `estimate`. An amount of 0 spends nothing, and passes while any of the limit is left.
    pub fn meter(mut self, meter: &str, amount: u64) -> Self {
        for charge in self.charges.iter_mut().filter(|charge| charge.has_meter(meter)) {
            charge.action = Action::spending(charge.units_for(amount));
        }
        self
    }

    /// One charge for each rule that applies, in the order of a decision's
    /// [`usages`](crate::Decision::usages).
    pub fn charges(&self) -> &[PlannedCharge] {
        &self.charges
    }

    /// The rules that matched, but do not apply because the request lacks part of their key.
    pub fn skipped(&self) -> impl Iterator<Item = &Rule> {
        self.skipped.iter().map(|skipped| &skipped.rule)
    }

    /// Why the request's token was turned down, if a rule refuses it for that. It may be logged.
    pub fn token_error(&self) -> Option<&str> {
        self.token_error.as_deref().filter(|_| self.charges.iter().any(|it| it.lacks_token))
    }

    /// Leaves out the charges that fail `test`, as if their rules did not apply.
    pub fn retain(&mut self, test: impl Fn(&PlannedCharge) -> bool) {
        self.charges.retain(|charge| test(charge));
    }

    /// Whether nothing comes before the store's check of this plan, and nothing after it.
    #[inline(always)]
    pub(crate) fn is_one_check(&self) -> bool {
        let is_plain = |PlannedCharge { rule, action, missing_part, .. }: &PlannedCharge| {
            matches!(action, Action::Spend(_) | Action::Gate)
                && missing_part.is_none()
                && rule.ban.is_empty()
                && !rule.lists_keys()
                && !rule.is_corrected_later()
        };
        !self.is_blocked && self.wait == Wait::Never && self.charges.iter().all(is_plain)
    }

    #[inline]
    pub(crate) fn has_slots(&self) -> bool {
        self.charges.iter().any(|charge| charge.rule.is_concurrent())
    }

    /// Skips the rules whose key the request lacks, and which have no `missing`.
    ///
    /// Those count the request by its address, so that it cannot escape by leaving its key out. They
    /// need not if another rule counts it by a key, or if the plan is for only a part of the request.
    pub fn skip_keyless(&mut self) {
        self.skipped
            .extend(self.charges.iter().filter(|it| it.is_keyless()).map(|it| it.rule.clone()));
        self.charges.retain(|charge| !charge.is_keyless());
    }

    /// The charges as a store takes them.
    #[inline(always)]
    pub(crate) fn store_charges(&self) -> PerCharge<Charge<'_>> {
        // `collect` would copy the whole list twice, which shows in a simulation.
        let mut charges = PerCharge::new();
        self.charges.iter().for_each(|charge| charges.push(charge.store_charge()));
        charges
    }
}

impl Plan {
    /// Adds a charge. If its rule has a `wait`, the rules' own waits replace any that
    /// [`wait`](Self::wait) has set.
    pub fn push(&mut self, charge: PlannedCharge) {
        if !charge.rule.wait.is_zero() {
            self.wait = Wait::ByRule;
        }
        self.charges.push(charge);
    }

    /// The [`charges`](Self::charges), to change before an engine decides on the plan.
    pub fn charges_mut(&mut self) -> &mut [PlannedCharge] {
        &mut self.charges
    }
}

impl PlannedCharge {
    /// The charge of a request that costs 1 and names no amounts, at the rule's own limit.
    pub fn new(rule: &Arc<PolicyRule>, key: CounterKey) -> Self {
        let amount = rule.meter.as_ref().map_or(1, |meter| meter.estimate);
        Self {
            rule: rule.clone(),
            key,
            limit: rule.rule.limit().amount(),
            action: Action::spending(amount.saturating_mul(rule.cost)),
            role: if rule.rule.is_shadow() { Role::Shadow } else { Role::Required },
            is_soft: rule.is_soft,
            override_index: None,
            missing_part: None,
            lacks_token: false,
        }
    }

    /// The rule that is charged.
    pub fn rule(&self) -> &Rule {
        &self.rule.rule
    }

    /// The key, fit for a log: a value that may be a secret is a short digest, such as `#82b79bc2`.
    pub fn key_label(&self) -> String {
        self.key.label(&self.rule.key_parts)
    }

    /// A copy to keep for long. It holds a few hundred bytes at most, whatever the client sent.
    pub fn to_keep(&self) -> Self {
        const MAX_BYTES: usize = 512;
        match &self.key {
            CounterKey::Digest(digest, values)
                if values.iter().map(<[u8]>::len).sum::<usize>() > MAX_BYTES =>
            {
                let key = CounterKey::Labelled(*digest, self.key_label().into());
                Self { key, rule: self.rule.clone(), ..*self }
            }
            _ => self.clone(),
        }
    }

    /// The key's values as an export has them, or `None` if only their digest is known.
    pub fn exported_attributes(&self) -> Option<BTreeMap<String, String>> {
        self.key.exported(&self.rule.key_parts)
    }

    /// The name of the attribute of the key that the request lacks, if there is one.
    pub fn missing_attribute(&self) -> Option<&str> {
        Some(&self.rule.key_parts.get(self.missing_part?)?.name)
    }

    /// The charge as a store takes it.
    #[inline]
    pub fn store_charge(&self) -> Charge<'_> {
        self.store_charge_under(self.limit)
    }

    /// The limit that this charge was judged by, with what operators have adjusted.
    pub fn limit_in(&self, usage: &Usage) -> u64 {
        let passes_when_full = matches!(self.action, Action::GatePastLimit | Action::Record(_));
        usage.limit().saturating_sub(passes_when_full.into())
    }

    #[inline]
    pub(crate) fn store_charge_under(&self, limit: u64) -> Charge<'_> {
        let is_soft = self.is_soft && self.role == Role::Required;
        let charge =
            Charge { role: self.role, is_soft, ..self.key.charge(self.rule()).limit(limit) };
        match self.action {
            Action::Spend(units) => charge.cost(units),
            Action::Gate => charge.gate(),
            Action::GatePastLimit | Action::Record(_) => charge.limit(limit + 1).gate(),
            // The refund is made before the check, which only reads the count that is left.
            Action::Refund(_) => charge.gate().shadow(),
        }
    }

    /// The units that this rule charges for a cost, or for an amount of its meter.
    pub fn units_for(&self, cost: u64) -> u64 {
        cost.saturating_mul(self.rule.cost)
    }

    /// Whether the request lacks the key, and the rule does not say what then.
    pub(crate) fn is_keyless(&self) -> bool {
        self.missing_part.is_some() && self.rule.missing == Missing::ByAddress
    }

    pub(crate) fn is_counted_per_key(&self) -> bool {
        !self.rule.per.is_empty() && !self.rule().is_shadow() && !self.is_keyless()
    }

    /// The attribute for lack of which this rule refuses the request.
    pub fn required_attribute(&self) -> Option<&str> {
        self.missing_attribute().filter(|_| self.rule.missing == Missing::Refuse)
    }

    pub(crate) fn has_meter(&self, name: &str) -> bool {
        self.rule.meter.as_ref().is_some_and(|meter| meter.name == name)
    }
}

impl Action {
    fn spending(units: u64) -> Self {
        if units == 0 { Self::Gate } else { Self::Spend(units) }
    }
}
