//! Changing counts with no regard to limits: refunds, catching up, and taking a check back.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::StoreError;
use crate::store::redis::backlog::{Change, Delivery};
use crate::store::redis::script::job::{
    Attempts, Entry, Failure, Job, Marker, Operation, Params, PerEntry, Reversal,
};
use crate::store::redis::script::periods::ttl_secs;
use crate::store::redis::store::Shared;

/// How long one job of a correction stays good. Taking back is tried for this long.
const GOOD_FOR: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Shared {
    /// Applies the changes of `delivery`, unless an earlier attempt did.
    pub async fn deliver(&self, delivery: &Delivery) -> Result<(), StoreError> {
        let now = self.link.context.clock.now();
        let entry = |change: &Change| {
            Entry::plain(
                change.key,
                Params::for_correction(change.units, ttl_secs(change.expires.since(now))),
            )
        };
        let marker = Marker { key: delivery.marker, ttl_secs: ttl_secs(delivery.marker_life) };
        self.correct(delivery.changes.iter().map(entry).collect(), Some(marker)).await
    }

    /// Adds each entry's cost to its counter. With shards that is one job for each hash slot.
    pub async fn correct(
        &self,
        mut entries: PerEntry<Entry>,
        marker: Option<Marker>,
    ) -> Result<(), StoreError> {
        entries.sort_by_key(|entry| entry.key.digest);
        let mut left = &entries[..];
        let mut attempts = Attempts::default();
        while let Some(step) = self.by_slot(left).next() {
            let mut marker = marker;
            if let Some(marker) = &mut marker {
                marker.key.digest = step[0].key.digest;
            }
            match self.change_counts(self.job(Operation::Correct, marker, step)).await {
                Ok(()) => left = &left[step.len()..],
                Err(failure) => attempts.allow_another(failure)?,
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

    async fn change_counts(&self, job: Job) -> Result<(), Failure> {
        let keys: PerEntry<_> = job.entries.iter().map(|entry| entry.key).collect();
        self.link.submit(job).await?;
        self.refusals.invalidate(keys.into_iter());
        Ok(())
    }
}

/// A check that timed out has been decided without Redis, and a node that counted it will add it
/// later. So whatever its late call spent must not stay. Runs until the store is dropped.
pub(crate) async fn take_back_late_spends(
    store: Weak<Shared>,
    mut late_spends: mpsc::Receiver<Reversal>,
) {
    while let Some(reversal) = late_spends.recv().await
        && let Some(store) = store.upgrade()
    {
        store.take_back(reversal).await;
    }
}
