//! Folds the journal into the tables, and deletes what has expired. It works in short steps, so
//! that commits get in between.
//!
//! A crash at any step does no harm. The journal loses its rows only once the tables have them, and
//! the oldest first, so a start that reads the tables and then the journal finds the latest records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Fault;
use super::database::Database;
use crate::Timestamp;
use crate::store::memory::record::{Record, RecordId};

/// A round starts this long after the last, or once the journal has gained this many records. A key
/// is written to its table once in a round, however many requests it made.
const INTERVAL: Duration = Duration::from_secs(5);
const MAX_JOURNAL_RECORDS: usize = 250_000;
/// The least rows that a step handles. That takes about a millisecond.
const STEP_ROWS: usize = 256;

#[derive(Default)]
pub(super) struct Tidying {
    /// The latest of the records that the journal has gained since the last round started.
    unfolded: BTreeMap<RecordId, Record>,
    gained: usize,
    gained_since_step: usize,
    last_start: Option<Instant>,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    Resting,
    Folding {
        records: BTreeMap<RecordId, Record>,
        last_row: i64,
    },
    Trimming {
        last_row: i64,
    },
    Expiring,
}

impl Tidying {
    /// Takes note of records that are in the journal, oldest first.
    pub fn add(&mut self, records: impl ExactSizeIterator<Item = Record>) {
        self.gained += records.len();
        self.gained_since_step += records.len();
        self.unfolded.extend(records.map(|record| (record.id(), record)));
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.stage, Stage::Resting)
    }

    /// Does a little work, if any is due. After a failure, the next step tries the same again.
    pub fn step(&mut self, database: &mut Database, now: Timestamp) -> Result<(), Fault> {
        // More than arrived, so that a round ends under any load.
        let rows = STEP_ROWS + 2 * std::mem::take(&mut self.gained_since_step);
        match &mut self.stage {
            Stage::Resting => {
                let is_due = self.last_start.is_none_or(|start| start.elapsed() >= INTERVAL);
                if is_due || self.gained >= MAX_JOURNAL_RECORDS {
                    self.gained = 0;
                    self.last_start = Some(Instant::now());
                    let records = std::mem::take(&mut self.unfolded);
                    self.stage = Stage::Folding { records, last_row: database.last_row() };
                }
            }
            Stage::Folding { records, last_row } if records.is_empty() => {
                self.stage = Stage::Trimming { last_row: *last_row };
            }
            Stage::Folding { records, .. } => {
                let next = records.values().take(rows);
                database.fold(next.filter(|record| !record.has_expired(now)))?;
                for _ in 0..rows {
                    records.pop_first();
                }
            }
            Stage::Trimming { last_row } => {
                if !database.trim_journal(*last_row, STEP_ROWS)? {
                    self.stage = Stage::Expiring;
                }
            }
            Stage::Expiring => {
                if database.drop_expired_rows(now, rows)? {
                    return Ok(());
                }
                if !database.drop_expired(now, rows)? {
                    self.stage = Stage::Resting;
                }
            }
        }
        Ok(())
    }
}
