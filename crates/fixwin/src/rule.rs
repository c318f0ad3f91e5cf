use std::sync::Arc;

use siphasher::sip::SipHasher24;

use crate::{Charge, Key, Limit};

/// A named limit. Rules are plain values; a store holds their counts.
///
/// A counter belongs to the rule's name, its window and the key. The amount is no part of that, so
/// a rule rebuilt with another amount keeps its counts.
///
/// ```
/// use fixwin::{Limit, MemoryStore, Rule};
///
/// let trial = Rule::new("stricter", Limit::per_minute(0)).shadow(true);
/// let decision = MemoryStore::new().check(&[trial.key("ann")]);
/// assert!(decision.is_allowed() && decision.usages()[0].is_exceeded());
/// ```
#[derive(Debug, Clone)]
pub struct Rule {
    name: Arc<str>,
    limit: Limit,
    shadow: bool,
    pub(crate) id: RuleId,
    pub(crate) max_keys: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RuleId(pub u64);

impl Rule {
    /// The cap on a rule's counters in memory, unless [`Rule::max_keys`] sets another.
    pub const DEFAULT_MAX_KEYS: usize = 10_000_000;

    /// An enforced rule.
    pub fn new(name: impl Into<Arc<str>>, limit: Limit) -> Self {
        let name = name.into();
        let identity = format!("{}:{name}", limit.window().millis());
        let id = RuleId(SipHasher24::new().hash(identity.as_bytes()));
        Self { name, limit, shadow: false, id, max_keys: Self::DEFAULT_MAX_KEYS }
    }

    /// A shadow rule counts as if it were enforced and reports when it is exceeded, but it never
    /// refuses.
    #[must_use]
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.shadow = shadow;
        self
    }

    /// Caps the counters that this rule keeps in memory for one window.
    ///
    /// No live counter is evicted. From the cap to the end of the window, new keys share 65,536
    /// overflow counters: such a key can be refused early but never gets extra.
    #[must_use]
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// A charge of 1 to the counter of `key`.
    #[inline]
    pub fn key<'a>(&'a self, key: impl Into<Key<'a>>) -> Charge<'a> {
        Charge::new(self, Some(key.into()))
    }

    /// A charge of 1 to the one counter that everybody shares.
    #[inline]
    pub fn shared(&self) -> Charge<'_> {
        Charge::new(self, None)
    }

    /// Identifies this rule's counters: two rules count together exactly when their ids are equal.
    /// It is the same on every node and in every release.
    pub fn id(&self) -> u64 {
        self.id.0
    }

    /// The name given to [`Rule::new`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The limit given to [`Rule::new`].
    #[inline]
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// Whether this is a [shadow](Rule::shadow) rule.
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.shadow
    }
}
