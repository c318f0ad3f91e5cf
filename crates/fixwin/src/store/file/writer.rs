//! The thread that commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Fault;
use super::commit::{Commit, Records, Shared};
use super::database::Database;
use super::syncer::Syncer;
use super::tidying::Tidying;
use crate::Timestamp;
use crate::store::rows::Row;

/// How often changes that no request waits for are committed, and a failing disk is tried again.
const TICK: Duration = Duration::from_millis(250);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    pub database: Arc<Mutex<Database>>,
    pub syncer: Arc<Syncer>,
    pub tidying: Tidying,
    /// Taken from what is pending, and not yet in the journal. Only a failure leaves any here.
    pub unwritten: Records,
    pub unwritten_rows: Vec<Row>,
    pub last_pruned: Instant,
}

impl Writer {
    pub fn run(mut self) {
        loop {
            let (commit, is_closing) = self.take_changes();
            let outcome = self.append().map_err(|fault| self.shared.fail(fault));
            let is_written = outcome.is_ok();
            let _ = commit.outcome.set(outcome);
            if is_closing {
                return;
            }
            if is_written {
                self.tidy();
            }
            self.prune_unclaimed();
        }
    }

    /// Waits until there is work. Returns the commit to make, and whether it is the last.
    fn take_changes(&mut self) -> (Arc<Commit>, bool) {
        let mut pending = self.shared.pending.lock();
        let can_tidy = !self.tidying.is_resting() && !self.shared.is_down();
        if !(pending.is_wanted || pending.is_closing || can_tidy) {
            self.shared.wake_writer.wait_for(&mut pending, TICK);
        }
        pending.is_wanted = false;
        let changes = std::mem::take(&mut pending.changes);
        self.unwritten_rows.append(&mut pending.rows);
        let taken = (std::mem::take(&mut pending.commit), pending.is_closing);
        drop(pending);

        if self.unwritten.is_empty() {
            self.unwritten = changes;
        } else {
            let now = self.shared.expiry_time();
            self.unwritten.extend(changes);
            self.unwritten.retain(|_, record| !record.has_expired(now));
        }
        taken
    }

    fn append(&mut self) -> Result<(), Fault> {
        if !self.unwritten_rows.is_empty() {
            self.database.lock().write_rows(&mut self.unwritten_rows, Timestamp::now())?;
            self.unwritten_rows = Vec::new();
        }
        if !self.unwritten.is_empty() {
            self.database.lock().append(self.unwritten.values())?;
            self.tidying.add(std::mem::take(&mut self.unwritten).into_values());
        }
        Ok(())
    }

    /// An outage ends only when tidying and syncing work too, or the store would go up and down.
    fn tidy(&mut self) {
        let tidied = self.tidying.step(&mut self.database.lock(), self.shared.expiry_time());
        match tidied.err().map(|fault| fault.to_string()).or_else(|| self.syncer.failure()) {
            Some(cause) => drop(self.shared.fail(cause)),
            None => self.shared.recover(),
        }
    }

    /// Frees the records of rules that have left the policy, as they expire.
    fn prune_unclaimed(&mut self) {
        if self.last_pruned.elapsed() >= PRUNE_INTERVAL {
            self.last_pruned = Instant::now();
            let now = self.shared.expiry_time();
            for records in self.shared.pending.lock().unclaimed.values_mut() {
                records.retain(|record| !record.has_expired(now));
                records.shrink_to_fit();
            }
        }
    }
}
