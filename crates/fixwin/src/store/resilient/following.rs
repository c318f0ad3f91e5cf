//! Bringing a node's copy of the feed up to date.

use std::collections::BTreeSet;

use tokio::sync::RwLockReadGuard;

use super::Resilient;
use crate::store::change::Batch;
use crate::store::feed::Feed;
use crate::store::rows::{Cursor, Row, RowKey, Table};
use crate::{StoreError, Timestamp};

#[derive(Debug)]
pub(super) struct Progress {
    cursor: Cursor,
    /// The rows that an earlier process left, and that the store has not shown yet.
    unverified: BTreeSet<RowKey>,
}

impl Progress {
    pub fn unverified(feed: &Feed) -> Self {
        let rows = feed.rows_since(Timestamp::default());
        Self { cursor: 0, unverified: rows.into_iter().map(|row| row.key).collect() }
    }

    pub fn start_again(&mut self) {
        self.cursor = 0;
    }
}

impl Resilient {
    /// Hold this while `batch` is sent, so that an older row that is on its way from the store cannot
    /// land on top of it.
    pub(super) async fn hold_feed_for(
        &self,
        batch: &Batch,
    ) -> Option<RwLockReadGuard<'_, Progress>> {
        if batch.key == Table::FEED_DIGEST { Some(self.feed_progress.read().await) } else { None }
    }

    pub async fn read_feed(&self) -> Result<(), StoreError> {
        if self.store.remote().is_none() {
            return Ok(());
        }
        // A row that is read before the first mark could not be found lost.
        self.catch_up_on(Vec::new()).await?;
        let outcome = loop {
            match self.read_feed_page().await {
                Ok(true) => {}
                outcome => break outcome.map(drop),
            }
        };
        // A node that may not read the feed will never know more.
        if !matches!(outcome, Err(StoreError::Unavailable(_))) {
            self.feed.set_complete();
        }
        outcome
    }

    /// Says whether there is more.
    async fn read_feed_page(&self) -> Result<bool, StoreError> {
        let mut progress = self.feed_progress.write().await;
        let mut page = self.store.scan(Table::Feed, progress.cursor).await?;
        progress.cursor = page.next;
        for row in &page.rows {
            progress.unverified.remove(&row.key);
        }
        let missing =
            if page.has_more { BTreeSet::new() } else { std::mem::take(&mut progress.unverified) };

        // This node's own rows are newer than the store's for as long as they wait.
        let (mut outbox, now) = (self.outbox.lock(), self.store.now());
        let mut own = BTreeSet::new();
        if !page.rows.is_empty() || !missing.is_empty() {
            own.extend(outbox.rows(Table::FEED_DIGEST).map(|row| row.key.clone()));
        }
        page.rows.retain(|row| !own.contains(&row.key));
        self.feed.publish(&page.rows, now);

        let missing = &missing - &own;
        if page.next > 0 {
            self.feed.retract(missing.into_iter(), now);
        } else if !missing.is_empty() {
            let rows = self.feed.rows_since(Timestamp::default()).into_iter();
            let lost = rows.filter(|row| missing.contains(&row.key) && !row.has_expired(now));
            let lost = Vec::from_iter(lost);
            if !lost.iter().all(Row::is_optional) {
                tracing::warn!("the store has lost data; putting back this node's copy");
            }
            for batch in lost.into_iter().flat_map(Batch::put) {
                self.queue(&mut outbox, batch, false);
            }
        }
        Ok(page.has_more)
    }
}
