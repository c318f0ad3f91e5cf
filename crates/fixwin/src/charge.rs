use crate::{Key, Limit, Rule, Timestamp};

/// What one request would spend under one rule. Made by [`Rule::key`] or [`Rule::shared`].
///
/// ```
/// use fixwin::{Limit, MemoryStore, Rule};
///
/// let core = Rule::new("core", Limit::per_hour(5000));
/// let enterprise_search = core.key("ann").limit(15_000).cost(10);
/// assert_eq!(MemoryStore::new().check(&[enterprise_search]).remaining(), Some(14_990));
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Charge<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) key: Option<Key<'a>>,
    pub(crate) cost: u64,
    pub(crate) limit: u64,
    pub(crate) role: Role,
    pub(crate) admits_all: bool,
}

/// What it means for the request when a charge does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Required,
    Alternative,
    Shadow,
}

impl<'a> Charge<'a> {
    #[inline]
    pub(crate) fn new(rule: &'a Rule, key: Option<Key<'a>>) -> Self {
        let role = if rule.is_shadow() { Role::Shadow } else { Role::Required };
        Self { rule, key, cost: 1, limit: rule.limit().amount(), role, admits_all: false }
    }

    /// Sets the units to spend. A cost is at least 1, so 0 counts as 1.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: cost.max(1), ..self }
    }

    /// Judges this charge by another amount than the rule's, of at most [`Limit::MAX_AMOUNT`]. The counter
    /// stays the same.
    pub fn limit(self, amount: u64) -> Self {
        Self { limit: amount.min(Limit::MAX_AMOUNT), ..self }
    }

    /// Makes this one of the request's alternatives, which refuse it only when none of them fits.
    /// Each that fits is spent.
    ///
    /// ```
    /// use fixwin::{Limit, MemoryStore, Rule};
    ///
    /// let (empty, spare) = (Rule::new("a", Limit::per_day(0)), Rule::new("b", Limit::per_day(9)));
    /// let charges = [empty.shared().alternative(), spare.shared().alternative()];
    /// assert!(MemoryStore::new().check(&charges).is_allowed());
    /// ```
    pub fn alternative(self) -> Self {
        if self.role == Role::Shadow { self } else { Self { role: Role::Alternative, ..self } }
    }

    /// Treats this one charge as if its rule were a [shadow](Rule::shadow) rule.
    pub fn shadow(self) -> Self {
        Self { role: Role::Shadow, ..self }
    }

    /// The rule that is charged.
    pub fn rule(&self) -> &'a Rule {
        self.rule
    }

    /// The rule's allowance, which a shared counter has no use for.
    #[inline]
    pub(crate) fn newcomers(&self) -> Option<u64> {
        self.key.and(self.rule.newcomers).filter(|_| !self.admits_all)
    }

    pub(crate) fn has_same_counter(&self, other: &Self) -> bool {
        self.rule.id == other.rule.id && self.key == other.key
    }
}

/// Units to give back to one counter. Usually made by [`Decision::refunds`](crate::Decision::refunds).
///
/// A refund lowers only the window that was charged, and stops at 0.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Refund<'a> {
    pub(crate) charge: Charge<'a>,
    pub(crate) counted_at: Timestamp,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) degraded: bool,
}

impl<'a> Refund<'a> {
    /// Gives the cost of `charge` back to the window that held
    /// [`counted_at`](crate::Usage::counted_at).
    pub fn new(charge: Charge<'a>, counted_at: Timestamp) -> Self {
        Self { charge, counted_at, degraded: false }
    }

    /// Says that the charge was spent by a [degraded](crate::Decision::is_degraded) decision, and so
    /// in the node's own memory.
    pub fn degraded(self, degraded: bool) -> Self {
        Self { degraded, ..self }
    }

    /// The rule whose counter is lowered.
    pub fn rule(&self) -> &'a Rule {
        self.charge.rule
    }
}
