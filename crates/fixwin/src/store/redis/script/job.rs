//! What the script is asked to do, and what it replies. A job borrows nothing, so it can be queued.

use std::time::Duration;

use smallvec::SmallVec;

use super::counter_key::RedisKey;
use crate::charge::{Link, Role, drawn};
use crate::store::change::{Digest, signed};
use crate::store::redis::net::address::Host;
use crate::{StoreError, Timestamp};

/// The script rejects a job whose time is further than this from Redis's. Counters outlive their
/// windows by more than this, so a job that arrives late still finds its counter.
pub(crate) const TOLERANCE_SECS: u64 = 1;

/// The TTL of a key that is needed for `time_left`, by any node whose clock is within the tolerance.
pub(crate) fn ttl_secs(time_left: Duration) -> u64 {
    time_left.as_secs() + 1 + 2 * TOLERANCE_SECS
}

pub(crate) type PerEntry<T> = SmallVec<[T; 1]>;

/// One check or correction, which the script runs atomically.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub operation: Operation,
    /// A key that only this job uses. A correction or undo sets it, and does nothing if it is set
    /// already, so it is safe to send twice. A probe writes and deletes it, which a replica or a
    /// full Redis refuses.
    pub marker: Option<Marker>,
    pub entries: PerEntry<Entry>,
    /// This node's estimate of Redis's time when the job was made.
    pub made_at: Timestamp,
    /// For this long, making the job afresh would name the same counters.
    pub good_for: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Marker {
    pub key: RedisKey,
    /// It must live for as long as a second copy of its job could still be run.
    pub ttl_secs: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Spend,
    Peek,
    /// Changes counts, with no regard to limits, and replies with what it left.
    Correct,
    /// Takes back a step of a check that a later step refused.
    Undo,
    /// Tests that Redis is up and takes writes.
    Probe,
}

/// One charge of a job: the keys that it touches, and its numbers.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// The counter of the current period.
    pub key: RedisKey,
    /// The other periods that count, and then older ones that only show that the key is not new.
    /// For a `Take`, the further periods to lower. For another change, the counter's aside.
    pub others: Vec<RedisKey>,
    /// The key that counts the rule's newcomers. Without it, the script takes their number to be 0.
    pub allowance: Option<RedisKey>,
    pub params: Params,
}

/// All that the script needs to know about an entry, besides its keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Params {
    pub limit: u64,
    /// 0 for a gate. It is negative only in an `Add`.
    pub cost: i64,
    pub ttl_secs: u64,
    pub role: Role,
    pub is_soft: bool,
    pub link: Link,
    /// Set in a correction, which has no use for the role.
    pub change: Option<Change>,
    /// How many of the other periods count.
    pub counted_periods: usize,
    pub newcomers: Option<u64>,
    pub allowance_ttl_secs: u64,
}

/// What an entry of a correction does. Each stands for the `Op` of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Add,
    Take,
    Clear,
    RaiseTo,
}

/// What the script found for one entry, and did.
#[derive(Debug, Clone, Default)]
pub(crate) struct EntryReply {
    pub count: u64,
    pub others: Vec<u64>,
    pub is_new: bool,
    /// How many newcomers the rule had admitted.
    pub admitted: u64,
    /// Whether the entry's own counter was there. Known only for an entry that the script reads
    /// first, as it does under `newcomers`.
    pub existed: bool,
    /// The entry fits and its job was allowed, so its cost was spent.
    pub accepted: bool,
    /// What that added to the entry's own counter.
    pub spent: u64,
}

#[derive(Debug, Clone)]
pub(crate) enum Failure {
    /// The job no longer fits: it waited until its window had ended, this node's estimate of the
    /// time was wrong, Redis turned out to have shards, or a counter that seemed full has room.
    /// Nothing was done, so it can be made afresh.
    Outdated,
    Store(StoreError),
}

impl Failure {
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Store(StoreError::Unavailable(cause.to_string()))
    }
}

/// What became of one job.
#[derive(Debug)]
pub(crate) enum Outcome {
    Done(JobResult),
    /// Nothing was done, and the job is handed back.
    Redirected(Box<Job>, Redirect),
}

#[derive(Debug)]
pub(crate) enum Redirect {
    /// The hash slot belongs to this host.
    Moved(Host),
    /// The hash slot is on its way to this host, which has the job's keys.
    Ask(Host),
    /// The job's keys are not all on this server. Either their hash slot is moving, or they were
    /// undeclared, and declaring them will show where they are.
    TryAgain,
}

pub(crate) type JobResult = Result<PerEntry<EntryReply>, Failure>;

/// Only a bound on the loop: waiting outdates a job at most twice a second.
const MAX_ATTEMPTS: u8 = 100;

/// Counts the tries of one job. After [`Failure::Outdated`] nothing was done, so the job can be
/// sent again. After any other failure it may have run, and a repeat could spend twice.
#[derive(Default)]
pub(crate) struct Attempts(u8);

impl Attempts {
    pub fn allow_another(&mut self, failure: Failure) -> Result<(), StoreError> {
        self.0 += 1;
        match failure {
            Failure::Outdated if self.0 < MAX_ATTEMPTS => Ok(()),
            Failure::Outdated => Err(StoreError::Unavailable(format!(
                "a check reached Redis too late {MAX_ATTEMPTS} times in a row"
            ))),
            Failure::Store(error) => Err(error),
        }
    }
}

