//! What the script is asked to do, in a form that outlives the caller.

use smallvec::SmallVec;

use super::counter_key::{CounterKey, Tag};
use crate::charge::Role;
use crate::{StoreError, Timestamp};

pub(super) type PerEntry<T> = SmallVec<[T; 2]>;

/// One atomic step.
#[derive(Debug, Clone)]
pub(super) struct Job {
    pub operation: Operation,
    pub entries: PerEntry<Entry>,
    /// What the node took Redis's time to be.
    pub sent_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Spend,
    Peek,
    /// If there is a marker, the refund sets it, and does nothing when it is set already.
    Refund {
        marker: Option<CounterKey>,
    },
    /// Writes and deletes a key, which a replica or a full Redis refuses.
    Probe(CounterKey),
}

/// One charge, in its window.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub key: CounterKey,
    pub terms: Terms,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    pub limit: u64,
    pub cost: u64,
    pub ttl_secs: u64,
    pub role: Role,
}

/// What the script found for one entry, and did.
#[derive(Debug, Clone, Default)]
pub(super) struct Outcome {
    pub count: u64,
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

    pub fn keys(&self) -> impl Iterator<Item = CounterKey> {
        self.operation.marker().into_iter().chain(self.entries.iter().map(|entry| entry.key))
    }

    /// Whether the jobs differ in nothing but their keys.
    pub fn has_terms_of(&self, other: &Self) -> bool {
        let kind = |job: &Self| (job.operation.name(), job.operation.marker().is_some());
        kind(self) == kind(other)
            && self.entries.iter().map(|e| e.terms).eq(other.entries.iter().map(|e| e.terms))
    }
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spend => "spend",
            Self::Peek => "peek",
            Self::Refund { .. } => "refund",
            Self::Probe(_) => "probe",
        }
    }

    pub fn marker(self) -> Option<CounterKey> {
        match self {
            Self::Spend | Self::Peek => None,
            Self::Refund { marker } => marker,
            Self::Probe(key) => Some(key),
        }
    }
}
