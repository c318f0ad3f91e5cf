//! Kept windows: listing their keys, and exporting what each used.
//!
//! Nothing is counted twice. `keep` makes a rule's own counts live longer, and each window gets a table
//! of its keys, because a count does not say whose it is. An export walks that table and reads the
//! counts. docs/usage.md describes the stored form.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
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
use crate::store::rows::{Cursor, Row, Table};
use crate::{Backend, Charge, Decision, Limit, Rule, StoreError, Timestamp};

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

fn table_of(rule: &Rule, start: Timestamp) -> Table {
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

/// The usage of one window of one rule. It is no snapshot: each count is read when its page is.
#[derive(Debug)]
pub struct Export {
    store: Backend,
    rule: Rule,
    window: Range<Timestamp>,
    kept_until: Timestamp,
    stage: Stage,
    /// The units so far of keys whose attributes are not known.
    unnamed: u64,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Keys(Cursor),
    Keyless,
    Done,
}

/// What one key used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyUsage {
    /// Empty in one last row, for the units that belong to no known key.
    pub attributes: BTreeMap<String, String>,
    /// With the units that a reset forgave.
    pub used: u64,
}

/// Why an export cannot begin, or cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExportError {
    /// The rule has no `keep`.
    #[error("it has no `keep`, so its usage is not kept")]
    NotKept,
    /// The window is in the future.
    #[error("it has not begun")]
    NotBegun,
    /// The window is no longer kept.
    #[error("it ended longer ago than the rule's `keep`")]
    Expired,
    /// The store is down, or its user lacks a permission.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Export {
    pub(super) async fn begin(
        store: &Backend,
        rule: &Rule,
        at: Timestamp,
    ) -> Result<Self, ExportError> {
        let keep = rule.keep.ok_or(ExportError::NotKept)?;
        let window = rule.limit().window().bounds(at);
        if window.start > store.now() {
            return Err(ExportError::NotBegun);
        }
        let (store, rule, kept_until) = (store.clone(), rule.clone(), window.end + keep);
        let export = Self { store, rule, window, kept_until, stage: Stage::Keys(0), unnamed: 0 };
        export.require_kept()?;
        // What this node counted in an outage belongs in the export.
        if let Some(resilient) = export.store.resilient() {
            resilient.store.outage().map_or(Ok(()), Err)?;
            resilient.deliver_all().await?;
        }
        Ok(export)
    }

    /// When the window starts and ends.
    pub fn window(&self) -> Range<Timestamp> {
        self.window.clone()
    }

    /// Some more of the keys that used anything, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<KeyUsage>>, ExportError> {
        loop {
            // A store in memory never waits, and checks need their turn.
            tokio::task::yield_now().await;
            let rows = match self.stage {
                Stage::Keys(from) => self.keys(from).await?,
                Stage::Keyless => self.keyless().await?,
                Stage::Done => return Ok(None),
            };
            // Counters that expired meanwhile would have been read as 0.
            self.require_kept()?;
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
    }

    async fn keys(&mut self, from: Cursor) -> Result<Vec<KeyUsage>, StoreError> {
        let page = self.store.store().scan(table_of(&self.rule, self.window.start), from).await?;
        let count = |row: &Row| Count::at(&self.rule.key(&row.key[..]), self.window.start);
        let totals =
            self.store.store().totals(&Vec::from_iter(page.rows.iter().map(count))).await?;
        let mut rows = Vec::with_capacity(totals.len());
        for (row, used) in page.rows.into_iter().zip(totals).filter(|(_, used)| *used > 0) {
            match self.attributes(row).await? {
                Some(attributes) => rows.push(KeyUsage { attributes, used }),
                None => self.unnamed = self.unnamed.saturating_add(used),
            }
        }
        self.stage = if page.has_more { Stage::Keys(page.next) } else { Stage::Keyless };
        Ok(rows)
    }

    async fn keyless(&mut self) -> Result<Vec<KeyUsage>, StoreError> {
        let shared = [Count::at(&self.rule.shared(), self.window.start)];
        let totals = self.store.store().totals(&shared).await?;
        let used = totals.into_iter().fold(self.unnamed, u64::saturating_add);
        self.stage = Stage::Done;
        Ok(Vec::from_iter((used > 0).then(|| KeyUsage { attributes: BTreeMap::new(), used })))
    }

    /// The attributes in `row`, or in the row that it refers to.
    async fn attributes(&self, row: Row) -> Result<Option<BTreeMap<String, String>>, StoreError> {
        let entry = match row.value.parse().map(Timestamp::from_millis) {
            Ok(start) => self.store.store().get(table_of(&self.rule, start), &row.key).await?,
            Err(_) => Some(row.value),
        };
        let attributes = entry.and_then(|entry| serde_json::from_str(&entry).ok());
        Ok(attributes.filter(|it: &BTreeMap<_, _>| !it.is_empty()))
    }

    fn require_kept(&self) -> Result<(), ExportError> {
        if self.store.now() < self.kept_until { Ok(()) } else { Err(ExportError::Expired) }
    }
}