/// The entries that take back what a check spent.
#[derive(Debug, Default)]
pub(crate) struct Reversal {
    /// Counters that were there before. They must stay, or their keys would be new again.
    pub to_lower: Vec<Entry>,
    /// Counters that are deleted if this empties them.
    pub to_undo: Vec<Entry>,
}

impl Reversal {
    /// Takes back what `found` says that `entry` spent.
    pub fn add(&mut self, entry: &Entry, found: &EntryReply) {
        if found.spent > 0 {
            let list = if found.existed { &mut self.to_lower } else { &mut self.to_undo };
            list.push(entry.reversed(found.spent));
        }
    }

    /// Takes back all that one run of `job` spent, with the newcomers that it admitted.
    pub fn add_job(&mut self, job: &Job, replies: &[EntryReply]) {
        for (entry, found) in job.entries.iter().zip(replies) {
            self.add(entry, found);
            if found.accepted && found.is_new && !entry.is_gate() {
                self.to_undo.extend(entry.allowance_charge().map(|charge| charge.reversed(1)));
            }
        }
    }
}

impl Job {
    /// The time closest to `now` at which the job is right.
    pub fn time_near(&self, now: Timestamp) -> Timestamp {
        now.clamp(self.made_at, self.made_at + self.good_for)
    }

    /// Whether the script might turn the job back. Half of the tolerance is left for the way there.
    pub fn is_outdated(&self, now: Timestamp) -> bool {
        now.as_millis().abs_diff(self.time_near(now).as_millis()) >= 1000 * TOLERANCE_SECS / 2
    }

    /// Roughly how long Redis takes over the job, in units of one key. An entry costs three more.
    pub fn work(&self) -> usize {
        self.keys().count() + 3 * self.entries.len()
    }

    /// Works out what each accepted entry spent, from the counts that the script found.
    pub fn note_spent(&self, replies: &mut [EntryReply]) {
        let mut last_drawn = 0;
        for (index, Entry { params, .. }) in self.entries.iter().enumerate() {
            let room = |it: usize| self.entries[it].params.limit.saturating_sub(replies[it].count);
            let is_reserve = |it: &usize| self.entries[*it].params.link == Link::Reserve;
            let mut spent = last_drawn;
            if !is_reserve(&index) {
                let reserves = (index + 1..self.entries.len()).take_while(is_reserve);
                last_drawn = drawn(params.cost.unsigned_abs(), room(index), reserves.map(room));
                spent = params.cost.unsigned_abs() - last_drawn;
            }
            replies[index].spent = if replies[index].accepted { spent } else { 0 };
        }
    }

    /// With shards, all the keys of a job have this digest.
    pub fn digest(&self) -> Digest {
        self.keys().next().map_or(Digest::SHARED, |key| key.digest)
    }

    pub fn keys(&self) -> impl Iterator<Item = &RedisKey> {
        self.marker
            .iter()
            .map(|marker| &marker.key)
            .chain(self.entries.iter().flat_map(Entry::keys))
    }

    /// Whether the jobs differ in nothing but the names of their keys.
    pub fn has_same_params(&self, other: &Self) -> bool {
        let shape = |entry: &Entry| (entry.params, entry.others.len(), entry.allowance.is_some());
        self.operation == other.operation
            && self.marker.map(|it| it.ttl_secs) == other.marker.map(|it| it.ttl_secs)
            && self.entries.iter().map(shape).eq(other.entries.iter().map(shape))
    }
}

impl Marker {
    /// A random marker, for a job that is good for `good_for`.
    pub fn random(digest: Digest, good_for: Duration) -> Self {
        Self { key: RedisKey::unique(digest), ttl_secs: ttl_secs(good_for) }
    }
}

impl Params {
    pub fn for_change(change: Change, units: i64, ttl_secs: u64) -> Self {
        Self {
            limit: 0,
            cost: units.clamp(-signed(u64::MAX), signed(u64::MAX)),
            change: Some(change),
            ttl_secs,
            role: Role::Required,
            is_soft: false,
            link: Link::Alone,
            counted_periods: 0,
            newcomers: None,
            allowance_ttl_secs: 0,
        }
    }
}

impl Entry {
    /// An entry for one key alone, with no other periods and no allowance for newcomers.
    pub fn plain(key: RedisKey, params: Params) -> Self {
        Self {
            key,
            others: Vec::new(),
            allowance: None,
            params: Params { counted_periods: 0, newcomers: None, ..params },
        }
    }

    /// The charge of 1 to the rule's allowance for newcomers, as an entry of its own.
    pub fn allowance_charge(&self) -> Option<Self> {
        let params = Params {
            limit: self.params.newcomers?,
            cost: 1,
            ttl_secs: self.params.allowance_ttl_secs,
            role: Role::Required,
            is_soft: false,
            ..self.params
        };
        Some(Self::plain(self.allowance?, params))
    }

    /// The entry that takes `units` back out of this one's counter.
    pub fn reversed(&self, units: u64) -> Self {
        Self::plain(self.key, Params::for_change(Change::Take, signed(units), 0))
    }

    pub fn is_gate(&self) -> bool {
        self.params.cost == 0
    }

    pub fn keys(&self) -> impl Iterator<Item = &RedisKey> {
        std::iter::once(&self.key).chain(&self.others).chain(&self.allowance)
    }
}
