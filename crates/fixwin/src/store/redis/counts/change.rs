//! Changing counts with no regard to limits: batches, and taking a check back.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc;

use super::Counts;
use crate::charge::Link;
use crate::store::change::{Batch, Count, MAX_COUNT, Op, signed};
use crate::store::last_seen::LastSeen;
use crate::store::redis::script::counter_key::RedisKey;
use crate::store::redis::script::job::{
    Attempts, Change, Entry, Job, JobResult, Marker, Operation, Params, PerEntry, Reversal,
    ttl_secs,
};
use crate::{StoreError, Timestamp};

/// How long one job of a correction stays good. Taking back is tried for this long.
const GOOD_FOR: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Counts {
    /// Changes the counts of `batch`, unless an earlier attempt did.
    pub async fn apply(
        &self,
        batch: &Batch,
        last_seen: Option<&LastSeen>,
    ) -> Result<(), StoreError> {
        let clock = &self.link.context.clock;
        let (now, key) = (clock.now(), RedisKey::marker(batch.key, batch.id));
        let marker =
            (!batch.memory.is_zero()).then(|| Marker { key, ttl_secs: ttl_secs(batch.memory) });
        let (changes, entries): (Vec<_>, Vec<_>) =
            batch.ops.iter().flat_map(|op| entries_for(op, now)).unzip();
        if entries.is_empty() {
            return Ok(());
        }
        let mut attempts = Attempts::default();
        let replies = loop {
            match self.change_counts(self.job(Operation::Correct, marker, &entries)).await {
                Ok(replies) => break replies,
                Err(failure) => attempts.allow_another(failure)?,
            }
        };
        let Some(last_seen) = last_seen else { return Ok(()) };
        for ((op, counts), left) in changes.into_iter().zip(replies) {
            let aside = left.others.first().copied().unwrap_or(0);
            let units = std::iter::once(left.count).chain(left.others);
            for (count, units) in counts.iter().zip(units) {
                last_seen.record_change(op, count, [units, aside], now);
            }
        }
        Ok(())
    }

    /// Takes back what a check spent. What Redis does not take at once is tried in the background.
    pub async fn take_back(self: &Arc<Self>, reversal: Reversal) {
        let lists = [(Operation::Correct, reversal.to_lower), (Operation::Undo, reversal.to_undo)];
        for (operation, mut entries) in lists {
            entries.sort_by_key(|entry| entry.key.digest);
            for step in self.by_slot(&entries) {
                let marker = Marker::random(step[0].key.digest, GOOD_FOR);
                let job = self.job(operation, Some(marker), step);
                if self.change_counts(job.clone()).await.is_err() {
                    self.link.context.runtime.spawn(self.clone().keep_trying(job));
                }
            }
        }
    }

    /// The job's marker makes it count once. If it never gets through, its check stays counted.
    async fn keep_trying(self: Arc<Self>, job: Job) {
        while !job.is_outdated(self.link.context.clock.now()) {
            tokio::time::sleep(RETRY_PAUSE).await;
            if self.change_counts(job.clone()).await.is_ok() {
                return;
            }
        }
    }

    /// Splits entries that are sorted by digest into those that one job can hold.
    fn by_slot<'e>(&self, entries: &'e [Entry]) -> impl Iterator<Item = &'e [Entry]> {
        entries.chunk_by(|a, b| self.link.can_share_job(a.key.digest, b.key.digest))
    }

    fn job(&self, operation: Operation, marker: Option<Marker>, entries: &[Entry]) -> Job {
        let made_at = self.link.context.clock.now();
        Job { operation, marker, entries: entries.into(), made_at, good_for: GOOD_FOR }
    }

    async fn change_counts(&self, job: Job) -> JobResult {
        let keys: PerEntry<_> = job.entries.iter().map(|entry| entry.key).collect();
        let replies = self.link.submit(job).await?;
        self.refusals.invalidate(keys.into_iter());
        Ok(replies)
    }
}

/// The entries that make `op`, each with the counts that it changes.
fn entries_for(op: &Op, now: Timestamp) -> impl Iterator<Item = ((&Op, &[Count]), Entry)> {
    let is_take = matches!(op, Op::Take { .. });
    let per_entry = op.counts().chunks(if is_take { usize::MAX } else { 1 });
    per_entry.enumerate().map(move |(index, counts)| {
        let count = &counts[0];
        let params =
            |change, units| Params::for_change(change, units, ttl_secs(count.expires.since(now)));
        let params = match *op {
            Op::Add { units, .. } => params(Change::Add, units),
            Op::Take { units, .. } => params(Change::Take, signed(units)),
            Op::RaiseTo { units, .. } => params(Change::RaiseTo, signed(units)),
            Op::Draw { limits, units, .. } => Params {
                limit: limits.get(index).copied().unwrap_or(MAX_COUNT),
                link: if index == 0 { Link::Draws } else { Link::Reserve },
                ..params(Change::Add, signed(units))
            },
            // A `Put` has no counts.
            Op::Clear { .. } | Op::Put { .. } => params(Change::Clear, 0),
        };
        let others = match is_take {
            true => counts[1..].iter().map(|later| later.id.into()).collect(),
            false => vec![count.id.aside().into()],
        };
        ((op, counts), Entry { others, ..Entry::plain(count.id.into(), params) })
    })
}

/// A check that timed out has been decided without Redis, and a node that counted it will add it
/// later. So whatever its late call spent must not stay. Runs until the store is dropped.
pub(crate) async fn take_back_late_spends(
    store: Weak<Counts>,
    mut late_spends: mpsc::Receiver<Reversal>,
) {
    while let Some(reversal) = late_spends.recv().await
        && let Some(store) = store.upgrade()
    {
        store.take_back(reversal).await;
    }
}
