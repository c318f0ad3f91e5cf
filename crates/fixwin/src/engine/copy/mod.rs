//! Copying what one store holds to another, as `fixwin copy` does.
//!
//! ```no_run
//! use fixwin::copy::{Location, copy};
//! use fixwin::{Policy, RedisOptions};
//!
//! # async fn example(policy: Policy) -> Result<(), Box<dyn std::error::Error>> {
//! let disk = Location::Disk("counts".into());
//! let redis = Location::Redis(RedisOptions::new("redis://127.0.0.1")?.into());
//! let copied = copy(&policy, &disk, &redis, |_progress| ()).await?;
//! assert!(copied.left_behind.is_empty());
//! # Ok(()) }
//! ```

// Stores find a count by a hash of its key, so a copy starts from the keys that are written down: in the
// tables of windows, and in adjustments. `sheets` says which counts each may have. A disk can then list
// the rest. The feed goes last, so that no grant of credit arrives before what was spent of it.

mod end;
mod sheets;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use self::end::{End, Parcel};
use self::sheets::Rules;
use super::listing::{listed_until, table_of};
use super::{Audit, Engine, board, once};
use crate::adjustments::{Adjustment, Change};
use crate::policy::{KeyDigest, PolicyRule};
use crate::rule::RuleId;
use crate::store::change::Digest;
use crate::store::memory::APPLIED;
use crate::store::rows::{PAGE_ROWS, Row, RowKey};
use crate::store::tally::{Sheet, Tally, Whose};
use crate::{Backend, Limit, Policy, RedisOptions, Rule, StoreError, Timestamp, VirtualClock};

/// About this many counts are read at a time.
const COUNTS_AT_ONCE: usize = 4096;
/// The source is read while the target is written, and is at most this far ahead.
const PARCELS_AHEAD: usize = 4;

/// Where a store is.
#[derive(Debug, Clone)]
pub enum Location {
    /// The folder of a [`FileStore`](crate::FileStore), which must not be open.
    Disk(PathBuf),
    /// A Redis.
    Redis(Box<RedisOptions>),
}

/// How far one step of a copy has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What the step copies, in words.
    pub step: &'static str,
    /// Out of `total`.
    pub done: u64,
    /// In no particular unit.
    pub total: u64,
}

/// What a copy did. The numbers leave out what the target had already.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// Counts that were made or raised: of windows, of days and of spent credit.
    pub counts: u64,
    /// Own limits, top-ups, grants of credit, billing days and blocks.
    pub adjustments: u64,
    /// Bans that are in force.
    pub bans: u64,
    /// Whether the source had anything that could be copied.
    pub found_any: bool,
    /// The counts that could not move, in the order of their rules' names.
    pub left_behind: Vec<LeftBehind>,
}

/// Counts of one rule that could not move.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftBehind {
    /// `None` for the rules that neither the policy nor the store names.
    pub rule: Option<String>,
    /// Why.
    pub obstacle: Obstacle,
    /// How many they are, and when the last of them expires. Redis cannot tell.
    pub extent: Option<(u64, Timestamp)>,
}

/// Why a count cannot move, if no listing and no adjustment names its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// The source is Redis, whose names do not say whose count they hold.
    Unlisted,
    /// It was last written in format 3 of the disk, which has no digest for Redis to know it by.
    Format3,
    /// The target is a disk that has counts already, and so makes fingerprints of its own.
    OtherFingerprints,
    /// It is an overflow counter, which keys past `max_keys` share.
    Overflow,
}

/// Why a copy did not begin, or did not end.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CopyError {
    /// The call is wrong, and nothing has changed.
    #[error("{0}")]
    Invalid(String),
    /// The source failed. The copy can be run again.
    #[error("cannot read the source: {0}")]
    Source(StoreError),
    /// The target failed. The copy can be run again.
    #[error("cannot write to the target: {0}")]
    Target(StoreError),
}

