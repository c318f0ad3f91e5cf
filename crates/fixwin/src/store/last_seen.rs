//! What a store last told this node. The node goes on from there in an outage, and puts it back if
//! the store loses it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::change::{Count, CountId, Digest, Op};
use super::rows::{Row, Rows, Table};
use crate::rule::RuleId;
use crate::{Rule, Timestamp};

const SHARDS: usize = 32;

#[derive(Default)]
pub(crate) struct LastSeen {
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
    rows: Mutex<Rows>,
    has_news: AtomicBool,
}

#[derive(Default)]
struct Shard {
    periods: HashMap<(RuleId, Timestamp), SeenPeriod>,
    /// Counts that were found lower than they were left. Another node has lowered them, or the store
    /// has just lost them, so the higher figures are kept until that is known.
    fallen: HashMap<CountId, Seen>,
}

struct SeenPeriod {
    /// Any of the period's counts, for its times.
    sample: Count,
    max_keys: usize,
    counts: HashMap<Digest, Seen>,
}

#[derive(Clone, Copy)]
struct Seen {
    units: u64,
    at: Timestamp,
}

impl LastSeen {
    /// Notes that this node took the count `id` from `before` to `after`, in a call that it made at
    /// `asked_at` and whose reply it has `at`.
    pub fn record(
        &self,
        id: CountId,
        (before, after): (u64, u64),
        (asked_at, at): (Timestamp, Timestamp),
        count: impl FnOnce() -> Count,
    ) {
        self.note_news();
        let Shard { periods, fallen } = &mut *self.shard(id.key).lock();
        let period = (id.rule, id.start);
        if let Some(seen) = periods.get_mut(&period).and_then(|it| it.counts.get_mut(&id.key)) {
            // Calls that overlap may be recorded in any order.
            let is_overtaken = before <= after && after < seen.units && asked_at < seen.at;
            if is_overtaken {
                return;
            }
            if before < seen.units {
                let highest = fallen.get(&id).map_or(0, |it| it.units).max(seen.units);
                fallen.insert(id, Seen { units: highest, at });
            }
            *seen = Seen { units: after, at };
        } else if after > 0 || id.is_endless() {
            let period = periods.entry(period).or_insert_with(|| SeenPeriod::new(count()));
            if period.counts.len() < period.max_keys.div_ceil(SHARDS) {
                period.counts.insert(id.key, Seen { units: after, at });
            }
        }
    }

    /// Notes what `op` left in `count` and in its aside.
    pub fn record_change(&self, op: &Op, count: &Count, left: [u64; 2], at: Timestamp) {
        // The most that the count and its aside can have held before.
        let before = match *op {
            Op::Add { units, .. } => {
                [left[0].saturating_add_signed(-units), left[1] + units.min(0).unsigned_abs()]
            }
            Op::Take { units, .. } => [left[0].saturating_add(units), 0],
            Op::Clear { .. } => [left[1]; 2],
            Op::Draw { .. } | Op::RaiseTo { .. } | Op::Put { .. } => left,
        };
        self.record(count.id, (before[0], left[0]), (at, at), || count.clone());
        if !matches!(op, Op::Take { .. }) {
            let id = count.id.aside();
            self.record(id, (before[1], left[1]), (at, at), || Count { id, ..count.clone() });
        }
    }

    pub fn units(&self, id: CountId) -> Option<u64> {
        let shard = self.shard(id.key).lock();
        let seen = shard.periods.get(&(id.rule, id.start)).and_then(|it| it.counts.get(&id.key));
        seen.map(|seen| seen.units)
    }

    pub fn live_keys(&self, rule: &Rule, now: Timestamp) -> usize {
        let in_shard = |shard: &Shard| -> usize {
            let periods = shard.periods.values().map(|period| (&period.sample, &period.counts));
            let live = periods.filter(|(it, _)| it.id.rule == rule.id && now < it.needed_until);
            live.map(|(_, counts)| counts.len()).sum()
        };
        self.shards.iter().map(|shard| in_shard(&shard.lock())).sum()
    }

    /// A row for which no room can be made is stored as usual, but cannot be put back.
    pub fn record_row(&self, row: &Row, now: Timestamp) {
        self.note_news();
        let mut rows = self.rows.lock();
        if rows.has_room_for(row, now) || rows.drop_stalest_window() {
            rows.put(row, now);
        }
    }

    pub fn row(&self, table: Table, key: &[u8], now: Timestamp) -> Option<Row> {
        self.rows.lock().get(table, key, now)
    }

    pub fn rows_since(&self, since: Timestamp) -> Vec<Row> {
        self.rows.lock().written_since(since).collect()
    }

    /// What puts back the counts that were seen from `since` on, a shard at a time.
    pub fn restorations(&self, since: Timestamp) -> impl Iterator<Item = Vec<Op>> {
        self.shards.iter().map(move |shard| {
            let Shard { periods, fallen } = &*shard.lock();
            let mut ops = Vec::new();
            for SeenPeriod { sample, counts, .. } in periods.values() {
                for (&key, seen) in counts.iter().filter(|(_, seen)| seen.at >= since) {
                    let id = CountId { key, ..sample.id };
                    let units = fallen.get(&id).map_or(0, |it| it.units).max(seen.units);
                    if units > 0 {
                        ops.push(Op::RaiseTo { count: Count { id, ..sample.clone() }, units });
                    }
                }
            }
            ops
        })
    }

    /// Whether anything was recorded since this was last asked.
    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Relaxed)
    }

    /// The store was whole at `at`, so what fell before then was lowered on purpose.
    pub fn trust_until(&self, at: Timestamp) {
        self.shards.iter().for_each(|shard| shard.lock().fallen.retain(|_, seen| seen.at > at));
    }

    pub fn sweep(&self, now: Timestamp) {
        for shard in &self.shards {
            shard.lock().periods.retain(|_, period| now < period.forgotten_at());
        }
        self.rows.lock().sweep(now);
    }

    /// Reads first, so that checks on many cores do not fight over the flag.
    fn note_news(&self) {
        if !self.has_news.load(Relaxed) {
            self.has_news.store(true, Relaxed);
        }
    }

    fn shard(&self, key: Digest) -> &Mutex<Shard> {
        &self.shards[usize::from(key.0[0]) % SHARDS]
    }
}

impl SeenPeriod {
    fn new(mut sample: Count) -> Self {
        let counter = sample.counter.take();
        let max_keys = counter.map_or(Rule::DEFAULT_MAX_KEYS, |it| it.charge().rule.max_keys);
        Self { sample, max_keys, counts: HashMap::default() }
    }

    /// Of the windows that a rule keeps, a node remembers only the last.
    fn forgotten_at(&self) -> Timestamp {
        let Count { id, needed_until, expires, .. } = self.sample;
        expires.min(needed_until + needed_until.since(id.start))
    }
}

impl fmt::Debug for LastSeen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastSeen").finish_non_exhaustive()
    }
}
