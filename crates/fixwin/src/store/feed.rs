//! A node's copy of the [feed](Table::Feed), and those who are told when it changes.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::rows::{Row, RowKey, Rows, Table};
use super::shelf::Shelf;
use crate::Timestamp;

const ROWS: &str = "feed";
/// Holds one entry once the copy is complete, which a copy with no rows may be too.
const STATUS: &str = "feed status";

pub(crate) trait Follower: Debug + Send + Sync {
    /// Each row replaces any other with its key. A row that has expired only removes that one.
    fn changed(&self, rows: &[Row], now: Timestamp);
}

#[derive(Debug, Default)]
pub(crate) struct Feed {
    copy: Mutex<Copy>,
    is_complete: AtomicBool,
    shelf: Shelf,
}

/// Under one lock, so that followers get the changes in the order that the copy did.
#[derive(Debug, Default)]
struct Copy {
    rows: Rows,
    followers: Vec<Weak<dyn Follower>>,
}

impl Feed {
    /// The feed of a store that only this process writes to.
    pub fn complete(rows: &[Row], now: Timestamp) -> Arc<Self> {
        let feed = Self { is_complete: true.into(), ..Self::default() };
        feed.publish(rows, now);
        Arc::new(feed)
    }

    /// The copy that an earlier process left on `shelf`, if any.
    pub fn shelved(shelf: Shelf, now: Timestamp) -> Arc<Self> {
        let is_complete = !shelf.read::<bool>(STATUS).is_empty();
        let rows = shelf.read::<Row>(ROWS);
        let mut copy = Copy::default();
        rows.iter().for_each(|(_, row)| copy.rows.put(row, Timestamp::default()));
        let feed = Self { copy: Mutex::new(copy), is_complete: is_complete.into(), shelf };
        feed.sweep_shelf(now);
        Arc::new(feed)
    }

    pub fn sweep_shelf(&self, now: Timestamp) {
        let _no_publishing = self.copy.lock();
        let expired =
            self.shelf.read::<Row>(ROWS).into_iter().filter(|(_, row)| row.has_expired(now));
        self.shelf.write(ROWS, expired.map(|(name, _)| (name, None::<Row>)));
    }

    /// Whether the copy has all that the store had at some time.
    pub fn is_complete(&self) -> bool {
        self.is_complete.load(Relaxed)
    }

    pub fn set_complete(&self) {
        if !self.is_complete.swap(true, Relaxed) {
            self.shelf.write(STATUS, [("complete", Some(true))]);
        }
    }

    /// A follower that is told of all the rows now, and of each change for as long as it lives.
    pub fn followed<F: Follower + Default + 'static>(&self, now: Timestamp) -> Arc<F> {
        let (mut copy, follower) = (self.copy.lock(), Arc::<F>::default());
        follower.changed(&Vec::from_iter(copy.rows.written_since(Timestamp::default())), now);
        copy.followers.retain(|other| other.strong_count() > 0);
        copy.followers.push(Arc::downgrade(&follower) as _);
        follower
    }

    pub fn is_followed(&self) -> bool {
        !self.copy.lock().followers.is_empty()
    }

    pub fn publish(&self, rows: &[Row], now: Timestamp) {
        let mut copy = self.copy.lock();
        rows.iter().for_each(|row| copy.rows.put(row, now));
        let edit = |row| (name_of(row), Some(row).filter(|row| !row.has_expired(now)));
        self.shelf.write(ROWS, rows.iter().map(edit));
        copy.followers.iter().filter_map(Weak::upgrade).for_each(|it| it.changed(rows, now));
    }

    /// Drops rows that the store no longer has.
    pub fn retract(&self, keys: impl Iterator<Item = RowKey>, now: Timestamp) {
        let expired = |key: RowKey| Row::new(Table::Feed, &key, String::new(), Some(now));
        self.publish(&Vec::from_iter(keys.map(expired)), now);
    }

    pub fn rows_since(&self, since: Timestamp) -> Vec<Row> {
        self.copy.lock().rows.written_since(since).collect()
    }
}

fn name_of(row: &Row) -> impl ToString {
    String::from_utf8_lossy(&row.key)
}