/// Copies counts, credit, usage, adjustments and bans. It changes nothing in the source, and lowers no
/// count of the target, so it can be run again. `policy` is the one that the source was used with.
///
/// It needs a Tokio runtime, whose threads it blocks while it reads or writes a disk.
///
/// # Errors
/// If the stores are the same, if either cannot be used, or if `policy` conflicts with the rules that
/// either remembers.
pub async fn copy(
    policy: &Policy,
    from: &Location,
    to: &Location,
    progress: impl FnMut(Progress),
) -> Result<Copied, CopyError> {
    let same_store = || CopyError::Invalid("the source and the target are the same store".into());
    if let (Location::Disk(from), Location::Disk(to)) = (from, to)
        && from.canonicalize().is_ok_and(|from| to.canonicalize().is_ok_and(|to| from == to))
    {
        return Err(same_store());
    }
    let mut source = End::open(from, true).await.map_err(CopyError::Source)?;
    // It is read first, so that the credit counts are no older than their grants.
    let mut feed = source.feed().await.map_err(CopyError::Source)?;
    let remembered = remembered_rules(policy, &feed, source.now(), "source")?;

    let mut target = End::open(to, false).await.map_err(CopyError::Target)?;
    if source.is_same_redis(&mut target).await.map_err(CopyError::Target)? {
        return Err(same_store());
    }
    let held = target.feed().await.map_err(CopyError::Target)?;
    remembered_rules(policy, &held, target.now(), "target")?;
    let takes = match (&source, &mut target) {
        (_, End::Redis(_)) => Takes::Digests,
        (End::Disk(source), End::Disk(target)) => {
            let is_shared = target.share_fingerprints(source).map_err(CopyError::Target)?;
            if is_shared { Takes::Fingerprints } else { Takes::Keys }
        }
        (End::Redis(_), End::Disk(_)) => Takes::Keys,
    };

    // A slot belongs to a request in flight, which cannot end in another store.
    let (slots, counted) =
        policy.rules().iter().cloned().partition::<Vec<_>, _>(|it| it.is_concurrent());
    let slots = slots.iter().flat_map(|it| it.held.iter().chain([&it.rule]));
    let ignored = slots.chain([&*APPLIED]).map(|rule| rule.id).collect();
    let rules = Rules { all: [counted, remembered].concat(), now: source.now() };

    feed.retain(|key, _| !key.starts_with(board::ROW_PREFIX.as_bytes()));
    let (parcels, arrivals) = mpsc::channel(PARCELS_AHEAD);
    let receiver = tokio::spawn(target.receive(arrivals));
    let mut sender = Sender { source, rules: &rules, parcels, progress, copied: Copied::default() };
    let sent = async {
        sender.send_listed_keys().await?;
        sender.send_adjusted_keys(&feed).await?;
        sender.send_the_rest(policy, takes, &ignored).await?;
        sender.send_claims().await?;
        sender.send_audit().await?;
        sender.send_feed(feed, &held).await
    }
    .await;
    let Sender { parcels, mut progress, mut copied, .. } = sender;
    drop(parcels);

    // The target's error comes first, because it is what ends the sending.
    let received = receiver.await.unwrap_or_else(|it| Err(StoreError::Unavailable(it.to_string())));
    let (target, raised) = received.map_err(CopyError::Target)?;
    sent.map_err(CopyError::Source)?;
    progress(Progress { step: "saving", done: 0, total: 1 });
    copied.counts = raised + target.finish().map_err(CopyError::Target)?;
    Ok(copied)
}

type Feed = BTreeMap<RowKey, Row>;

/// The rules in `feed` that `policy` lacks, or for which it no longer keeps usage.
fn remembered_rules(
    policy: &Policy,
    feed: &Feed,
    now: Timestamp,
    end: &str,
) -> Result<Vec<Arc<PolicyRule>>, CopyError> {
    let clock = VirtualClock::default();
    clock.set(now);
    let engine = Engine::new(Policy::default(), Backend::on_clock(&clock));
    feed.values().for_each(|row| engine.store().feed.publish(std::slice::from_ref(row), now));
    engine.require_same_rules(policy).map_err(|conflict| {
        CopyError::Invalid(format!("the policy does not fit the {end}: {conflict}"))
    })?;
    let mut rules = engine.remembered_rules();
    rules.retain(|was| {
        policy.rule_by_id(was.id()).is_none_or(|is| is.rule.keep.is_none() && was.lists_keys())
    });
    Ok(rules)
}

/// The least that a target must be told of whose a count is.
#[derive(Clone, Copy)]
enum Takes {
    Keys,
    Digests,
    Fingerprints,
}

