//! The locks of a store, and which of them guards a key.

use std::fmt;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::quality::FoldHasher;
use foldhash::{HashMap, SharedSeed};
use parking_lot::Mutex;
use siphasher::sip::SipHasher24;
use smallvec::SmallVec;

use super::counters::{Counters, RuleState};
use super::counts::Fingerprint;
use super::newcomers::Newcomers;
use super::sweeper::Sweep;
use crate::rule::RuleId;
use crate::steady_clock::RawTime;
use crate::{Charge, Rule, Timestamp};

/// One for each bit of a `u64`, which is how a check names the shards that it needs.
pub(super) const SHARDS: usize = u64::BITS as usize;

/// The key of the hash that makes fingerprints which outlast the process.
pub(crate) type Secret = [u8; 16];

/// To avoid deadlock, shards are locked in ascending order, then the newcomers, then the registry.
pub(super) struct Shards {
    seed: u64,
    shared_seed: SharedSeed,
    /// If there is one, it makes the fingerprints, and the seeds are not used.
    pub secret: Option<Secret>,

    registry: CachePadded<Mutex<Registry>>,
    pub newcomers: CachePadded<Mutex<Newcomers>>,
    pub all: [CachePadded<Mutex<Shard>>; SHARDS],
}

/// What each rule has once, and not in every shard. Most checks do not need it.
#[derive(Default)]
struct Registry {
    rules: HashMap<RuleId, Arc<RuleState>>,
    /// When an unused rule was last dropped. That loses the latest time it had seen, so rules that
    /// are registered later start from this time, and a clock that steps back reopens no window.
    pruned_at: Timestamp,
}

/// Each rule's counters for the keys behind one lock, in order of rule id.
#[derive(Default)]
pub(super) struct Shard {
    counters: SmallVec<[Counters; 1]>,
    /// Their rules again. Billing days make many, and a search among these meets fewer cache lines.
    rules: Vec<RuleId>,
}

impl Shard {
    #[inline(always)]
    fn position(&self, rule: RuleId) -> Result<usize, usize> {
        match &*self.counters {
            [only] if only.rule == rule => Ok(0),
            _ => self.rules.binary_search(&rule),
        }
    }

    #[inline(always)]
    pub fn get(&self, rule: RuleId) -> Option<&Counters> {
        self.counters.get(self.position(rule).ok()?)
    }

    /// The counters of `rule`, which are made if there are none.
    #[inline(always)]
    pub fn open(&mut self, rule: &Rule, shards: &Shards) -> &mut Counters {
        let index = match self.position(rule.id) {
            Ok(index) => index,
            Err(index) => self.insert(index, rule, shards),
        };
        &mut self.counters[index]
    }

    fn sweep(&mut self, now: RawTime) {
        self.counters.retain(|counters| {
            counters.sweep(now);
            !counters.is_empty()
        });
        self.rules.clear();
        self.rules.extend(self.counters.iter().map(|counters| counters.rule));
    }

    #[cold]
    fn insert(&mut self, index: usize, rule: &Rule, shards: &Shards) -> usize {
        self.counters.insert(index, Counters::new(shards.register(rule)));
        self.rules.insert(index, rule.id);
        index
    }
}

impl Shards {
    pub fn new() -> Self {
        // The standard library keys this hasher from the operating system's random source.
        let random = RandomState::new();
        Self {
            seed: random.hash_one(0),
            shared_seed: SharedSeed::from_u64(random.hash_one(1)),
            secret: None,

            registry: CachePadded::default(),
            newcomers: CachePadded::default(),
            all: std::array::from_fn(|_| CachePadded::default()),
        }
    }

    #[inline(always)]
    pub fn fingerprint(&self, charge: &Charge<'_>) -> Fingerprint {
        let Some(key) = charge.key else { return Fingerprint::MAX };
        let hash = match &self.secret {
            None => {
                let mut hasher = FoldHasher::with_seed(self.seed, &self.shared_seed);
                key.with_bytes(
                    #[inline(always)]
                    |key| hasher.write(key),
                );
                hasher.finish()
            }
            Some(secret) => key.with_bytes(|key| lasting_hash(secret, charge.rule.id, key)),
        };
        Fingerprint::new(hash).unwrap_or(Fingerprint::MIN)
    }

    /// Locks the shard of `key`, and lends `change` the counters that `rule` has there.
    pub fn with_counters<T>(
        &self,
        rule: &Rule,
        key: Fingerprint,
        change: impl FnOnce(&mut Counters) -> T,
    ) -> T {
        change(self.all[shard_of(key)].lock().open(rule, self))
    }

    /// Adds up a figure of the counters that `rule` has in each shard.
    pub fn sum(&self, rule: &Rule, figure: impl Fn(&Counters) -> u64) -> u64 {
        let figures = self.all.iter().filter_map(|shard| shard.lock().get(rule.id).map(&figure));
        figures.fold(0, u64::saturating_add)
    }

    /// The rule stays registered for as long as the result is held.
    pub fn register(&self, rule: &Rule) -> Arc<RuleState> {
        let registry = &mut *self.registry.lock();
        let create = || Arc::new(RuleState::new(rule, registry.pruned_at));
        registry.rules.entry(rule.id).or_insert_with(create).clone()
    }
}

/// What [`Shards::fingerprint`] gives in a store that has `secret`.
#[cfg(feature = "file")]
pub(crate) fn lasting_fingerprint(
    secret: &Secret,
    rule: RuleId,
    key: Option<&[u8]>,
) -> Fingerprint {
    let Some(key) = key else { return Fingerprint::MAX };
    Fingerprint::new(lasting_hash(secret, rule, key)).unwrap_or(Fingerprint::MIN)
}

/// This hash names counts on disk, so it must never change.
#[cold]
fn lasting_hash(secret: &Secret, rule: RuleId, key: &[u8]) -> u64 {
    let mut hasher = SipHasher24::new_with_key(secret);
    hasher.write(&rule.0.to_le_bytes());
    hasher.write(key);
    hasher.finish()
}

#[inline(always)]
pub(super) fn shard_of(key: Fingerprint) -> usize {
    key.get() as usize % SHARDS
}

impl Sweep for Shards {
    fn sweep(&self, now: RawTime) {
        for shard in &self.all {
            shard.lock().sweep(now);
        }
        let mut newcomers = self.newcomers.lock();
        let Registry { rules, pruned_at } = &mut *self.registry.lock();
        for (unused, _) in rules.extract_if(|_, state| Arc::strong_count(state) == 1) {
            newcomers.0.remove(&unused);
            *pruned_at = now.at;
        }
    }
}

/// Leaves out the hash secrets and the counts.
impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registry = self.registry.lock();
        f.debug_list().entries(registry.rules.values().map(|state| state.rule.name())).finish()
    }
}
