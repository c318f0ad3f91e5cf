//! What each key used in a kept window. An export walks the window's table of keys, and reads the counts.

use std::collections::BTreeMap;
use std::ops::Range;

use super::listing::table_of;
use crate::store::change::Count;
use crate::store::rows::{Cursor, Row};
use crate::{Backend, Rule, StoreError, Timestamp};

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
