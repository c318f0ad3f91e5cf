//! Redis as one end of a copy. A batch takes several commands for each count or row, and these take one.

use futures_util::future::try_join_all;
use redis::cmd;

use super::RedisStore;
use super::rows::{self, PUT_FIELDS, ask, name_of, name_of_row};
use super::script::counter_key::RedisKey;
use super::script::job::ttl_secs;
use crate::StoreError;
use crate::store::change::{Digest, MAX_COUNT};
use crate::store::rows::{PAGE_ROWS, Row, Table};
use crate::store::tally::Tally;

/// ARGV has the units and the TTL of each key. The reply is how many were raised.
const RAISE: &str = "
local raised = 0
for i, key in ipairs(KEYS) do
  local units, lacking = ARGV[2 * i - 1], 1
  if not redis.call('SET', key, units, 'NX', 'EX', ARGV[2 * i]) then
    lacking = units - redis.call('GET', key)
    if lacking > 0 then redis.call('INCRBY', key, string.format('%d', lacking)) end
  end
  if lacking > 0 then raised = raised + 1 end
end
return raised";

impl RedisStore {
    /// The units that it holds for each of `tallies`.
    pub(crate) async fn read(&self, tallies: &[Tally]) -> Result<Vec<[u64; 2]>, StoreError> {
        let reads = self.calls(tallies).map(|(digest, tallies)| self.read_some(digest, tallies));
        Ok(try_join_all(Vec::from_iter(reads)).await?.concat())
    }

    async fn read_some(
        &self,
        digest: Digest,
        tallies: &[Tally],
    ) -> Result<Vec<[u64; 2]>, StoreError> {
        let (mut command, mut name) = (cmd("MGET"), String::new());
        for id in tallies.iter().flat_map(Tally::ids) {
            name.clear();
            RedisKey::from(id).write_name(&self.link().context.options.prefix, &mut name);
            command.arg(&name);
        }
        let (_, values) = self.link().query::<Vec<Option<i64>>>(digest, &command).await?;
        let mut values = values.into_iter().map(Option::unwrap_or_default);
        let units = |tally: &Tally| {
            let mut own = values.by_ref().take(tally.rules().count());
            let (count, aside) = (own.next().unwrap_or(0), own.next().unwrap_or(0));
            // Only Redis has an aside below 0, so that comes out of the count.
            [count.saturating_add(aside.min(0)), aside].map(|units| units.max(0).unsigned_abs())
        };
        Ok(tallies.iter().map(units).collect())
    }

    /// Raises each count to its tally, and says how many were lower.
    pub(crate) async fn raise(&self, tallies: &[Tally]) -> Result<u64, StoreError> {
        let raises = self.calls(tallies).map(|(digest, tallies)| self.raise_some(digest, tallies));
        Ok(try_join_all(Vec::from_iter(raises)).await?.into_iter().sum())
    }

    async fn raise_some(&self, digest: Digest, tallies: &[Tally]) -> Result<u64, StoreError> {
        let (now, mut names, mut numbers) = (self.now(), Vec::new(), Vec::new());
        for tally in tallies {
            for (id, units) in tally.ids().zip(tally.units).filter(|(_, units)| *units > 0) {
                names.push(name_of(self.link(), id.into()));
                numbers.extend([units.min(MAX_COUNT), ttl_secs(tally.sheet.expires.since(now))]);
            }
        }
        let mut command = cmd("EVAL");
        command.arg(RAISE).arg(names.len()).arg(names).arg(numbers);
        Ok(self.link().query(digest, &command).await?.1)
    }

    /// Cuts `tallies` into calls that lie in one slot, and hold Redis up for about a millisecond.
    fn calls<'t>(&self, tallies: &'t [Tally]) -> impl Iterator<Item = (Digest, &'t [Tally])> {
        let digest = |tally: &Tally| tally.whose.digest().unwrap_or(Digest::SHARED);
        let slots = tallies.chunk_by(move |a, b| self.link().can_share_job(digest(a), digest(b)));
        slots.flat_map(|slot| slot.chunks(PAGE_ROWS)).map(move |call| (digest(&call[0]), call))
    }

    pub(crate) async fn has_rows(&self, table: Table) -> Result<bool, StoreError> {
        let parts = (0..=u8::MAX).map(|byte| async move {
            let mut scan = cmd("HSCAN");
            scan.arg(name_of_row(self.link(), table, &[byte])).arg(0).arg("COUNT").arg(1);
            let (next, found): (u64, Vec<Vec<u8>>) =
                ask(self.link(), table, &[byte], &scan).await?;
            Ok::<_, StoreError>(next != 0 || !found.is_empty())
        });
        Ok(try_join_all(Vec::from_iter(parts)).await?.contains(&true))
    }

    /// Writes rows of one table. Those of a window replace none, and expire together.
    pub(crate) async fn put(&self, rows: &[Row]) -> Result<(), StoreError> {
        if !matches!(rows.first(), Some(Row { table: Table::Window { .. }, .. })) {
            let puts = Vec::from_iter(rows.iter().map(|row| rows::put(self.link(), row)));
            return try_join_all(puts).await.map(drop);
        }
        let hashes = rows.chunk_by(|a, b| a.key.first() == b.key.first());
        let puts = hashes.flat_map(|hash| hash.chunks(PAGE_ROWS)).map(|it| self.add_fields(it));
        try_join_all(Vec::from_iter(puts)).await.map(drop)
    }

    async fn add_fields(&self, rows: &[Row]) -> Result<(), StoreError> {
        let Some(Row { table, key, expires, .. }) = rows.first() else { return Ok(()) };
        let mut command = cmd("EVAL");
        command.arg(PUT_FIELDS).arg(1).arg(name_of_row(self.link(), *table, key));
        command.arg("HSETNX").arg(ttl_secs(expires.unwrap_or_default().since(self.now())));
        for row in rows {
            command.arg(&row.key[..]).arg(&row.value);
        }
        ask(self.link(), *table, key, &command).await
    }
}
