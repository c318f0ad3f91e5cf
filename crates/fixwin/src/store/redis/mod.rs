//! The Redis store.
//!
//! `check` makes a job, with one entry for each charge (`periods` names its keys). `link` finds the
//! primary that holds those keys (`slot_map`), and queues the job there. The `primary` sends the
//! jobs that are waiting as one `round`, which is usually one call of script.lua (`batch`).
//! The script spends what fits and replies with the counts that it found, from which `check` makes
//! the decision.
//!
//! `fallback` and `backlog` let a node go on while Redis is down. `lease` lets it decide without asking.

#[cfg(feature = "policy")]
mod adjustments;
mod backlog;
mod counts;
mod fallback;
#[cfg(feature = "policy")]
mod kept;
mod lease;
mod link;
#[cfg(feature = "policy")]
mod lister;
mod net;
mod script;
#[cfg(feature = "policy")]
mod settle;
mod store;

pub(crate) use fallback::RedisWithFallback;
pub use net::options::RedisOptions;
pub use store::RedisStore;
