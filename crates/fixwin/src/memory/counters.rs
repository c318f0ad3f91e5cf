use std::fmt;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;
use parking_lot::{Mutex, MutexGuard};

use super::counts::Fingerprint;
use super::janitor::Sweep;
use super::shard::Shard;
use super::table::{Census, Count, Table};
use crate::rule::RuleId;
use crate::steady_clock::SteadyClock;
use crate::usage::Reading;
use crate::{Charge, Refund, Rule, Timestamp, Usage};

pub(super) const SHARDS: usize = 64;

/// All the counters of one rule.
pub(crate) struct Counters {
    rule: Rule,
    clock: SteadyClock,
    seed: u64,
    secret: SharedSeed,
    censuses: Mutex<Vec<(Timestamp, Weak<AtomicUsize>)>>,
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
}

impl Counters {
    pub fn new(rule: &Rule, not_before: Timestamp) -> Self {
        // The standard library keys this hasher from the operating system's random source.
        let random = RandomState::new();
        Self {
            rule: rule.clone(),
            clock: SteadyClock::starting_at(not_before),
            seed: random.hash_one(0),
            secret: SharedSeed::from_u64(random.hash_one(1)),
            censuses: Mutex::default(),
            shards: std::array::from_fn(|_| CachePadded::default()),
        }
    }

    pub(super) fn rule_id(&self) -> RuleId {
        self.rule.id
    }

    #[inline]
    pub(super) fn fingerprint(&self, charge: &Charge<'_>) -> Fingerprint {
        let Some(key) = &charge.key else { return Fingerprint::MAX };
        let mut hasher = FoldHasher::with_seed(self.seed, &self.secret);
        hasher.write(key.as_bytes());
        Fingerprint::new(hasher.finish()).unwrap_or(Fingerprint::MIN)
    }

    #[inline]
    pub(super) fn lock(&self, key: Fingerprint) -> MutexGuard<'_, Shard> {
        self.shards[shard_of(key)].lock()
    }

    /// The whole check of a lone charge whose key already has a counter in this window, which is
    /// most checks. Otherwise `None`, with nothing spent.
    #[inline]
    pub fn check_known_key(&self, charge: &Charge<'_>, now: Timestamp) -> Option<Usage> {
        let key = self.fingerprint(charge);
        let mut shard = self.lock(key);
        let moment = self.clock.observe(now, self.rule.limit().window());
        let table = shard.tables.last_mut().filter(|table| table.period.contains(moment.at))?;
        let reset = moment.reset(table.period.end);
        let count = table.counts.get_mut(key)?;
        let reading = Reading { used: *count, counted_at: moment.at, reset, overflow: false };
        let mut usage = Usage::judge(charge, charge.cost, reading);
        if !usage.is_exceeded() {
            usage.spend(charge.cost, charge.cost);
            *count = usage.used();
        }
        Some(usage)
    }

    pub(super) fn read(&self, shard: &mut Shard, key: Fingerprint, now: Timestamp) -> Reading {
        let window = self.rule.limit().window();
        let moment = self.clock.observe(now, window);
        let (count, period) = match shard.table_at(moment.at) {
            Some(table) => (table.count(key), table.period),
            None => (Count::Absent, window.period_at(moment.at)),
        };
        Reading {
            used: count.units(),
            counted_at: moment.at,
            reset: moment.reset(period.end),
            overflow: matches!(count, Count::Overflow(_)),
        }
    }

    pub(super) fn add(
        &self,
        shard: &mut Shard,
        key: Fingerprint,
        charge: &Charge<'_>,
        at: Timestamp,
        retired: &mut Vec<Table>,
    ) {
        let table = match shard.table_at(at) {
            Some(table) => table,
            None => {
                shard.retire(at, retired);
                let period = self.rule.limit().window().period_at(at);
                shard.open(period, || Table::new(period, self.census(period.start)))
            }
        };
        table.add(key, charge.cost, charge.rule.max_keys);
    }

    fn census(&self, start: Timestamp) -> Census {
        let mut censuses = self.censuses.lock();
        censuses.retain(|(_, census)| census.strong_count() > 0);
        let existing = censuses.iter().find(|(other, _)| *other == start);
        existing.and_then(|(_, census)| census.upgrade()).unwrap_or_else(|| {
            let census = Census::default();
            censuses.push((start, Arc::downgrade(&census)));
            census
        })
    }

    pub fn refund(&self, refund: &Refund<'_>) {
        let key = self.fingerprint(&refund.charge);
        if let Some(table) = self.lock(key).table_at(refund.counted_at) {
            table.subtract(key, refund.charge.cost);
        }
    }

    pub fn reset(&self, counter: &Charge<'_>) {
        let key = self.fingerprint(counter);
        for table in &mut self.lock(key).tables {
            table.subtract(key, u64::MAX);
        }
    }

    pub(super) fn len(&self) -> usize {
        let held =
            |shard: &Shard| shard.tables.iter().map(|table| table.counts.len()).sum::<usize>();
        self.shards.iter().map(|shard| held(&shard.lock())).sum()
    }

    pub(super) fn is_unused(&self) -> bool {
        self.shards.iter().all(|shard| shard.lock().tables.is_empty())
    }
}

#[inline]
pub(super) fn shard_of(key: Fingerprint) -> usize {
    key.get() as usize % SHARDS
}

impl Sweep for Counters {
    fn sweep(&self) {
        for shard in &self.shards {
            let mut retired = Vec::new();
            let mut shard = shard.lock();
            if !shard.tables.is_empty() {
                let moment = self.clock.observe(Timestamp::coarse(), self.rule.limit().window());
                shard.retire(moment.at, &mut retired);
            }
        }
    }
}

/// Leaves out the hash secrets and the counts.
impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counters").field("rule", &self.rule.name()).finish_non_exhaustive()
    }
}
