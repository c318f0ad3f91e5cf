//! Where counts are kept: in memory, on disk or in Redis, each behind one `interface`.
//!
//! A count changes in two ways. A *check* spends what fits its limits. Anything else is a
//! `change`, which no limit refuses and which a store applies once. A
//! [`Backend`](crate::Backend) wraps a store that can fail in `resilient`, which alone knows of outages.

pub(crate) mod backend;
#[cfg(feature = "ledger")]
pub(crate) mod change;
#[cfg(feature = "ledger")]
pub(crate) mod feed;
#[cfg(feature = "file")]
pub(crate) mod file;
#[cfg(feature = "ledger")]
pub(crate) mod interface;
#[cfg(feature = "ledger")]
pub(crate) mod last_seen;
#[cfg(feature = "ledger")]
pub(crate) mod lease;
pub(crate) mod memory;
#[cfg(any(feature = "file", feature = "redis"))]
mod patience;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "ledger")]
pub(crate) mod resilient;
#[cfg(feature = "ledger")]
pub(crate) mod rows;
#[cfg(feature = "ledger")]
pub(crate) mod shelf;
#[cfg(any(feature = "file", feature = "redis"))]
pub(crate) mod tally;

/// Whether a check spends what fits, or only looks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Spend,
    Peek,
}
