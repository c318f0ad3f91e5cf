//! Where counts are kept: in memory, on disk, in Redis, or in any of them behind a [`Backend`](crate::Backend).

pub(crate) mod backend;
#[cfg(feature = "file")]
pub(crate) mod file;
#[cfg(feature = "policy")]
pub(crate) mod kept;
pub(crate) mod memory;
#[cfg(any(feature = "file", feature = "redis"))]
mod outage;
#[cfg(feature = "redis")]
mod patience;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "policy")]
pub(crate) mod settlement;
mod waiting;

/// Whether a check spends what fits, or only looks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Spend,
    Peek,
}
