//! Listing the keys of kept windows.
//!
//! Nothing is counted twice. `keep` makes a rule's own counts live longer, and each window gets a table
//! of its keys, because a count does not say whose it is. docs/usage.md describes the stored form.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashSet;
use foldhash::quality::RandomState;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::Engine;
use super::ticket::Line;
use crate::policy::key::{CounterKey, KeyDigest};
use crate::policy::{Plan, PlannedCharge, PolicyRule};
use crate::schedule::Schedule;
use crate::store::change::{Batch, Count, Op, SHARED_BATCH_MEMORY};
use crate::store::rows::{Row, Table};
use crate::{Charge, Decision, Limit, Rule, Timestamp};

/// A longer value is cut, because a client may choose it and the store holds it for long.
const MAX_VALUE_BYTES: usize = 512;

impl Engine {
    /// The batches that put a decided request on the bills of its rules.
    pub(super) fn keep_usage(&self, plan: &Plan, decision: &mut Decision) -> Vec<Batch> {
        let (is_allowed, mut batches) = (decision.is_allowed(), Vec::new());
        let usages = plan.charges.iter().zip(decision.usages_mut());
        for (charge, usage) in usages.filter(|(charge, _)| charge.rule().keep.is_some()) {
            let (counter, at) = (charge.store_charge(), usage.counted_at());
            // A shadow rule has let the request be served, though it did not fit.
            if is_allowed && usage.is_exceeded() && !counter.is_gate() {
                batches.extend(Batch::own([Op::correct(Count::at(&counter, at), 0, counter.cost)]));
                let units = counter.cost.min(Limit::MAX_AMOUNT + 1);
                usage.spend(units, units);
            }
            // An allowed key that has spent nothing may be settled later. A refused key may have spent
            // before the rule had `keep`.
            if is_allowed || usage.used() > 0 {
                let entry = || (!usage.is_overflow()).then(|| attributes(charge));
                batches.extend(self.list(&charge.rule, &counter, at, true, entry));
            }
        }
        batches
    }

    /// Lists a key in the window of `at`, if its check was listed in an earlier one. A ticket may know
    /// only the key's digest, so the entry is a reference: the start of that earlier window.
    pub(super) fn list_again(&self, line: &Line, at: Timestamp) -> Vec<Batch> {
        let start = line.rule.rule.limit().window().period_at(line.counted_at).start;
        self.list(&line.rule, &line.counter(), at, false, || Some(start.as_millis().to_string()))
    }

    /// Nothing, if this node has listed the key in that window already.
    fn list(
        &self,
        of: &PolicyRule,
        counter: &Charge<'_>,
        at: Timestamp,
        replaces: bool,
        entry: impl FnOnce() -> Option<String>,
    ) -> Vec<Batch> {
        let (rule, schedule) = (counter.rule, Schedule::unstaggered(counter.rule));
        // Only a policy has `keep`, and its keys are digests.
        let key = counter.key.and_then(|key| KeyDigest::try_from(key.as_bytes()).ok());
        let period = schedule.period_at(at);
        // A store that has lost data may lack more than this node could put back.
        let losses = self.store().resilient().map_or(0, |it| it.losses());
        if !self.shared.listed.insert(key, (rule.id, period.start, rule.keep, replaces, losses)) {
            return Vec::new();
        }
        // The count may be older than the rule's `keep`, and adding nothing lengthens its life.
        let lengthen = Op::Add { count: Count::of(counter, period), units: 0 };
        // A table must last as long as any window that can refer to it.
        let expires = schedule.kept_until(schedule.period_at(period.end + SHARED_BATCH_MEMORY));
        let put = key.and_then(|key| {
            let row = Row::new(table_of(rule, period.start), &key, entry()?, Some(expires));
            Some(Op::Put { row: Row { replaces, ..row } })
        });
        let mut batches = self.remember(of, schedule.kept_until(period));
        batches.extend(Batch::own(put.into_iter().chain([lengthen])));
        batches
    }
}

pub(super) fn table_of(rule: &Rule, start: Timestamp) -> Table {
    Table::Window { rule: rule.id, start }
}

/// The key as a JSON object, which is empty for a request that was counted by its address.
fn attributes(charge: &PlannedCharge) -> String {
    let mut attributes = Map::new();
    if let CounterKey::Digest(_, values) = &charge.key {
        for (part, value) in charge.rule.key_parts.iter().zip(values.iter()) {
            attributes.insert(part.name.clone(), text(value).into());
        }
    }
    Value::Object(attributes).to_string()
}

fn text(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    if text.len() <= MAX_VALUE_BYTES {
        return text.into_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)])
}

/// The listings that this node has made, so that the store hears of a key once in a window. To forget
/// one only makes the store hear of it again.
#[derive(Default)]
pub(super) struct Listed {
    hasher: RandomState,
    generation: AtomicU64,
    shards: [Mutex<HashSet<u128>>; 32],
}

impl Listed {
    /// What a table of 65,536 slots holds. All the shards then take 36 MB, for 1.8 million keys.
    const MAX_PER_SHARD: usize = 57_344;

    /// Says whether the listing is new. `occasion` is all that, if it changes, calls for another.
    fn insert(&self, key: Option<KeyDigest>, occasion: impl std::hash::Hash) -> bool {
        let occasion = self.hasher.hash_one((occasion, self.generation.load(Relaxed)));
        let mark = key.map_or(0, u128::from_ne_bytes) ^ u128::from(occasion);
        let mut shard = self.shards[mark as usize % self.shards.len()].lock();
        if shard.len() == Self::MAX_PER_SHARD {
            shard.clear();
        }
        shard.insert(mark)
    }

    /// Under another policy, counts may have been made that do not live as long as `keep` says.
    pub fn forget(&self) {
        self.generation.fetch_add(1, Relaxed);
    }
}
