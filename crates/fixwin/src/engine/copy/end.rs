//! A store as the source or the target of a copy.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Location;
use crate::store::change::BatchId;
use crate::store::file::bulk::Disk;
use crate::store::interface::Store;
use crate::store::rows::{Cursor, Page, Row, RowKey, Table};
use crate::store::tally::Tally;
use crate::{RedisStore, StoreError, Timestamp};

/// Methods take `&mut self` because a disk cannot be shared between threads.
pub(super) enum End {
    Disk(Box<Disk>),
    Redis(RedisStore),
}

/// What a target is sent. It writes them in order.
pub(super) enum Parcel {
    Counts(Vec<Tally>),
    /// They are of one table.
    Rows(Vec<Row>),
}

impl End {
    pub async fn open(location: &Location, is_source: bool) -> Result<Self, StoreError> {
        match location {
            Location::Disk(folder) => Ok(Self::Disk(Disk::open(folder, is_source)?.into())),
            Location::Redis(options) => {
                let redis = RedisStore::connect((**options).clone()).await?;
                redis.outage().map_or(Ok(Self::Redis(redis)), Err)
            }
        }
    }

    pub fn now(&self) -> Timestamp {
        match self {
            Self::Disk(_) => Timestamp::now(),
            Self::Redis(redis) => redis.now(),
        }
    }

    /// One Redis can have many names, so this writes a cell in `other` and looks for it here.
    pub async fn is_same_redis(&mut self, other: &mut Self) -> Result<bool, StoreError> {
        let (Self::Redis(one), Self::Redis(other)) = (self, other) else { return Ok(false) };
        let name = format!("copy {:x}", BatchId::new().process);
        let cell = |expires| [Row::new(Table::Cells, name.as_bytes(), "{}".into(), Some(expires))];
        other.put(&cell(other.now() + Duration::from_secs(60))).await?;
        let found = one.get(Table::Cells, name.as_bytes()).await?;
        other.put(&cell(Timestamp::default())).await?;
        Ok(found.is_some())
    }

    /// The rows that have not expired. Every node holds these in memory too.
    pub async fn feed(&mut self) -> Result<BTreeMap<RowKey, Row>, StoreError> {
        let mut all = Page { has_more: true, ..Page::default() };
        match self {
            Self::Disk(disk) => all.rows = disk.feed()?,
            Self::Redis(redis) => {
                while all.has_more {
                    let page = redis.scan(Table::Feed, all.next).await?;
                    all.rows.extend(page.rows);
                    (all.next, all.has_more) = (page.next, page.has_more);
                }
            }
        }
        let mut feed = BTreeMap::from_iter(all.rows.into_iter().map(|row| (row.key.clone(), row)));
        let now = self.now();
        feed.retain(|_, row| !row.has_expired(now));
        Ok(feed)
    }

    pub async fn has_rows(&mut self, table: Table) -> Result<bool, StoreError> {
        match self {
            Self::Disk(disk) => Ok(!disk.scan(table, 0)?.rows.is_empty()),
            Self::Redis(redis) => redis.has_rows(table).await,
        }
    }

    pub async fn scan(&mut self, table: Table, from: Cursor) -> Result<Page, StoreError> {
        match self {
            Self::Disk(disk) => disk.scan(table, from),
            Self::Redis(redis) => redis.scan(table, from).await,
        }
    }

    pub async fn read(&mut self, tallies: &[Tally]) -> Result<Vec<[u64; 2]>, StoreError> {
        match self {
            Self::Disk(disk) => disk.read(tallies),
            Self::Redis(redis) => redis.read(tallies).await,
        }
    }

    /// Writes all that arrives, and says how many counts it has raised. A disk is then still to be
    /// [finished](Self::finish), since the parcels also end when the sender fails.
    pub async fn receive(
        mut self,
        mut parcels: mpsc::Receiver<Parcel>,
    ) -> Result<(Self, u64), StoreError> {
        let mut raised = 0;
        while let Some(parcel) = parcels.recv().await {
            match (parcel, &mut self) {
                (Parcel::Rows(mut rows), Self::Disk(disk)) => disk.put(&mut rows)?,
                (Parcel::Rows(rows), Self::Redis(redis)) => redis.put(&rows).await?,
                (Parcel::Counts(tallies), target) => raised += target.merge(tallies).await?,
            }
        }
        Ok((self, raised))
    }

    async fn merge(&mut self, mut tallies: Vec<Tally>) -> Result<u64, StoreError> {
        // A count with no aside is simply raised, so what the target holds need not be read.
        let paired = Vec::from_iter(tallies.iter().copied().filter(|it| it.sheet.has_asides));
        let held = self.read(&paired).await?;
        for (tally, held) in tallies.iter_mut().filter(|it| it.sheet.has_asides).zip(held) {
            *tally = tally.merged_with(held);
        }
        match self {
            Self::Disk(disk) => disk.raise(&tallies).map(|()| 0),
            Self::Redis(redis) => redis.raise(&tallies).await,
        }
    }

    /// Says how many more counts that has raised.
    pub fn finish(self) -> Result<u64, StoreError> {
        match self {
            Self::Disk(disk) => disk.commit(),
            Self::Redis(_) => Ok(0),
        }
    }
}
