use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::counter_key::CounterKey;
use crate::Timestamp;

/// So that a refund or reset on another node shows within a second.
const MEMORY_MILLIS: u64 = 900;
const MAX_COUNTERS: usize = 65_536;

/// The counts that recent refusals saw. Short of a refund a count only rises, so a request that
/// these counts refuse needs no round trip.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    counts: Mutex<HashMap<CounterKey, (u64, Timestamp)>>,
    refunds: AtomicU64,
}

/// Taken before a reading, to tell whether a refund has overtaken it.
#[derive(Clone, Copy)]
pub(super) struct Ticket(u64);

impl Refusals {
    pub fn recall(&self, key: &CounterKey, now: Timestamp) -> Option<u64> {
        let (count, read_at) = *self.counts.lock().get(key)?;
        (now.0.abs_diff(read_at.0) < MEMORY_MILLIS).then_some(count)
    }

    pub fn ticket(&self) -> Ticket {
        Ticket(self.refunds.load(Relaxed))
    }

    pub fn remember(
        &self,
        ticket: Ticket,
        read_at: Timestamp,
        readings: impl Iterator<Item = (CounterKey, u64)>,
    ) {
        let mut counts = self.counts.lock();
        if counts.len() >= MAX_COUNTERS {
            counts.clear();
        }
        if ticket.0 == self.refunds.load(Relaxed) {
            counts.extend(readings.map(|(key, count)| (key, (count, read_at))));
        }
    }

    pub fn forget(&self, keys: impl Iterator<Item = CounterKey>) {
        let mut counts = self.counts.lock();
        self.refunds.fetch_add(1, Relaxed);
        for key in keys {
            counts.remove(&key);
        }
    }
}
