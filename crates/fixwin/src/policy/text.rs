//! Numbers, lengths of time, address ranges, paths and keys, as a policy reads and writes them.
//!
//! The errors are messages for whoever wrote the text, and may quote it.

pub use super::condition::parse_range;
pub use super::key::{joined, label};
pub use super::normalize::{fold_case, path as normalize_path};
pub use super::number::{counted, delay, duration, grouped, scaled, whole, without_separators};
pub use super::wait::parse_wait;
