//! The lists of kept windows' keys, as Redis holds them.
//!
//! A list is 256 hashes, and the first byte of a key picks one. That spreads a list over a Cluster,
//! and Redis never has to free a million fields at once.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{try_join, try_join_all};
use redis::{Cmd, FromRedisValue, cmd};

use super::RedisStore;
use super::script::counter_key::{Digest, RedisKey};
use super::script::periods::ttl_secs;
use crate::policy::key::KeyDigest;
use crate::store::kept::{Cursor, ListId, Listing, PAGE_KEYS, Page};
use crate::{Charge, StoreError, Timestamp};

/// One script, so that no hash is left without a TTL.
const ADD_ENTRY: &str =
    "redis.call(ARGV[1], KEYS[1], ARGV[2], ARGV[3]) return redis.call('EXPIRE', KEYS[1], ARGV[4])";
/// What the lists need beyond the commands of a check.
const PERMISSIONS: &str = "+hset +hsetnx +hget +hscan";

impl RedisStore {
    /// How many times a primary was connected to.
    pub(crate) fn connections(&self) -> u64 {
        self.link().context.connections.load(Relaxed)
    }

    /// Adds the entry, and lengthens the life of the key's counter in case that is older than the
    /// rule's `keep`. It is safe to repeat.
    pub(super) async fn write_listing(&self, listing: &Listing) -> Result<(), StoreError> {
        let ListId { rule, start } = listing.list;
        let ttl = |expires: Timestamp| ttl_secs(expires.since(self.now()));
        let keep_counter = async {
            let digest = listing.key.map_or(Digest::SHARED, |key| Digest::of_key(&key));
            let mut expire = cmd("EXPIRE");
            expire.arg(self.name_of(RedisKey::new(digest, rule.0, start)));
            self.ask::<()>(digest, expire.arg(ttl(listing.counter_expires))).await
        };
        let add_entry = async {
            let Some(key) = listing.key else { return Ok(()) };
            let hash = hash_of(listing.list, key[0]);
            let verb = if listing.is_reference() { "HSETNX" } else { "HSET" };
            let mut add = cmd("EVAL");
            add.arg(ADD_ENTRY).arg(1).arg(self.name_of(hash));
            add.arg(verb).arg(&key[..]).arg(&listing.entry).arg(ttl(listing.list_expires));
            self.ask::<()>(hash.digest, &add).await
        };
        try_join(keep_counter, add_entry).await.map(drop)
    }

    /// A cursor is the number of a hash in its high 64 bits, and Redis's own cursor in the low ones.
    pub(crate) async fn list_page(&self, list: ListId, from: Cursor) -> Result<Page, StoreError> {
        let number = (from >> 64) as u8;
        let hash = hash_of(list, number);
        let mut scan = cmd("HSCAN");
        scan.arg(self.name_of(hash)).arg(from as u64).arg("COUNT").arg(PAGE_KEYS);
        let (position, fields): (u64, Vec<(Vec<u8>, String)>) =
            self.ask(hash.digest, &scan).await?;
        let number = if position == 0 { number.checked_add(1) } else { Some(number) };
        let entry = |(key, entry): (Vec<u8>, String)| Some((KeyDigest::try_from(key).ok()?, entry));
        Ok(Page {
            entries: fields.into_iter().filter_map(entry).collect(),
            next: number.map(|number| Cursor::from(number) << 64 | Cursor::from(position)),
        })
    }

    pub(crate) async fn list_entry(
        &self,
        list: ListId,
        key: KeyDigest,
    ) -> Result<Option<String>, StoreError> {
        let hash = hash_of(list, key[0]);
        let mut get = cmd("HGET");
        self.ask(hash.digest, get.arg(self.name_of(hash)).arg(&key[..])).await
    }

    /// What each of `counters` holds for the window that begins at `start`.
    pub(crate) async fn kept_counts(
        &self,
        counters: &[Charge<'_>],
        start: Timestamp,
    ) -> Result<Vec<u64>, StoreError> {
        let key =
            |counter: &Charge<'_>| RedisKey::new(Digest::of(counter), counter.rule.id(), start);
        let keys: Vec<_> = counters.iter().map(key).collect();
        let groups = keys.chunk_by(|a, b| self.link().can_share_job(a.digest, b.digest));
        let reads: Vec<_> = groups.map(|group| self.read_counts(group)).collect();
        let counts = try_join_all(reads).await?;
        Ok(counts.into_iter().flatten().map(Option::unwrap_or_default).collect())
    }

    async fn read_counts(&self, keys: &[RedisKey]) -> Result<Vec<Option<u64>>, StoreError> {
        let mut get = cmd("MGET");
        for key in keys {
            get.arg(self.name_of(*key));
        }
        self.ask(keys[0].digest, &get).await
    }

    async fn ask<T: FromRedisValue>(&self, digest: Digest, command: &Cmd) -> Result<T, StoreError> {
        self.link().query(digest, command).await.map_err(|error| match error {
            StoreError::Setup(cause) => StoreError::Setup(format!(
                "a rule with `keep` needs the Redis permissions {PERMISSIONS}: {cause}"
            )),
            outage => outage,
        })
    }

    fn name_of(&self, key: RedisKey) -> String {
        let mut name = String::new();
        key.write_name(&self.link().context.options.prefix, &mut name);
        name
    }
}

fn hash_of(list: ListId, number: u8) -> RedisKey {
    RedisKey::new(Digest::of_list(number), list.rule.0, list.start)
}
