//! The rule files of envoyproxy/ratelimit: from text to a tree, and from a descriptor to its limit.

mod compile;
mod file;
mod matching;
mod unit;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::file::read_files;
pub use self::matching::{Entries, Match, counter_key};
pub use self::unit::Unit;
use fixwin::policy::{Glob, PolicyRule};

#[derive(Default)]
pub struct EnvoyRules {
    /// One for each descriptor that has a limit.
    pub rules: Vec<Arc<PolicyRule>>,
    pub warnings: Vec<String>,
    domains: HashMap<String, Level>,
    /// By the name of the rule that each leads to.
    paths: HashMap<String, RulePath>,
}

/// The way from a domain to a rule.
struct RulePath {
    domain: String,
    /// The key of each descriptor, and the value that stands in all of its counters' keys, if one does.
    steps: Vec<(String, Option<String>)>,
}

/// Sibling descriptors, by key.
type Level = HashMap<Vec<u8>, Choices>;

/// The descriptors of one key, in the order in which they are tried.
#[derive(Default)]
struct Choices {
    exact: HashMap<Vec<u8>, Descriptor>,
    wildcards: Vec<(Glob, Descriptor)>,
    any: Option<Descriptor>,
}

struct Descriptor {
    /// With `share_threshold`: the pattern, which stands in the key for every value that it matches.
    shared_as: Option<String>,
    limit: Option<RateLimit>,
    children: Level,
}

pub struct RateLimit {
    /// `None` if it is unlimited.
    pub rule: Option<Arc<PolicyRule>>,
    pub name: String,
    pub replaces: Vec<String>,
    pub is_quota: bool,
    pub metadata: serde_json::Map<String, serde_json::Value>,
}
