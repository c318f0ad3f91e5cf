//! What a store holds besides counts: rows of text, in a few kinds of table.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::change::Digest;
use crate::Timestamp;
use crate::rule::RuleId;

/// About this many rows are read at a time, which holds a lock or Redis for under a millisecond.
pub(crate) const PAGE_ROWS: usize = 512;
/// The rows in one process take at most about this much memory.
const MAX_BYTES: usize = 256 << 20;
/// What a row takes besides its key and its value.
const ROW_BYTES: usize = 128;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) type RowKey = SmallVec<[u8; 16]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Table {
    /// Rows of which every node has a copy. A key is text, and a value is a JSON object that repeats
    /// the key as `id`, and has the row's `expires`. Of two with one key, that with the later
    /// `created` stays.
    Feed,
    /// Rows that are only ever read by their key, which is text.
    Cells,
    /// Rows about one window of one rule, with keys of 16 bytes. They last as long as the last of them.
    Window { rule: RuleId, start: Timestamp },
}

impl Table {
    pub const FEED_DIGEST: Digest = Digest([0xfd; 15]);

    /// The row lies in the same part of a store as the counts of this digest.
    pub fn digest_of(self, key: &[u8]) -> Digest {
        match self {
            Self::Feed => Self::FEED_DIGEST,
            Self::Cells => Digest::of_key(key),
            // 256 parts spread a table over a Cluster, and none is slow to free.
            Self::Window { .. } => {
                let mut bytes = [0xfc; 15];
                bytes[0] = key.first().copied().unwrap_or(0);
                Digest(bytes)
            }
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    pub table: Table,
    pub key: RowKey,
    pub value: String,
    pub expires: Option<Timestamp>,
    /// Whether to write it even if the table has its key.
    pub replaces: bool,
}

impl Row {
    pub fn new(table: Table, key: &[u8], value: String, expires: Option<Timestamp>) -> Self {
        Self { table, key: RowKey::from_slice(key), value, expires, replaces: true }
    }

    pub fn unless_present(self) -> Self {
        Self { replaces: false, ..self }
    }

    /// A row of the feed that is no adjustment, whose keys are hex digits. No count depends on it, so
    /// a node may do without it if the store's user may not write the feed.
    pub fn is_optional(&self) -> bool {
        self.table == Table::Feed && !self.key.iter().all(u8::is_ascii_hexdigit)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// A place in a table. A table starts at 0, and any other number means something only to its store.
pub(crate) type Cursor = u128;

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub rows: Vec<Row>,
    /// Where to go on. In the feed, a later scan from here gives what has changed since.
    pub next: Cursor,
    pub has_more: bool,
}

impl Page {
    /// For a store that reads a window's rows in order, and has read one more than a page if it could.
    pub fn of_sorted(mut rows: Vec<Row>) -> Self {
        let following = rows.drain(PAGE_ROWS.min(rows.len())..).next();
        let next = following.and_then(|row| row.key.into_inner().ok()).map(Cursor::from_be_bytes);
        Self { rows, next: next.unwrap_or(0), has_more: next.is_some() }
    }
}

/// Tables in memory.
#[derive(Default)]
pub(crate) struct Rows {
    tables: BTreeMap<Table, Contents>,
    bytes: usize,
    swept_at: Timestamp,
}

#[derive(Default)]
struct Contents {
    rows: BTreeMap<RowKey, Held>,
    last_expiry: Timestamp,
    last_written: Timestamp,
    bytes: usize,
}

struct Held {
    value: Box<str>,
    expires: Option<Timestamp>,
    replaces: bool,
    written_at: Timestamp,
}

impl Rows {
    pub fn has_room_for(&mut self, row: &Row, now: Timestamp) -> bool {
        self.sweep(now);
        self.bytes < MAX_BYTES || self.get(row.table, &row.key, now).is_some()
    }

    /// Frees the window's table that was last written longest ago, if there is one.
    pub fn drop_stalest_window(&mut self) -> bool {
        let windows = self.tables.iter().filter(|(table, _)| matches!(table, Table::Window { .. }));
        let stalest = windows.min_by_key(|(_, it)| it.last_written).map(|(table, _)| *table);
        let dropped = stalest.and_then(|table| self.tables.remove(&table));
        dropped.inspect(|contents| self.bytes -= contents.bytes).is_some()
    }

    pub fn put(&mut self, row: &Row, now: Timestamp) {
        self.sweep(now);
        let is_written = row.replaces || self.get(row.table, &row.key, now).is_none();
        let contents = self.tables.entry(row.table).or_default();
        contents.last_expiry = contents.last_expiry.max(row.expires.unwrap_or_default());
        contents.last_written = now;
        if is_written {
            let Row { expires, replaces, .. } = *row;
            let held = Held { value: row.value[..].into(), expires, replaces, written_at: now };
            let added = size(&row.key, &held);
            let freed =
                contents.rows.insert(row.key.clone(), held).map_or(0, |old| size(&row.key, &old));
            contents.bytes = contents.bytes + added - freed;
            self.bytes = self.bytes + added - freed;
        }
    }

    pub fn get(&self, table: Table, key: &[u8], now: Timestamp) -> Option<Row> {
        let contents = self.tables.get(&table)?;
        let row = contents.row(table, key, contents.rows.get(key)?);
        (!row.has_expired(now)).then_some(row)
    }

    pub fn page(&self, table: Table, from: Cursor) -> Page {
        let Some(contents) = self.tables.get(&table) else { return Page::default() };
        let rows = contents.rows.range(RowKey::from(from.to_be_bytes())..).take(PAGE_ROWS + 1);
        Page::of_sorted(rows.map(|(key, held)| contents.row(table, key, held)).collect())
    }

    pub fn written_since(&self, since: Timestamp) -> impl Iterator<Item = Row> {
        self.tables.iter().flat_map(move |(table, contents)| {
            let recent = contents.rows.iter().filter(move |(_, held)| held.written_at >= since);
            recent.map(|(key, held)| contents.row(*table, key, held))
        })
    }

    /// Frees what has expired, unless that was done a moment ago.
    pub fn sweep(&mut self, now: Timestamp) {
        if now.since(self.swept_at) < SWEEP_INTERVAL {
            return;
        }
        self.swept_at = now;
        self.tables.retain(|table, contents| match table {
            Table::Window { .. } => now < contents.last_expiry,
            Table::Feed | Table::Cells => {
                contents.rows.retain(|_, held| held.expires.is_none_or(|expires| now < expires));
                contents.bytes = contents.rows.iter().map(|(key, held)| size(key, held)).sum();
                true
            }
        });
        self.bytes = self.tables.values().map(|contents| contents.bytes).sum();
    }
}

fn size(key: &[u8], held: &Held) -> usize {
    ROW_BYTES + key.len() + held.value.len()
}

impl Contents {
    fn row(&self, table: Table, key: &[u8], held: &Held) -> Row {
        let is_window = matches!(table, Table::Window { .. });
        let expires = if is_window { Some(self.last_expiry) } else { held.expires };
        Row { replaces: held.replaces, ..Row::new(table, key, held.value.to_string(), expires) }
    }
}

/// Leaves out the rows, which may hold secrets.
impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rule;

    #[test]
    fn rows_are_bounded_in_bytes_until_they_expire() {
        let (now, later) = (Timestamp::from_millis(1), Timestamp::from_millis(60_000));
        let rule = Rule::new("kept", "1/1m".parse().unwrap()).id;
        for table in [Table::Cells, Table::Window { rule, start: now }] {
            let row =
                |key: u128| Row::new(table, &key.to_be_bytes(), "x".repeat(2000), Some(later));
            let (mut rows, mut count) = (Rows::default(), 0);
            while rows.has_room_for(&row(count), now) {
                // A row that is written again takes no more room.
                (0..2).for_each(|_| rows.put(&row(count), now));
                count += 1;
                assert!(count * 2000 <= 256 << 20);
            }
            assert!(count * 2000 > 200 << 20);
            assert!(rows.has_room_for(&row(0), now));
            assert!(rows.has_room_for(&row(count), later));
        }
    }
}
