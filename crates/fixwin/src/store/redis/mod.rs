//! The Redis store, in layers. Each uses only those after it.
//!
//! 1. `store` is the store's interface.
//! 2. `counts` makes a job of a check or a batch, and a decision of the reply. `rows` has the commands
//!    for all else, and `bulk` those for a copy.
//! 3. `link` queues a job for the primary that holds its keys. The jobs that wait at one moment go
//!    together, usually as one call.
//! 4. `script` names the keys and writes that call. script.lua spends what fits, and replies with the
//!    counts that it found.
//! 5. `net` reaches one server.

mod bulk;
mod counts;
mod link;
mod net;
mod rows;
mod script;
mod store;

pub use net::options::RedisOptions;
pub use store::RedisStore;
