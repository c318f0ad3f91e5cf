use crate::charge::Role;
use crate::rule::RuleId;
use crate::{Charge, Timestamp};

/// The state of one counter after a check.
///
/// ```
/// use fixwin::{Limit, Limiter, Timestamp};
///
/// let decision = Limiter::new(Limit::per_minute(5)).check_at("ann", Timestamp::from_secs(10));
/// let usage = decision.usages()[0];
/// assert_eq!((usage.used(), usage.remaining()), (1, 4));
/// assert_eq!(usage.reset(), Timestamp::from_secs(60));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub(crate) rule: RuleId,
    limit: u64,
    used: u64,
    spent: u64,
    counted_at: Timestamp,
    reset: Timestamp,
    /// When an exceeded charge would fit, if it ever can.
    pub(crate) retry_at: Option<Timestamp>,
    exceeded: bool,
    pub(crate) role: Role,
    overflow: bool,
}

/// What a store found in the counter of a charge.
pub(crate) struct Reading {
    pub used: u64,
    pub counted_at: Timestamp,
    pub reset: Timestamp,
    pub overflow: bool,
}

impl Usage {
    /// Tests whether `needed` more units fit.
    #[inline]
    pub(crate) fn judge(charge: &Charge<'_>, needed: u64, reading: Reading) -> Self {
        let exceeded = needed > charge.limit.saturating_sub(reading.used);
        Self {
            rule: charge.rule.id,
            limit: charge.limit,
            used: reading.used,
            spent: 0,
            counted_at: reading.counted_at,
            reset: reading.reset,
            retry_at: (exceeded && needed <= charge.limit).then_some(reading.reset),
            exceeded,
            role: charge.role,
            overflow: reading.overflow,
        }
    }

    /// Records that `cost` was spent, and that the counter rose by `rise` in all.
    #[inline]
    pub(crate) fn spend(&mut self, cost: u64, rise: u64) {
        self.spent = cost;
        self.used += rise;
    }

    pub(crate) fn unspend(&mut self) {
        self.used -= std::mem::take(&mut self.spent);
    }

    #[inline]
    pub(crate) fn refuses(&self) -> bool {
        self.exceeded && self.role == Role::Required
    }

    /// Sorts by how long an exceeded charge must wait, with never last.
    pub(crate) fn wait_order(&self) -> impl Ord + use<> {
        (self.retry_at.is_none(), self.retry_at)
    }

    /// The amount that the charge was judged by.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The units in the counter, with those that this check spent.
    pub fn used(&self) -> u64 {
        self.used
    }

    /// The units left in the window.
    pub fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// The units that this check spent: the cost, or 0.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// When the window ends.
    pub fn reset(&self) -> Timestamp {
        self.reset
    }

    /// The instant that chose the window. It is the time of the check, unless the clock has stepped
    /// back.
    pub fn counted_at(&self) -> Timestamp {
        self.counted_at
    }

    /// Whether the charge did not fit.
    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.exceeded
    }

    /// Whether the rule is a [shadow](crate::Rule::shadow) rule.
    pub fn is_shadow(&self) -> bool {
        self.role == Role::Shadow
    }

    /// Whether the key shares an overflow counter, because the rule is at
    /// [`max_keys`](crate::Rule::max_keys).
    pub fn is_overflow(&self) -> bool {
        self.overflow
    }
}