impl Takes {
    fn obstacle(self, whose: Whose) -> Option<Obstacle> {
        match (self, whose) {
            (Self::Fingerprints, _) => None,
            (_, Whose::Stored { is_overflow: true, .. }) => Some(Obstacle::Overflow),
            (Self::Digests, _) => whose.digest().is_none().then_some(Obstacle::Format3),
            (Self::Keys, _) => Some(Obstacle::OtherFingerprints),
        }
    }
}

/// Reads the source, and sends what it finds to the target's task.
struct Sender<'r, P> {
    source: End,
    rules: &'r Rules,
    parcels: mpsc::Sender<Parcel>,
    progress: P,
    copied: Copied,
}

impl<P: FnMut(Progress)> Sender<'_, P> {
    async fn send_listed_keys(&mut self) -> Result<(), StoreError> {
        let (rules, mut windows) = (self.rules, Vec::new());
        for listed in Vec::from_iter(rules.listed_windows()) {
            let table = table_of(&listed.cycle.own, listed.window.start);
            if self.source.has_rows(table).await? {
                windows.push((table, listed));
            }
        }
        for (index, (table, listed)) in windows.iter().enumerate() {
            let sheets = rules.of_listed_key(listed);
            let expires = Some(listed_until(&listed.cycle.own, listed.window));
            let mut next = Some(0);
            while let Some(from) = next {
                let page = self.source.scan(*table, from).await?;
                next = page.has_more.then_some(page.next);
                // Keys are random and come in order, so a first byte tells how far the table is.
                let Some(&byte) = page.rows.last().and_then(|row| row.key.first()) else {
                    continue;
                };
                let keys = page.rows.iter().filter_map(|row| row.key[..].try_into().ok()).map(Some);
                self.send_counts(&Vec::from_iter(keys), &sheets).await?;
                let rows = page.rows.into_iter().map(|row| Row { expires, ..row.unless_present() });
                self.send(Parcel::Rows(rows.collect())).await?;
                self.tell("usage", 256 * index + usize::from(byte) + 1, 256 * windows.len());
            }
        }
        Ok(())
    }

    /// Also the shared counters, which need nothing to name them.
    async fn send_adjusted_keys(&mut self, feed: &Feed) -> Result<(), StoreError> {
        let rules = self.rules;
        for rule in &rules.all {
            self.send_counts(&[None], &rules.of_shared_counter(rule)).await?;
        }
        let mut by_rule = BTreeMap::<String, BTreeSet<_>>::new();
        for adjustment in feed.values().filter_map(adjustment_in) {
            if let Some(counter) = adjustment.counter() {
                by_rule.entry(counter.rule.clone()).or_default().insert(counter.key);
            }
        }
        for (index, (id, keys)) in by_rule.iter().enumerate() {
            self.tell("adjusted keys", index, by_rule.len());
            // The id alone is enough to find what was spent of a grant.
            let unknown = PolicyRule::new(Rule::new(&**id, Limit::per_second(0)));
            let rule = rules.all.iter().find(|it| it.id() == id).map_or(&unknown, |it| it);
            let keys = Vec::from_iter(keys.iter().copied());
            self.send_counts(&keys, &rules.of_adjusted_key(rule)).await?;
        }
        Ok(())
    }

    async fn send_counts(
        &mut self,
        keys: &[Option<KeyDigest>],
        sheets: &[Sheet],
    ) -> Result<(), StoreError> {
        for keys in keys.chunks(COUNTS_AT_ONCE.div_ceil(sheets.len().max(1))) {
            let mut tallies = Vec::with_capacity(keys.len() * sheets.len());
            for whose in keys.iter().copied().map(Whose::key) {
                tallies.extend(sheets.iter().map(|&sheet| Tally { sheet, whose, units: [0; 2] }));
            }
            let found = self.source.read(&tallies).await?;
            let found = tallies.into_iter().zip(found).filter(|(_, units)| *units != [0; 2]);
            let found = Vec::from_iter(found.map(|(tally, units)| Tally { units, ..tally }));
            self.send(Parcel::Counts(found)).await?;
        }
        Ok(())
    }

    /// The counts whose keys nothing has named. Those that cannot move are noted.
    async fn send_the_rest(
        &mut self,
        policy: &Policy,
        takes: Takes,
        ignored: &BTreeSet<RuleId>,
    ) -> Result<(), StoreError> {
        let (labels, now) = (self.rules.labels(), self.rules.now);
        let mut left = BTreeMap::<_, Option<(u64, Timestamp)>>::new();
        let total = match &self.source {
            End::Disk(disk) => disk.list_the_rest()? as usize,
            End::Redis(_) => {
                let keyed = policy.rules().iter().filter(|it| !it.key_parts.is_empty());
                let unlisted = keyed.filter(|it| !it.lists_keys() && !it.is_concurrent());
                left.extend(unlisted.map(|it| ((Some(it.label()), Obstacle::Unlisted), None)));
                0
            }
        };
        for from in (0..total).step_by(PAGE_ROWS) {
            let End::Disk(disk) = &self.source else { break };
            let mut tallies = disk.rest(from as u64)?;
            tallies.retain(|Tally { sheet, whose, .. }| {
                let is_of_board = whose.digest() == Some(Digest::of_key(board::TOTALS_KEY));
                now < sheet.expires && !ignored.contains(&sheet.rule) && !is_of_board
            });
            tallies.retain(|Tally { sheet, whose, .. }| {
                let Some(obstacle) = takes.obstacle(*whose) else { return true };
                let extent = left.entry((labels.get(&sheet.rule).copied(), obstacle)).or_default();
                let (counts, until) = extent.unwrap_or_default();
                *extent = Some((counts + 1, until.max(sheet.expires)));
                false
            });
            self.send(Parcel::Counts(tallies)).await?;
            self.tell("counts", from, total);
        }
        self.copied.left_behind.extend(left.into_iter().map(|((rule, obstacle), extent)| {
            LeftBehind { rule: rule.map(str::to_owned), obstacle, extent }
        }));
        Ok(())
    }

    /// The other cells hold the receipts' keys. Those stay behind with the markers of ended receipts,
    /// or a receipt could be ended once in each store.
    async fn send_claims(&mut self) -> Result<(), StoreError> {
        let mut last = RowKey::new();
        while let End::Disk(disk) = &self.source {
            let mut cells = disk.cells_after(&last)?;
            let Some(cell) = cells.last() else { break };
            last = cell.key.clone();
            cells.retain(|it| {
                it.key.starts_with(once::CELL_PREFIX.as_bytes()) && !it.has_expired(self.rules.now)
            });
            self.send(Parcel::Rows(cells.into_iter().map(Row::unless_present).collect())).await?;
        }
        Ok(())
    }

    async fn send_audit(&mut self) -> Result<(), StoreError> {
        for (table, expires) in Audit::tables(self.rules.now) {
            let mut next = Some(0);
            while let Some(from) = next {
                let page = self.source.scan(table, from).await?;
                next = Audit::next_of(&page);
                let rows = page
                    .rows
                    .into_iter()
                    .map(|row| Row { expires: Some(expires), ..row.unless_present() });
                self.send(Parcel::Rows(rows.collect())).await?;
            }
        }
        Ok(())
    }

    async fn send_feed(&mut self, feed: Feed, held: &Feed) -> Result<(), StoreError> {
        self.copied.found_any |= !feed.is_empty();
        let is_news = |row: &Row| held.get(&row.key).is_none_or(|it| created(it) < created(row));
        let news = Vec::from_iter(feed.into_values().filter(is_news));
        for adjustment in news.iter().filter_map(adjustment_in) {
            match adjustment.change {
                _ if !adjustment.is_in_force(self.rules.now) => {}
                Change::Ended => {}
                Change::Ban { .. } => self.copied.bans += 1,
                _ => self.copied.adjustments += 1,
            }
        }
        for (index, rows) in news.chunks(PAGE_ROWS).enumerate() {
            self.tell("adjustments", index * PAGE_ROWS, news.len());
            self.send(Parcel::Rows(rows.to_vec())).await?;
        }
        Ok(())
    }

    async fn send(&mut self, parcel: Parcel) -> Result<(), StoreError> {
        self.copied.found_any |= matches!(&parcel, Parcel::Counts(tallies) if !tallies.is_empty());
        let ended = |_| StoreError::Unavailable("the target has failed".to_owned());
        self.parcels.send(parcel).await.map_err(ended)
    }

    fn tell(&mut self, step: &'static str, done: usize, total: usize) {
        (self.progress)(Progress { step, done: done as u64, total: total as u64 });
    }
}

fn adjustment_in(row: &Row) -> Option<Adjustment> {
    serde_json::from_str(&row.value).ok()
}

fn created(row: &Row) -> Option<u64> {
    serde_json::from_str::<serde_json::Value>(&row.value).ok()?["created"].as_u64()
}
