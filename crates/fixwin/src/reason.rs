/// Why a request was refused. Given by [`Decision::reason`](crate::Decision::reason).
///
/// ```
/// use fixwin::{Limit, Limiter, Reason};
///
/// let limiter = Limiter::new(Limit::per_minute(5));
/// assert_eq!(limiter.check_cost("ann", 6).reason(), Some(Reason::CostAboveLimit));
/// assert_eq!(limiter.check("ann").reason(), None);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Too little of a limit is left, or the limit is 0.
    Limit,
    /// The key is new, and the rule has admitted all the [`newcomers`](crate::Rule::newcomers)
    /// that it may in this window.
    Newcomers,
    /// The request costs more than a whole limit, so waiting will not help.
    CostAboveLimit,
    /// A rule of a policy refuses requests that lack an attribute.
    MissingAttribute,
    /// The store is down, and [`OnStoreError::Refuse`](crate::OnStoreError::Refuse) is set.
    StoreDown,
    /// The key went over its limit earlier, and the rule's `ban` has not ended.
    Ban,
    /// An operator has blocked such requests.
    Block,
    /// The key has as many requests in flight as a rule's `concurrent` allows.
    Concurrent,
}

impl Reason {
    /// The reason in snake case, for JSON, logs and metrics: `limit`, `cost_above_limit` and so on.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Limit => "limit",
            Self::Newcomers => "newcomers",
            Self::CostAboveLimit => "cost_above_limit",
            Self::MissingAttribute => "missing_attribute",
            Self::StoreDown => "store_down",
            Self::Ban => "ban",
            Self::Block => "block",
            Self::Concurrent => "concurrent",
        }
    }
}
