//! A node's copy of all adjustments, indexed for checks.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};
use smallvec::SmallVec;

use super::blocks::Blocks;
use super::{AdjustError, Adjustment, Change, Terms};
use crate::Timestamp;
use crate::policy::key::{CounterKey, KeyDigest};
use crate::policy::{PlannedCharge, Role};
use crate::store::feed::Follower;
use crate::store::rows::Row;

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
    by_id: BTreeMap<String, Arc<Adjustment>>,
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
        self.has_any.store(!table.by_id.is_empty(), Relaxed);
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
        self.by_id.get(id)
    }

    /// The adjustments and the ban of the key of `charge`. Some may have expired.
    pub fn of(&self, charge: &PlannedCharge) -> &[Arc<Adjustment>] {
        // A key that a program chose has no digest, and must not be taken for the shared counter.
        let is_named = !matches!(charge.key, CounterKey::Verbatim(_));
        let by_key = self.by_rule.get(charge.rule.id()).filter(|_| is_named);
        by_key.and_then(|by_key| by_key.get(&charge.key.digest())).map_or(&[], |found| found)
    }

    pub fn under(&self, rule: &str) -> impl Iterator<Item = &Arc<Adjustment>> {
        self.by_rule.get(rule).into_iter().flat_map(ByKey::values).flatten()
    }

    /// A charge that is refused for want of an attribute keeps its limit of 0. Only a rule that can
    /// refuse a request draws on credit.
    pub fn terms(&self, charge: &PlannedCharge, now: Timestamp) -> Terms {
        let adjustments = if charge.required_attribute().is_none() { self.of(charge) } else { &[] };
        let terms = Terms::of(adjustments, charge.limit, now);
        let can_draw =
            |_: &u64| charge.role == Role::Required && charge.rule.require_plain_windows().is_ok();
        Terms { granted: terms.granted.filter(can_draw), ..terms }
    }

    /// When the key's last ban ends, and which offence earned it. One earned in shadow is not enforced
    /// once the rule is.
    pub fn last_ban(&self, charge: &PlannedCharge, now: Timestamp) -> Option<(Timestamp, u32)> {
        let adjustments = (!charge.rule.ban.is_empty()).then(|| self.of(charge))?.iter();
        adjustments.filter(|it| !it.has_expired(now)).find_map(|adjustment| {
            match adjustment.change {
                Change::Ban { until, offences, shadow, .. }
                    if shadow == charge.rule().is_shadow() =>
                {
                    Some((Timestamp::from_millis(until), offences))
                }
                _ => None,
            }
        })
    }

    /// The bans, or else the other adjustments.
    pub fn all(&self, bans: bool) -> impl Iterator<Item = &Arc<Adjustment>> {
        self.by_id.values().filter(move |it| it.is_ban() == bans)
    }

    /// For how many more adjustments that are no bans.
    pub fn room(&self) -> usize {
        MAX_ADJUSTMENTS.saturating_sub(self.by_id.len() - self.bans)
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
            _ if self.room() == 0 => format!("there are {MAX_ADJUSTMENTS} adjustments already"),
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
        self.by_id.insert(adjustment.id.clone(), adjustment);
    }

    fn remove(&mut self, id: &str) {
        let Some(old) = self.by_id.remove(id) else { return };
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
