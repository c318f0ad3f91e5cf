use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::counts::{Counts, Fingerprint};
#[cfg(feature = "file")]
use super::record::Owner;
use super::shards::SHARDS;
use crate::Timestamp;
use crate::window::Period;

pub(super) const OVERFLOW_COUNTERS: usize = 65_536 / SHARDS;

/// One shard's counters for one window. It is dropped whole, so no key needs its own expiry.
pub(super) struct Table {
    pub period: Period,
    /// When no key needs this table any more.
    pub expires: Timestamp,
    counts: Counts,
    key_count: KeyCount,
    /// The counters that new keys share once the rule is at `max_keys`. From then on no key gets
    /// its own counter in this table, because a key that has spent here would start again from 0.
    overflow: Option<Box<[Cell<u64>; OVERFLOW_COUNTERS]>>,
}

/// What a key has spent in one period. It is a `Cell`, so that a check can read all of its counts
/// and then raise them without looking them up again.
#[derive(Clone, Copy)]
pub(super) enum Count<'a> {
    Own(&'a Cell<u64>),
    Overflow(&'a Cell<u64>),
    Absent,
}

impl Count<'_> {
    #[inline(always)]
    pub fn units(self) -> u64 {
        match self {
            Self::Own(units) | Self::Overflow(units) => units.get(),
            Self::Absent => 0,
        }
    }

    #[inline(always)]
    pub fn add(self, cost: u64) {
        if let Self::Own(units) | Self::Overflow(units) = self {
            units.set(units.get().saturating_add(cost));
        }
    }

    /// Takes up to `most` units, and returns how many it took. An overflow counter is never lowered,
    /// because it also holds what other keys spent.
    pub fn subtract(self, most: u64) -> u64 {
        let Self::Own(units) = self else { return 0 };
        let taken = most.min(units.get());
        units.set(units.get() - taken);
        taken
    }
}

/// The number of keys that one rule holds for one window, over all its shards.
pub(super) struct KeyCount(pub Arc<AtomicUsize>);

impl KeyCount {
    /// Counts one more key, unless the rule has `max_keys` already.
    pub fn try_add(&self, max_keys: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |keys| (keys < max_keys).then_some(keys + 1)).is_ok()
    }

    pub fn remove(&self, keys: usize) {
        self.0.fetch_sub(keys, Relaxed);
    }
}

impl Table {
    pub fn new(period: Period, expires: Timestamp, key_count: KeyCount) -> Self {
        Self { period, expires, counts: Counts::new(), key_count, overflow: None }
    }

    pub fn len(&self) -> usize {
        self.counts.len()
    }

    #[inline(always)]
    pub fn count(&self, key: Fingerprint) -> Count<'_> {
        match (self.counts.get(key), &self.overflow) {
            (Some(units), _) => Count::Own(units),
            (None, Some(overflow)) => Count::Overflow(&overflow[overflow_slot(key)]),
            (None, None) => Count::Absent,
        }
    }

    /// As [`count`](Self::count), but a count is made if there is none.
    #[inline]
    pub fn open(&mut self, key: Fingerprint, max_keys: usize) -> Count<'_> {
        let has_room = || self.overflow.is_none() && self.key_count.try_add(max_keys);
        match self.counts.open(key, 0, has_room) {
            Some(units) => Count::Own(units),
            None => Count::Overflow(overflow_count(&mut self.overflow, key)),
        }
    }

    pub fn overflow_sum(&self) -> u64 {
        self.overflow.iter().flat_map(|all| all.iter()).map(Cell::get).fold(0, u64::saturating_add)
    }

    /// Overwrites a count. A key that had its own keeps it, even if `max_keys` is lower by now.
    #[cfg(feature = "file")]
    pub fn restore(&mut self, owner: Owner, units: u64) {
        let count = match owner {
            Owner::Key(key) => self.counts.open(key, 0, || self.key_count.try_add(usize::MAX)),
            Owner::Overflow(_) => Some(overflow_count(&mut self.overflow, owner.any_key())),
        };
        count.inspect(|count| count.set(units));
    }
}

#[cold]
fn overflow_count(
    overflow: &mut Option<Box<[Cell<u64>; OVERFLOW_COUNTERS]>>,
    key: Fingerprint,
) -> &Cell<u64> {
    &overflow.get_or_insert_with(|| Box::new([const { Cell::new(0) }; _]))[overflow_slot(key)]
}

/// The lowest bits chose the shard, so these are the next ones.
#[inline]
pub(super) fn overflow_slot(key: Fingerprint) -> usize {
    key.get() as usize / SHARDS % OVERFLOW_COUNTERS
}
