use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use siphasher::sip::SipHasher24;

use crate::{Charge, Key, Limit, LimitError, OnStoreError, Timestamp, Window};

/// A named limit. Rules are plain values; a store holds their counts.
///
/// A counter belongs to the rule's name, its window and the key. The amount is no part of that, so
/// a rule rebuilt with another amount keeps its counts; one made sliding or staggered does not.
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
    pub(crate) shape: Shape,
    pub(crate) newcomers: Option<u64>,
    /// How long a finished window's counts are kept. Only a policy sets it.
    pub(crate) keep: Option<Duration>,

    pub(crate) on_store_error: Option<OnStoreError>,
    pub(crate) jitter: Option<Arc<Jitter>>,
    pub(crate) is_leased: bool,
    pub(crate) unit: Unit,
}

/// What a rule counts. Only a policy sets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Requests,
    /// Those of a meter, such as tokens.
    Amounts,
    /// Requests in flight.
    Slots,
}

/// How a rule lays out its windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Plain fixed windows, with the same boundaries for every key.
    Aligned,
    Sliding,
    Staggered,
}

/// The random delay that [`Rule::retry_jitter`] adds to a retry time.
#[derive(Debug)]
pub(crate) struct Jitter {
    spread: Duration,
    refusals: AtomicU64,
}

