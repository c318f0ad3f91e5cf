//! What the checks and the store's two threads share.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{OnceCell, SetOnce};

use super::folder::Folder;
use crate::rule::RuleId;
use crate::store::memory::record::{Record, RecordId};
use crate::store::patience::within;
use crate::store::rows::Row;
use crate::{StoreError, Timestamp};

/// A commit that takes this long is an outage.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The latest record of each thing. So it never holds more than memory does, however long it waits.
pub(super) type Records = HashMap<RecordId, Record>;

pub(super) struct Shared {
    /// Held while memory changes, so that a commit has all of a check or none of it.
    pub pending: Mutex<Pending>,
    pub wake_writer: Condvar,
    pub on_system_clock: AtomicBool,
    /// Whether there is an `outage`, for checks to read without a lock.
    is_down: AtomicBool,
    outage: Mutex<Option<StoreError>>,
    pub folder: Folder,
}

#[derive(Default)]
pub(super) struct Pending {
    /// What has changed since the writer last looked, and the commit that will write it.
    pub changes: Records,
    pub commit: Arc<Commit>,
    pub rows: Vec<Row>,
    /// Whether a request waits for that commit.
    pub is_wanted: bool,
    pub is_closing: bool,
    /// What the disk held at the start for rules that no check has named yet, oldest first. Memory
    /// can take a rule's records only with the rule itself.
    pub unclaimed: HashMap<RuleId, Vec<Record>>,
}

#[derive(Default)]
pub(super) struct Commit {
    pub outcome: SetOnce<Result<(), StoreError>>,
    /// One request waits for the writer, and the others wait here for that one. Waking a task from
    /// another thread costs a system call.
    relayed: OnceCell<Result<(), StoreError>>,
}

impl Shared {
    pub fn new(folder: Folder, records: impl Iterator<Item = Record>) -> Self {
        let mut pending = Pending::default();
        for record in records {
            pending.unclaimed.entry(record.rule()).or_default().push(record);
        }
        Self {
            pending: Mutex::new(pending),
            wake_writer: Condvar::new(),
            on_system_clock: AtomicBool::new(false),
            is_down: AtomicBool::new(false),
            outage: Mutex::default(),
            folder,
        }
    }

    /// Has the writer make `commit`, and waits for it.
    pub async fn complete(&self, commit: &Arc<Commit>) -> Result<(), StoreError> {
        let ask_writer = || async {
            // Lets the other requests that are ready join this commit.
            tokio::task::yield_now().await;
            self.ask_for(commit);
            let outcome = within(COMMIT_TIMEOUT, commit.outcome.wait()).await;
            outcome.map_err(|_| self.fail("the disk does not answer"))?.clone()
        };
        commit.relayed.get_or_init(ask_writer).await.clone()
    }

    fn ask_for(&self, commit: &Arc<Commit>) {
        let mut pending = self.pending.lock();
        pending.is_wanted |= Arc::ptr_eq(&pending.commit, commit);
        drop(pending);
        self.wake_writer.notify_one();
    }

    /// The time by which records expire. On virtual time only each rule's own clock tells.
    pub fn expiry_time(&self) -> Timestamp {
        if self.on_system_clock.load(Relaxed) { Timestamp::now() } else { Timestamp::default() }
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    pub fn require_up(&self) -> Result<(), StoreError> {
        if self.is_down() { self.outage.lock().clone().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Starts an outage, or goes on with one.
    pub fn fail(&self, cause: impl Display) -> StoreError {
        let folder = self.folder.path.display();
        let error = StoreError::Unavailable(format!("cannot write to {folder}: {cause}"));
        if self.set_outage(Some(error.clone())) {
            tracing::warn!("the store is down, and on_store_error decides: {error}");
        }
        error
    }

    pub fn recover(&self) {
        if self.is_down() && self.set_outage(None) {
            tracing::info!("the store in {} is back", self.folder.path.display());
        }
    }

    /// Says whether that began or ended an outage.
    fn set_outage(&self, error: Option<StoreError>) -> bool {
        let mut outage = self.outage.lock();
        *outage = error;
        self.is_down.swap(outage.is_some(), Relaxed) != outage.is_some()
    }
}
