//! The record of what operators have changed: a table of rows for each UTC day.
//!
//! A row's key is a zero, so that Redis keeps a day in one hash, and then the time counted backwards,
//! so that a table gives its newest row first. That is a stored format.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::Engine;
use crate::rule::RuleId;
use crate::store::change::{Batch, BatchId};
use crate::store::resilient::IfDown;
use crate::store::rows::{Cursor, Page, Row, Table};
use crate::window::DAY;
use crate::{Backend, StoreError, Timestamp};

/// No rule's id is a word.
const TABLES: RuleId = RuleId(u64::from_be_bytes(*b"\0\0audit."));
const LAST_MILLI: u64 = (1 << 48) - 1;
/// Most days have no entry, so they share their round trips.
const DAYS_AT_ONCE: usize = 32;
const ENTRIES_AT_ONCE: usize = 64;

/// Keeps entries of text in the store, in the order of time. Made by [`Engine::audit`].
#[derive(Debug, Clone, Copy)]
pub struct Audit<'e> {
    pub(super) engine: &'e Engine,
}

impl Audit<'_> {
    /// How long an entry is kept.
    pub const LIFE: Duration = Duration::from_millis(400 * DAY);

    /// Adds `entries`. In an outage the node keeps them until the store is back.
    ///
    /// # Errors
    /// If the store's user lacks a permission, or the outbox is full.
    pub async fn record(self, entries: &[String]) -> Result<(), StoreError> {
        let (store, now) = (self.engine.store(), self.engine.store().now());
        let row = |entry: &String| {
            let BatchId { process, serial } = BatchId::new();
            let key = u128::from(LAST_MILLI - now.0) << 72
                | u128::from(!serial as u32) << 40
                | u128::from(process >> 24);
            Row::new(
                table_of(now.0 / DAY),
                &key.to_be_bytes(),
                entry.clone(),
                Some(Self::end_of(now.0 / DAY)),
            )
        };
        for some in entries.chunks(ENTRIES_AT_ONCE) {
            let batches = Vec::from_iter(some.iter().map(row).flat_map(Batch::put));
            // What the store turns down for good must not wait in the outbox.
            match store.submit(batches.clone(), IfDown::Fail).await {
                Err(StoreError::Unavailable(_)) => store.submit(batches, IfDown::Queue).await?,
                outcome => outcome?,
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Up to `count` entries that `read` makes something of, newest first, each with its id. They
    /// are older than the entry whose id is `after`.
    ///
    /// # Errors
    /// If the store is down, or its user lacks a permission.
    pub async fn list<T>(
        self,
        after: Option<u128>,
        count: usize,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<(u128, T)>, StoreError> {
        let (store, mut found) = (self.engine.store(), Vec::new());
        store.deliver_unsent().await?;
        let newest =
            after.map_or(u64::MAX, |id| LAST_MILLI.saturating_sub((id >> 72) as u64) / DAY);
        let days = Vec::from_iter(Self::days(store.now()).filter(|day| *day <= newest));
        for some in days.chunks(DAYS_AT_ONCE) {
            let rows =
                try_join_all(Vec::from_iter(some.iter().map(|day| rows_of(store, *day)))).await?;
            let with_id =
                |row: Row| Some((u128::from_be_bytes(row.key[..].try_into().ok()?), row.value));
            let older =
                rows.into_iter().flatten().filter_map(with_id).filter(|(id, _)| Some(*id) > after);
            found.extend(
                older.filter_map(|(id, entry)| Some((id, read(&entry)?))).take(count - found.len()),
            );
            if found.len() == count {
                break;
            }
        }
        Ok(found)
    }

    /// Each table that may have entries, with the time at which it expires.
    pub(crate) fn tables(now: Timestamp) -> impl Iterator<Item = (Table, Timestamp)> {
        Self::days(now).map(|day| (table_of(day), Self::end_of(day)))
    }

    /// Where a table goes on after `page`. Redis would go through 255 more hashes, which are empty.
    pub(crate) fn next_of(page: &Page) -> Option<Cursor> {
        (page.has_more && !page.rows.is_empty()).then_some(page.next)
    }

    /// Newest first, from tomorrow, where another node's clock may be already.
    fn days(now: Timestamp) -> impl Iterator<Item = u64> {
        (0..=now.0 / DAY + 1).rev().take_while(move |day| now < Self::end_of(*day))
    }

    fn end_of(day: u64) -> Timestamp {
        Timestamp((day + 1) * DAY) + Self::LIFE
    }
}

fn table_of(day: u64) -> Table {
    Table::Window { rule: TABLES, start: Timestamp(day * DAY) }
}

async fn rows_of(store: &Backend, day: u64) -> Result<Vec<Row>, StoreError> {
    let (mut rows, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = store.store().scan(table_of(day), from).await?;
        next = Audit::next_of(&page);
        rows.extend(page.rows);
    }
    Ok(rows)
}
