//! What a node has counted while Redis was down, until Redis has it too.
//!
//! Changes wait here, summed for each counter. When Redis is back they are packed into deliveries.
//! A delivery has a marker key, which the script sets as it applies the changes. So if the reply is
//! lost, the same delivery can be sent again, and it still counts once.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::link::Link;
use super::script::counter_key::{Digest, RedisKey};
use crate::Timestamp;

/// Past this many keys, what further keys are allowed never reaches Redis. This many
/// settlements can wait, too.
const MAX_KEYS: usize = 1_000_000;
/// Keeps one call of the script short.
const MAX_CHANGES_PER_DELIVERY: usize = 128;
/// Checks queue behind a round of deliveries, so a round is short too.
const MAX_KEYS_PER_ROUND: usize = 4096;
/// A marker lasts as long as its counters, but no longer than this. A delivery that is still
/// unconfirmed by then is given up, because a repeat might count twice.
const MAX_MARKER_LIFE: Duration = Duration::from_secs(24 * 3600);

/// One key under one rule.
type Series = (Digest, u64);

/// Units to add to one counter. They are negative if more was refunded than spent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Change {
    pub key: RedisKey,
    pub units: i64,
    /// When the counter is no longer needed.
    pub expires: Timestamp,
}

/// Changes that Redis applies together, and once.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub marker: RedisKey,
    /// How long Redis remembers that it has applied this.
    pub marker_life: Duration,
    /// When to give up.
    pub expires: Timestamp,
    pub changes: Vec<Change>,
}

/// Redis gets these in the order of the fields. That way a settlement that gives units back comes
/// after the change that spent them.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Deliveries that were sent, and never confirmed.
    failed: Vec<Delivery>,
    unsent: HashMap<Series, SmallVec<[Change; 1]>>,
    /// Settlements that came while Redis was down. Each has the marker of its receipt.
    settlements: VecDeque<Delivery>,
    has_overflowed: bool,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.failed.is_empty() && self.unsent.is_empty() && self.settlements.is_empty()
    }

    pub fn add(&mut self, change: Change) {
        let series = change.key.series();
        if self.unsent.len() >= MAX_KEYS && !self.unsent.contains_key(&series) {
            if !std::mem::replace(&mut self.has_overflowed, true) {
                tracing::error!(
                    "more than {MAX_KEYS} keys were counted in this outage; the store will not hear of further ones"
                );
            }
            return;
        }
        let changes = self.unsent.entry(series).or_default();
        match changes.iter_mut().find(|known| known.key == change.key) {
            Some(known) => known.units = known.units.saturating_add(change.units),
            None => changes.push(change),
        }
    }

    pub fn forget(&mut self, series: Series) {
        self.unsent.remove(&series);
    }

    pub fn add_failed(&mut self, delivery: Delivery) {
        self.failed.push(delivery);
    }

    #[cfg(feature = "policy")]
    pub fn has_room_for_settlements(&self) -> bool {
        self.settlements.len() < MAX_KEYS
    }

    #[cfg(feature = "policy")]
    pub fn add_settlement(&mut self, delivery: Delivery) {
        self.settlements.push_back(delivery);
    }

    /// The deliveries to send ahead of a check of these keys: whatever failed before, which may hold
    /// some of their changes, and then the rest of those.
    pub fn take_for(&mut self, keys: impl Iterator<Item = Series>, link: &Link) -> Vec<Delivery> {
        let mut deliveries = self.take_failed(link);
        let changes = keys.filter_map(|series| self.unsent.remove(&series)).flatten().collect();
        deliveries.extend(pack(changes, link));
        deliveries
    }

    /// The next round of deliveries for the parts of Redis that are up.
    pub fn take_any(&mut self, link: &Link) -> Vec<Delivery> {
        if !link.is_partly_up() {
            return Vec::new();
        }
        let mut deliveries = self.take_failed(link);
        let reachable = self.unsent.extract_if(|(digest, _), _| !link.is_down_at(*digest));
        let changes = reachable.take(MAX_KEYS_PER_ROUND).flat_map(|(_, changes)| changes).collect();
        deliveries.extend(pack(changes, link));
        if deliveries.is_empty() {
            // Each is looked at once, and goes to the back if its part of Redis is still down.
            for _ in 0..self.settlements.len() {
                let has_room = deliveries.len() < MAX_KEYS_PER_ROUND;
                let Some(next) = self.settlements.pop_front_if(|_| has_room) else { break };
                if next.is_reachable(link) {
                    deliveries.push(next);
                } else {
                    self.settlements.push_back(next);
                }
            }
        }
        deliveries
    }

    pub fn drop_expired(&mut self, now: Timestamp) {
        self.unsent.retain(|_, changes| {
            changes.retain(|change| change.expires > now);
            !changes.is_empty()
        });
        self.failed.retain(|delivery| delivery.expires > now);
        self.settlements.retain(|delivery| delivery.expires > now);
        if self.is_empty() {
            // Gives back the memory that an outage took.
            *self = Self::default();
        }
    }

    fn take_failed(&mut self, link: &Link) -> Vec<Delivery> {
        self.failed.extract_if(.., |delivery| delivery.is_reachable(link)).collect()
    }
}

impl Delivery {
    pub fn is_reachable(&self, link: &Link) -> bool {
        !link.is_down_at(self.marker.digest)
    }
}

/// When the last of the counters that `changes` name is no longer needed.
pub(super) fn last_expiry(changes: &[Change]) -> Timestamp {
    changes.iter().map(|change| change.expires).max().unwrap_or_default()
}

fn pack(mut changes: Vec<Change>, link: &Link) -> Vec<Delivery> {
    let now = link.context.clock.now();
    changes.sort_unstable_by_key(|change| change.key.digest);
    let groups = changes.chunk_by(|a, b| link.can_share_job(a.key.digest, b.key.digest));
    let delivery = |changes: &[Change]| {
        let expires = last_expiry(changes).min(now + MAX_MARKER_LIFE);
        Delivery {
            marker: RedisKey::unique(changes[0].key.digest),
            marker_life: expires.since(now),
            expires,
            changes: changes.to_vec(),
        }
    };
    groups.flat_map(|group| group.chunks(MAX_CHANGES_PER_DELIVERY)).map(delivery).collect()
}
