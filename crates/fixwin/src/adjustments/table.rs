//! A node's copy of all adjustments, indexed for checks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};
use smallvec::SmallVec;

use super::blocks::Blocks;
use super::{AdjustError, Adjustment, Change};
use crate::policy::PlannedCharge;
use crate::policy::key::{CounterKey, KeyDigest};
use crate::store::feed::Follower;
use crate::store::rows::Row;
use crate::{Limit, Timestamp};

const MAX_ADJUSTMENTS: usize = 250_000;
/// Offences that are still remembered count too.
const MAX_BANS: usize = 250_000;
/// A check adds up all of its key's top-ups.
const MAX_FOR_ONE_KEY: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Adjustments {
    table: RwLock<Table>,
    /// So that a node with no adjustments takes no lock.
    has_any: AtomicBool,
}

type ByKey = HashMap<Option<KeyDigest>, SmallVec<[Arc<Adjustment>; 1]>>;

#[derive(Debug, Default)]
pub(crate) struct Table {
    /// By whether it is a ban, and then by id.
    all: BTreeMap<(bool, String), Arc<Adjustment>>,
    by_expiry: BTreeSet<(u64, String)>,
    by_rule: HashMap<String, ByKey>,
    pub blocks: Blocks,
    bans: usize,
}

impl Adjustments {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// `None` if there are no adjustments.
    #[inline]
    pub fn read(&self) -> Option<RwLockReadGuard<'_, Table>> {
        self.has_any().then(|| self.table.read())
    }

    pub fn write<T>(&self, now: Timestamp, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.write();
        table.drop_some_expired(now);
        let outcome = change(&mut table);
        self.has_any.store(!table.all.is_empty(), Relaxed);
        outcome
    }
}

impl Follower for Adjustments {
    fn changed(&self, rows: &[Row], now: Timestamp) {
        // Parsed before the lock is taken, because checks wait for that.
        let parse = |row: &Row| {
            let is_live = !row.is_optional() && !row.has_expired(now);
            is_live.then(|| Adjustment::from_json(&row.value))?
        };
        let parsed: Vec<_> = rows.iter().map(parse).collect();
        self.write(now, |table| {
            for (row, adjustment) in rows.iter().zip(parsed) {
                match adjustment {
                    Some(adjustment) => table.put(Arc::new(adjustment)),
                    None => table.remove(&String::from_utf8_lossy(&row.key)),
                }
            }
        });
    }
}

impl Table {
    pub fn get(&self, id: &str) -> Option<&Arc<Adjustment>> {
        [false, true].into_iter().find_map(|is_ban| self.all.get(&(is_ban, id.to_owned())))
    }

