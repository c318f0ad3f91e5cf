//! What the script is asked to do, in a form that outlives the caller.

use smallvec::SmallVec;

use super::counter_key::{CounterKey, Tag};
use crate::charge::Role;
use crate::{StoreError, Timestamp};

pub(super) type PerEntry<T> = SmallVec<[T; 1]>;

/// One atomic step.
#[derive(Debug, Clone)]
pub(super) struct Job {
    pub operation: Operation,
    /// A refund or undo sets this key, and does nothing if it is set already. A probe writes and
    /// deletes it, which a replica or a full Redis refuses.
    pub marker: Option<CounterKey>,
    pub entries: PerEntry<Entry>,
    /// What the node took Redis's time to be.
    pub sent_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Spend,
    Peek,
    Refund,
    /// Takes back a step of a check that a later step refused.
    Undo,
    Probe,
}

/// One charge, in its period.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub key: CounterKey,
    /// The other periods that count, and then those that only vouch for the key.
    pub others: Vec<CounterKey>,
    /// The count of newcomers. Without it, the script takes that to be 0.
    pub allowance: Option<CounterKey>,
    pub terms: Terms,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    pub limit: u64,
    pub cost: u64,
    pub ttl_secs: u64,
    pub role: Role,
    /// How many of the other periods count.
    pub counted: usize,
    pub newcomers: Option<u64>,
    pub allowance_ttl_secs: u64,
}

/// What the script found for one entry, and did.
#[derive(Debug, Clone, Default)]
pub(super) struct Outcome {
    pub count: u64,
    pub others: Vec<u64>,
    pub is_new: bool,
    pub admitted: u64,
    pub spent: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Failure {
    /// The job's time was too far from Redis's, and nothing was done. The clock is now corrected.
    TurnedBack,
    Store(StoreError),
}

pub(super) type Reply = Result<PerEntry<Outcome>, Failure>;

impl Job {
    /// On a Cluster, all the keys of a job have this tag.
    pub fn tag(&self) -> Tag {
        self.keys().next().map_or(Tag::SHARED, |key| key.tag)
    }

    pub fn keys(&self) -> impl Iterator<Item = &CounterKey> {
        self.marker.iter().chain(self.entries.iter().flat_map(Entry::keys))
    }

    /// Whether the jobs differ in nothing but the names of their keys.
    pub fn has_terms_of(&self, other: &Self) -> bool {
        let shape = |entry: &Entry| (entry.terms, entry.others.len(), entry.allowance.is_some());
        (self.operation, self.marker.is_some()) == (other.operation, other.marker.is_some())
            && self.entries.iter().map(shape).eq(other.entries.iter().map(shape))
    }
}

impl Entry {
    /// A counter with no remedy.
    pub fn plain(key: CounterKey, terms: Terms) -> Self {
        Self {
            key,
            others: Vec::new(),
            allowance: None,
            terms: Terms { counted: 0, newcomers: None, ..terms },
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &CounterKey> {
        std::iter::once(&self.key).chain(&self.others).chain(&self.allowance)
    }
}
