//! Doing a caller's request once, however often it is retried, and on whichever node.
//!
//! The first attempt claims a cell that is named after the caller's key, and later writes its outcome
//! there. The cell holds JSON, which is a stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::StoreError;
use crate::policy::Plan;
use crate::store::change::{Batch, BatchId};
use crate::store::resilient::IfDown;
use crate::store::rows::{Row, Table};

/// The name of a claim's cell is this, and then the digest of the caller's key.
pub(super) const CELL_PREFIX: &str = "once ";
/// A claim whose node has died ends after this long. It covers the longest wait of a check.
const CLAIM_LIFE: Duration = Plan::MAX_WAIT.saturating_add(Duration::from_secs(10));

/// What [`Engine::attempt`] found under a caller's key.
#[derive(Debug)]
pub enum Attempt {
    /// The key is new. Do the work, and then end the claim.
    First(Claim),
    /// The work was done, with this outcome.
    Done(String),
    /// An earlier attempt is still under way.
    UnderWay,
    /// The key was used for another request.
    OtherRequest,
}

/// The right to do the work under a caller's key. If it is only dropped, repeats are told that the
/// work is under way, for 70 seconds.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    engine: Engine,
    cell: String,
    entry: Entry,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    /// The digest of the request.
    request: String,
    claimant: BatchId,
    outcome: Option<String>,
}

impl Engine {
    /// Finds out whether `request` was made before under `key`. In an outage a node knows only the
    /// attempts that it has met itself.
    ///
    /// ```
    /// use fixwin::{Attempt, Engine, MemoryStore, Policy};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), fixwin::StoreError> {
    /// let engine = Engine::new(Policy::default(), MemoryStore::new());
    /// if let Attempt::First(claim) = engine.attempt(b"order 7", b"top up ann").await? {
    ///     claim.done("topped up".to_owned(), Duration::from_secs(3600)).await;
    /// }
    /// let repeat = engine.attempt(b"order 7", b"top up ann").await?;
    /// assert!(matches!(repeat, Attempt::Done(outcome) if outcome == "topped up"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the store has no room for the key. It is safe to try again.
    pub async fn attempt(&self, key: &[u8], request: &[u8]) -> Result<Attempt, StoreError> {
        let digest = |bytes| blake3::hash(bytes).to_hex()[..32].to_owned();
        let entry = Entry { request: digest(request), claimant: BatchId::new(), outcome: None };
        let claim =
            Claim { engine: self.clone(), cell: format!("{CELL_PREFIX}{}", digest(key)), entry };
        let put = Batch::put(claim.row(CLAIM_LIFE).unless_present());
        self.store().submit(put, IfDown::Queue).await?;
        let json = self.store().get(Table::Cells, claim.cell.as_bytes()).await?;
        Ok(match json.and_then(|json| serde_json::from_str::<Entry>(&json).ok()) {
            Some(found) if found.claimant == claim.entry.claimant => Attempt::First(claim),
            Some(found) if found.request != claim.entry.request => Attempt::OtherRequest,
            Some(Entry { outcome: Some(outcome), .. }) => Attempt::Done(outcome),
            // With no entry, the earlier attempt has just been given up.
            Some(_) | None => Attempt::UnderWay,
        })
    }
}

impl Claim {
    /// Gives repeats `outcome`, for as long as `life`.
    pub async fn done(mut self, outcome: String, life: Duration) {
        self.entry.outcome = Some(outcome);
        self.engine.submit(Batch::put(self.row(life))).await;
    }

    /// Frees the key, because the work has changed nothing.
    pub async fn give_up(self) {
        self.engine.submit(Batch::put(self.row(Duration::ZERO))).await;
    }

    fn row(&self, life: Duration) -> Row {
        let json = serde_json::to_string(&self.entry).unwrap_or_default();
        Row::new(Table::Cells, self.cell.as_bytes(), json, Some(self.engine.store().now() + life))
    }
}
