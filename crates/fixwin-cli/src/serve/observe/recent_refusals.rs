//! When each key was last refused, and why.

use fixwin::policy::KeyDigest;
use fixwin::policy::PlannedCharge;
use fixwin::{Rule, Timestamp, Usage};
use foldhash::HashMap;
use serde::Serialize;
use smallvec::SmallVec;
use utoipa::ToSchema;

const KEYS_PER_GENERATION: usize = 5000;
const RUNS_PER_KEY: usize = 10;
const RUN_SECONDS: u64 = 60;

/// A rule's id, and a key unless the counter is shared.
type CounterId = (u64, Option<KeyDigest>);

/// The refusals of the keys that were refused last, in bounded memory. When the newer generation is
/// full, the older is dropped. A flood from one key takes only that key's room.
#[derive(Default)]
pub struct RecentRefusals {
    newer: HashMap<CounterId, History>,
    older: HashMap<CounterId, History>,
}

struct History {
    label: String,
    /// Newest first. In a flood of keys, each has only one.
    runs: SmallVec<[Refusals; 1]>,
}

/// Refusals of one key within a minute, for one reason and at one limit.
#[derive(Clone, Serialize, ToSchema)]
pub struct Refusals {
    /// Epoch seconds.
    first: u64,
    /// Epoch seconds.
    last: u64,
    count: u64,
    /// As a check's `reason`.
    reason: &'static str,
    /// Whether the rule only reported them.
    shadow: bool,
    /// What the counter held at the last of them.
    used: u64,
    limit: u64,
}

impl RecentRefusals {
    pub fn add(&mut self, charge: &PlannedCharge, usage: &Usage, at: Timestamp) {
        let id = (charge.rule().id(), charge.key.digest());
        if self.newer.len() == KEYS_PER_GENERATION && !self.newer.contains_key(&id) {
            // The table is reused, or a flood of keys would grow it again in each generation.
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let history = self.newer.entry(id).or_insert_with(|| {
            let new = || History { label: charge.key_label(), runs: SmallVec::new() };
            self.older.remove(&id).unwrap_or_else(new)
        });
        let second = at.as_millis() / 1000;
        history.add(Refusals {
            first: second,
            last: second,
            count: 1,
            reason: usage.reason().as_str(),
            shadow: usage.is_shadow(),
            used: usage.used(),
            limit: usage.limit(),
        });
    }

    /// Newest first.
    pub fn of(&self, rule: &Rule, key: Option<KeyDigest>) -> Vec<Refusals> {
        self.history(rule, key).iter().flat_map(|history| &history.runs).cloned().collect()
    }

    /// Each key, after its rule's id and before its label.
    pub fn keys(&self) -> impl Iterator<Item = (u64, KeyDigest, &str)> {
        let all = self.newer.iter().chain(&self.older);
        all.filter_map(|(&(rule, key), history)| Some((rule, key?, history.label.as_str())))
    }

    fn history(&self, rule: &Rule, key: Option<KeyDigest>) -> Option<&History> {
        let id = (rule.id(), key);
        self.newer.get(&id).or_else(|| self.older.get(&id))
    }
}

impl History {
    fn add(&mut self, new: Refusals) {
        match self.runs.first_mut() {
            Some(run) if run.goes_on_with(&new) => {
                *run = Refusals { first: run.first, count: run.count + 1, ..new };
            }
            _ => {
                self.runs.truncate(RUNS_PER_KEY - 1);
                self.runs.insert(0, new);
            }
        }
    }
}

impl Refusals {
    fn goes_on_with(&self, next: &Self) -> bool {
        next.first < self.first + RUN_SECONDS
            && next.reason == self.reason
            && next.limit == self.limit
            && next.shadow == self.shadow
    }
}

#[cfg(test)]
mod tests {
    use fixwin::{MemoryStore, Policy};

    use super::*;

    #[test]
    fn a_flood_takes_bounded_room_and_spares_a_key_that_is_still_refused() {
        let policy: Policy = "rules: [{ name: r, limit: 0, window: 1h, per: u }]".parse().unwrap();
        let charge = |user: &str| policy.plan(&[("u", user)]).unwrap().charges()[0].clone();
        let ann = charge("ann");
        let usage = MemoryStore::new().check(&[ann.store_charge()]).usages()[0];
        let mut recent = RecentRefusals::default();
        for second in 0..18_000 {
            recent.add(&ann, &usage, Timestamp::from_secs(second));
            recent.add(&charge(&second.to_string()), &usage, Timestamp::from_secs(second));
        }
        assert!(recent.keys().count() <= 2 * KEYS_PER_GENERATION);
        let runs = recent.of(ann.rule(), ann.key.digest());
        assert_eq!(runs.len(), RUNS_PER_KEY);
        assert_eq!((runs[0].first, runs[0].last, runs[0].count), (17_940, 17_999, 60));
    }
}