    /// The adjustments and the ban of the key of `charge`.
    pub fn of<'t>(
        &'t self,
        charge: &PlannedCharge,
        now: Timestamp,
    ) -> impl Iterator<Item = &'t Arc<Adjustment>> + use<'t> {
        // A key that a program chose has no digest, and must not be taken for the shared counter.
        let is_named = !matches!(charge.key, CounterKey::Verbatim(_));
        let by_key = self.by_rule.get(charge.rule.id()).filter(|_| is_named);
        let found = by_key.and_then(|by_key| by_key.get(&charge.key.digest()));
        found.into_iter().flatten().filter(move |adjustment| !adjustment.has_expired(now))
    }

    pub fn under(&self, rule: &str) -> impl Iterator<Item = &Arc<Adjustment>> {
        self.by_rule.get(rule).into_iter().flat_map(ByKey::values).flatten()
    }

    /// The limit of `charge`, or its key's own, with its top-ups. A charge that is refused for want of an
    /// attribute keeps its limit of 0.
    pub fn limit_of(&self, charge: &PlannedCharge, now: Timestamp) -> u64 {
        let (mut limit, mut top_ups) = (charge.limit, 0_u64);
        for adjustment in self.of(charge, now).filter(|_| charge.required_attribute().is_none()) {
            match adjustment.change {
                Change::Limit { limit: own, .. } => limit = own,
                Change::Extra { extra, .. } => top_ups = top_ups.saturating_add(extra),
                _ => {}
            }
        }
        limit.saturating_add(top_ups).min(Limit::MAX_AMOUNT)
    }

    /// When the key's last ban ends, and which offence earned it. One earned in shadow is not enforced
    /// once the rule is.
    pub fn last_ban(&self, charge: &PlannedCharge, now: Timestamp) -> Option<(Timestamp, u32)> {
        let mut adjustments = (!charge.rule.ban.is_empty()).then(|| self.of(charge, now))?;
        adjustments.find_map(|adjustment| match adjustment.change {
            Change::Ban { until, offences, shadow, .. } if shadow == charge.rule().is_shadow() => {
                Some((Timestamp::from_millis(until), offences))
            }
            _ => None,
        })
    }

    /// The bans or else the other adjustments, in the order of their ids.
    pub fn after<'t>(
        &'t self,
        bans: bool,
        id: &str,
    ) -> impl Iterator<Item = &'t Arc<Adjustment>> + use<'t> {
        let later = self.all.range((Bound::Excluded((bans, id.to_owned())), Bound::Unbounded));
        later.map(|(_, adjustment)| adjustment).take_while(move |it| it.is_ban() == bans)
    }

    pub fn require_room_for(&self, new: &Adjustment) -> Result<(), AdjustError> {
        if self.get(&new.id).is_some() {
            return Ok(());
        }
        let of_key = new.counter().and_then(|it| self.by_rule.get(&it.rule)?.get(&it.key));
        let cause = match &new.change {
            Change::Ended => return Ok(()),
            Change::Ban { .. } if self.bans < MAX_BANS => return Ok(()),
            Change::Ban { .. } => format!("there are {MAX_BANS} bans already"),
            _ if self.all.len() - self.bans >= MAX_ADJUSTMENTS => {
                format!("there are {MAX_ADJUSTMENTS} adjustments already")
            }
            Change::Block { block } => return self.blocks.require_room_for(block),
            _ if of_key.is_some_and(|known| known.len() >= MAX_FOR_ONE_KEY) => {
                format!("this key has {MAX_FOR_ONE_KEY} adjustments already")
            }
            _ => return Ok(()),
        };
        Err(AdjustError::Full(cause))
    }

    /// Replaces whatever had the same id.
    pub fn put(&mut self, adjustment: Arc<Adjustment>) {
        self.remove(&adjustment.id);
        if matches!(adjustment.change, Change::Ended) {
            return;
        }
        if let Some(counter) = adjustment.counter() {
            let by_key = self.by_rule.entry(counter.rule.clone()).or_default();
            by_key.entry(counter.key).or_default().push(adjustment.clone());
        }
        self.blocks.insert(&adjustment);
        self.by_expiry.extend(adjustment.expires.map(|at| (at, adjustment.id.clone())));
        self.bans += usize::from(adjustment.is_ban());
        self.all.insert((adjustment.is_ban(), adjustment.id.clone()), adjustment);
    }

    fn remove(&mut self, id: &str) {
        let Some(old) = self.get(id).cloned() else { return };
        self.all.remove(&(old.is_ban(), old.id.clone()));
        self.bans -= usize::from(old.is_ban());

        self.blocks.remove(&old);
        if let Some(expires) = old.expires {
            self.by_expiry.remove(&(expires, old.id.clone()));
        }
        if let Some(counter) = old.counter()
            && let Some(by_key) = self.by_rule.get_mut(&counter.rule)
            && let Some(of_key) = by_key.get_mut(&counter.key)
        {
            of_key.retain(|other| other.id != id);
            if of_key.is_empty() {
                by_key.remove(&counter.key);
            }
        }
    }

    /// Only some, because checks wait for the lock. Each write adds far fewer than this.
    fn drop_some_expired(&mut self, now: Timestamp) {
        const AT_A_TIME: usize = 1000;
        let expired = self.by_expiry.iter().take_while(|(at, _)| *at <= now.as_millis());
        let ids: Vec<_> = expired.take(AT_A_TIME).map(|(_, id)| id.clone()).collect();
        ids.iter().for_each(|id| self.remove(id));
    }
}
