//! What memory holds, as plain values that say nothing of how its tables are laid out. The store
//! on disk copies these out after each change, and puts them back after a restart.

use std::num::NonZeroU64;

use crate::Timestamp;
use crate::rule::RuleId;
use crate::store::change::Digest;
use crate::window::Period;

/// The whole of one thing's state, never a difference. So a record replaces any earlier one with the
/// same [`RecordId`], and to apply it twice does no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Record {
    Rule(RuleRecord),
    Count(CountRecord),
}

/// What a rule keeps besides its counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RuleRecord {
    pub rule: RuleId,
    /// The latest time that the rule has seen.
    pub latest: Timestamp,
    /// When counting restarts after the clock was corrected, or 0.
    pub restart_at: Timestamp,
    /// The end of the latest window that had newcomers, and how many it had.
    pub newcomers_until: Timestamp,
    pub newcomers: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CountRecord {
    pub rule: RuleId,
    pub period: Period,
    /// When no key needs this period any more.
    pub expires: Timestamp,
    pub owner: Owner,
    /// What Redis would know the key by. Format 3 did not have it.
    pub key: Option<Digest>,
    pub units: u64,
}

/// Whose units a count holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Owner {
    /// The key with this fingerprint.
    Key(NonZeroU64),
    /// The keys beyond `max_keys` whose fingerprints end in these 16 bits.
    Overflow(u16),
}

impl Owner {
    /// A fingerprint that leads to this owner's count.
    pub(super) fn any_key(self) -> NonZeroU64 {
        const HIGH_BIT: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();
        match self {
            Self::Key(key) => key,
            Self::Overflow(low_bits) => HIGH_BIT | u64::from(low_bits),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum RecordId {
    Rule(RuleId),
    Count { rule: RuleId, start: Timestamp, owner: Owner },
}

impl Record {
    pub fn id(&self) -> RecordId {
        match *self {
            Self::Rule(RuleRecord { rule, .. }) => RecordId::Rule(rule),
            Self::Count(CountRecord { rule, period, owner, .. }) => {
                RecordId::Count { rule, start: period.start, owner }
            }
        }
    }

    pub fn rule(&self) -> RuleId {
        match *self {
            Self::Rule(RuleRecord { rule, .. }) | Self::Count(CountRecord { rule, .. }) => rule,
        }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        matches!(self, Self::Count(count) if count.expires <= now)
    }
}

/// Which of a key's counts to copy out.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Counted {
    Never,
    At(Timestamp),
    /// Those that counted at this instant, and all later ones.
    Since(Timestamp),
}
