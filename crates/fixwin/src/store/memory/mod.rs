//! The in-memory store.
//!
//! A [`MemoryStore`] spreads its keys over `shards`, each behind its own lock. A shard has `counters`
//! for each rule: a `table` for each of its `windows`, or for a sliding rule, rows of `slices`. Every
//! check is one `transaction`.

#[cfg(feature = "ledger")]
mod apply;
mod counters;
mod counts;

mod newcomers;
#[cfg(feature = "file")]
pub(crate) mod record;
#[cfg(feature = "file")]
mod restore;

mod shards;
mod slices;
mod store;
mod sweeper;
mod table;
mod transaction;
mod windows;

#[cfg(feature = "file")]
pub(crate) use shards::{Secret, lasting_fingerprint};
pub(crate) use store::InMemory;
pub use store::MemoryStore;
use sweeper::Sweeper;

#[cfg(all(feature = "file", feature = "policy", feature = "redis"))]
pub(crate) use apply::APPLIED;
