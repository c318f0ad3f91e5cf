//! What the `fixwin` binary needs beyond the public API. Any release may change these items, so no
//! other program should use them.

pub use crate::charge::Role;

pub use crate::http::grpc::for_client as grpc_error_for_client;
pub use crate::policy::block::Block;
pub use crate::policy::condition::parse_range;
pub use crate::policy::describe::Detail;
pub use crate::policy::glob::Glob;
pub use crate::policy::http_request::{HttpRequest, host_of};
pub use crate::policy::key::{CounterKey, KeyDigest, KeyPart, KeyValues, Shown, label};
pub use crate::policy::merge::Merger;
pub use crate::policy::meter::{AmountSource, Meter};
pub use crate::policy::normalize::{fold_case, path as normalize_path};
pub use crate::policy::number::{counted, delay, duration, grouped, whole, without_separators};
pub use crate::policy::plan::Action;
pub use crate::policy::request::Request;
pub use crate::policy::rule::PolicyRule;
pub use crate::policy::wait::parse_wait;
pub use crate::policy::yaml::{Document, Mistake};
