//! Adjustments in Redis. A node asks for one version number each second, and reads only what has
//! changed since the version that it has.

use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::Cmd;
use tokio::sync::RwLock;

use super::RedisStore;
use super::script::counter_key::{Digest, RedisKey};
use crate::adjustments::{Adjustment, Adjustments};
use crate::{StoreError, Timestamp};

const SCRIPT: &str = include_str!("adjustments.lua");
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps one call of the script near a millisecond.
const PAGE: usize = 500;

#[derive(Debug)]
pub(crate) struct RedisAdjustments {
    store: RedisStore,
    pub table: Arc<Adjustments>,
    /// The version that the table has reached. A write holds this for reading, so that an older
    /// value that is on its way from Redis cannot land on top of it.
    version: RwLock<u64>,
}

impl RedisAdjustments {
    pub fn start(store: RedisStore) -> Arc<Self> {
        let this = Arc::new(Self { store, table: Arc::default(), version: RwLock::default() });
        this.store.runtime().spawn(follow_forever(Arc::downgrade(&this)));
        this
    }

    /// Writes to Redis, and then to the table.
    pub async fn put(&self, adjustment: Arc<Adjustment>) -> Result<(), StoreError> {
        let expires = adjustment.expires.map_or("+inf".to_owned(), |at| at.to_string());
        let mut command = self.script("put");
        command.arg(&adjustment.id).arg(adjustment.to_json()?).arg(expires);
        let _no_reading = self.version.read().await;
        self.query::<()>(&command).await?;
        self.table.write(self.store.now(), |table| table.put(adjustment));
        Ok(())
    }

    /// Brings the table up to date.
    pub async fn sync(&self) -> Result<(), StoreError> {
        // Only this needs no more than the commands that counting needs.
        let latest: Option<u64> = self.query(redis::cmd("GET").arg(self.key(0))).await?;
        while latest > Some(*self.version.read().await) {
            let mut version = self.version.write().await;
            let mut command = self.script("read");
            command.arg(*version).arg(PAGE);
            let (reached, changed): (u64, Vec<Option<String>>) = self.query(&command).await?;
            let changed: Vec<_> =
                changed.iter().flatten().filter_map(|json| Adjustment::from_json(json)).collect();
            let is_done = reached <= *version;
            self.table.write(self.store.now(), |table| {
                changed.into_iter().for_each(|adjustment| table.put(Arc::new(adjustment)));
            });
            *version = reached.max(*version);
            if is_done {
                break;
            }
        }
        Ok(())
    }

    /// Writes the bans that began while Redis was down.
    pub async fn save_bans(&self) -> Result<(), StoreError> {
        while let Some(ban) = self.table.next_unsaved() {
            self.put(ban).await?;
        }
        Ok(())
    }

    fn script(&self, operation: &str) -> Cmd {
        let keys = [0, 1, 2, 3].map(|number| self.key(number));
        redis::cmd("EVAL").arg(SCRIPT).arg(keys.len()).arg(&keys).arg(operation).clone()
    }

    fn key(&self, number: u64) -> String {
        let mut name = String::new();
        let prefix = &self.store.link().context.options.prefix;
        RedisKey::new(Digest::ADJUSTMENTS, 0, Timestamp(number)).write_name(prefix, &mut name);
        name
    }

    async fn query<T: redis::FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        self.store.link().query(Digest::ADJUSTMENTS, command).await
    }
}

/// Runs until the last clone of the backend is dropped.
async fn follow_forever(adjustments: Weak<RedisAdjustments>) {
    let mut last_error = None;
    while let Some(adjustments) = adjustments.upgrade() {
        // Expired adjustments are dropped at each write.
        adjustments.table.write(adjustments.store.now(), |_| ());
        let error = adjustments.sync().await.and(adjustments.save_bans().await).err();
        // An outage is logged already. A missing permission is not.
        if let Some(cause @ StoreError::Setup(_)) = &error
            && error != last_error
        {
            tracing::warn!("adjustments and bans are not shared with other nodes: {cause}");
        }
        last_error = error;
        drop(adjustments);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