impl Jitter {
    /// A delay from 0 to `spread`. It is a hash of the time and of the number of refusals so far,
    /// so that a simulation gives the same result on every run.
    pub fn draw(&self, now: Timestamp) -> Duration {
        let random =
            SipHasher24::new_with_keys(now.0, self.refusals.fetch_add(1, Relaxed)).hash(&[]);
        self.spread / u32::from(u16::MAX) * u32::from(random as u16)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "ledger", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct RuleId(pub u64);

impl RuleId {
    pub const LAST_DAY: u8 = 31;

    /// The id of the counts that hold a rule's asides. It is stored, so it must never change.
    pub fn aside(self) -> Self {
        Self(self.0.wrapping_add(0x9e37_79b9_7f4a_7c15))
    }

    /// The id under which the keys count whose own windows start on `day`. It is stored too.
    pub fn on_day(self, day: u8) -> Self {
        Self(self.0.wrapping_add(day.into()))
    }

    /// The `day` for which [`on_day`](Self::on_day) gives `other`. It is 0 if they are the same.
    pub fn day_of(self, other: Self) -> Option<u8> {
        u8::try_from(other.0.wrapping_sub(self.0)).ok().filter(|day| *day <= Self::LAST_DAY)
    }

    /// The id is part of the names of Redis keys, so this hash must never change.
    fn of(name: &str, limit: &Limit, shape: Shape) -> Self {
        let shape = match shape {
            Shape::Aligned => "",
            Shape::Sliding => "/sliding",
            Shape::Staggered => "/stagger",
        };
        Self(
            SipHasher24::new()
                .hash(format!("{}{shape}:{name}", limit.window().identity()).as_bytes()),
        )
    }
}

impl Rule {
    /// The cap on a rule's counters in memory, unless [`Rule::max_keys`] sets another.
    pub const DEFAULT_MAX_KEYS: usize = 10_000_000;

    /// An enforced rule.
    pub fn new(name: impl Into<Arc<str>>, limit: Limit) -> Self {
        let name = name.into();
        let shape = Shape::Aligned;
        let id = RuleId::of(&name, &limit, shape);
        Self {
            name,
            limit,
            shadow: false,
            id,
            shape,
            max_keys: Self::DEFAULT_MAX_KEYS,
            jitter: None,
            newcomers: None,
            keep: None,
            on_store_error: None,
            is_leased: false,
            unit: Unit::Requests,
        }
    }

    /// Never allows more than the limit in any window-long stretch, where plain windows allow twice
    /// that around a boundary. It keeps up to eleven counts for a key, and may refuse an even client
    /// above 90% of the limit.
    ///
    /// ```
    /// use fixwin::{Limit, Limiter, Rule, Timestamp};
    ///
    /// let limiter = Limiter::with_rule(Rule::new("login", Limit::per_minute(1)).sliding()?);
    /// assert!(limiter.check_at("ann", Timestamp::from_secs(59)).is_allowed());
    /// assert!(!limiter.check_at("ann", Timestamp::from_secs(60)).is_allowed());
    /// # Ok::<(), fixwin::LimitError>(())
    /// ```
    ///
    /// # Errors
    /// If the rule is staggered or leased, or has a calendar window.
    pub fn sliding(self) -> Result<Self, LimitError> {
        self.reshaped(Shape::Sliding)?.unless_sliding_and_leased()
    }

    /// Gives each key's windows an offset of their own, the same on every node, so that they do not
    /// all reset at once.
    ///
    /// # Errors
    /// If the rule is sliding, or has a calendar window.
    pub fn stagger(self) -> Result<Self, LimitError> {
        self.reshaped(Shape::Staggered)
    }

    fn reshaped(self, shape: Shape) -> Result<Self, LimitError> {
        if self.limit.window().irregular_zone().is_some() {
            return Err(LimitError::Combination(
                "a calendar window keeps to the calendar; use a length, such as 1d or 30d",
            ));
        }
        if ![Shape::Aligned, shape].contains(&self.shape) {
            return Err(LimitError::Combination("a sliding rule has no common reset to stagger"));
        }
        Ok(Self { id: RuleId::of(&self.name, &self.limit, shape), shape, ..self })
    }

    /// Lets a [`Backend`](crate::Backend) on Redis take this rule's quota in blocks, and decide by
    /// itself. A busy counter then costs Redis a few calls a second, and a check does not wait for it.
    ///
    /// The nodes together never allow more than the limit. But what a node holds counts as used, for
    /// up to 2 seconds after it goes idle, so call [`flush`](crate::Backend::flush) before the process
    /// ends. This changes nothing on other stores, nor on a `RedisStore` outside a `Backend`.
    ///
    /// ```
    /// use fixwin::{Limit, Rule};
    ///
    /// let global = Rule::new("global", Limit::per_second(500_000)).lease()?;
    /// assert!(global.sliding().is_err());
    /// # Ok::<(), fixwin::LimitError>(())
    /// ```
    ///
    /// # Errors
    /// If the rule is sliding.
    pub fn lease(self) -> Result<Self, LimitError> {
        Self { is_leased: true, ..self }.unless_sliding_and_leased()
    }

    fn unless_sliding_and_leased(self) -> Result<Self, LimitError> {
        if self.is_leased && self.shape == Shape::Sliding {
            return Err(LimitError::Combination(
                "a lease ends with its window, and a sliding window has no end",
            ));
        }
        Ok(self)
    }

    /// Spreads [`retry_after`](crate::Decision::retry_after) over this much time after the reset, so
    /// that refused clients do not all return at once.
    #[must_use]
    pub fn retry_jitter(self, spread: Duration) -> Self {
        Self { jitter: Some(Arc::new(Jitter { spread, refusals: AtomicU64::new(0) })), ..self }
    }

    /// Admits at most this many new keys in a window (0 counts as 1). A key is new if it had no
    /// allowed request in this window or the one before. That stops an attacker who uses a new key
    /// for each request.
    ///
    /// Honest new keys share the allowance, as does everybody after a cold start, and a patient
    /// attacker can add this many keys in every window. A refund does not give the key's slot back.
    #[must_use]
    pub fn newcomers(self, per_window: u64) -> Self {
        Self { newcomers: Some(per_window.clamp(1, Limit::MAX_AMOUNT)), ..self }
    }

    /// A shadow rule counts as if it were enforced and reports when it is exceeded, but it never
    /// refuses.
    #[must_use]
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.shadow = shadow;
        self
    }

    /// Caps the counters that this rule keeps in memory for one window. `stagger` and `newcomers`
    /// keep two windows. Under a sliding rule, it caps the keys that are remembered at one time.
    ///
    /// No live counter is evicted. From the cap to the end of the window, new keys share 65,536
    /// overflow counters: such a key can be refused early but never gets extra.
    #[must_use]
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// Sets what decides for this rule while the store is down, whatever the
    /// [`Backend`](crate::Backend) does for other rules.
    #[must_use]
    pub fn on_store_error(self, on_store_error: OnStoreError) -> Self {
        Self { on_store_error: Some(on_store_error), ..self }
    }

    /// The same counters under another name. Its shape must be set already.
    pub(crate) fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// A rule of the same shape, with counters of its own for this `purpose`.
    pub(crate) fn companion(&self, purpose: &str, limit: Limit) -> Self {
        let id = RuleId::of(&format!("{}\0{purpose}", self.id.0), &limit, self.shape);
        Self { id, limit, newcomers: None, keep: None, jitter: None, shadow: false, ..self.clone() }
    }

    /// This rule for the keys whose own `window` starts on `day`.
    pub(crate) fn on_day(&self, day: u8, window: Window) -> Self {
        Self { id: self.id.on_day(day), limit: self.limit.in_window(window), ..self.clone() }
    }

    /// The rule under which memory keeps this one's asides.
    pub(crate) fn aside(&self) -> Self {
        Self { id: self.id.aside(), newcomers: None, ..self.clone() }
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
