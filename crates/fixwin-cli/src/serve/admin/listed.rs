//! The keys that pages and logs list. A label cannot be turned back into a key's values, so a key is
//! found by its label only while the node remembers it: from a refusal, an adjustment or a ban.

use std::collections::{BTreeMap, HashMap};

use fixwin::policy::{CounterKey, KeyDigest};

use super::rules::{Rules, SourcedRule};
use crate::serve::node::Node;
use crate::serve::reply::Problem;
use crate::serve::wire::hex;

/// The most keys that one search finds.
const MAX_FOUND: usize = 50;

pub struct ListedKey<'r> {
    pub under: SourcedRule<'r>,
    pub digest: KeyDigest,
    pub label: String,
}

impl ListedKey<'_> {
    pub fn key(&self) -> CounterKey {
        CounterKey::Labelled(self.digest, self.label.as_str().into())
    }
}

/// The remembered keys whose digest and label are `wanted`.
pub fn search<'r>(
    node: &Node,
    rules: &'r Rules,
    wanted: impl Fn(KeyDigest, &str) -> bool,
) -> Vec<ListedKey<'r>> {
    let by_counters: HashMap<_, _> = rules.all().map(|it| (it.rule.rule.id(), it)).collect();
    let by_id: HashMap<_, _> = rules.all().map(|it| (it.rule.id(), it)).collect();
    let mut found = BTreeMap::new();
    let mut consider = |rule: Option<&SourcedRule<'r>>, digest, label: &str| {
        if let Some(&under) = rule.filter(|_| found.len() < MAX_FOUND && wanted(digest, label)) {
            let key = ListedKey { under, digest, label: label.to_owned() };
            found.insert((digest, under.rule.rule.id()), key);
        }
    };
    for (rule, digest, label) in node.metrics.recent_refusals.lock().keys() {
        consider(by_counters.get(&rule), digest, label);
    }
    for tracked in node.metrics.rules.all().iter() {
        for offender in tracked.stats.most_refused.lock().top(usize::MAX) {
            consider(by_id.get(tracked.rule.id()), offender.key, &offender.label);
        }
    }
    for bans in [true, false] {
        for adjustment in node.engine.admin().list_adjustments(bans) {
            if let Some(counter) = adjustment.counter()
                && let Some(digest) = counter.key
            {
                consider(by_id.get(counter.rule.as_str()), digest, &counter.label);
            }
        }
    }
    found.into_values().collect()
}

/// The key with this digest. If the node does not remember its label, the digest stands in.
pub fn find<'r>(
    node: &Node,
    rules: &Rules,
    under: SourcedRule<'r>,
    digest: KeyDigest,
) -> ListedKey<'r> {
    let known = search(node, rules, |other, _| other == digest).pop();
    ListedKey { under, digest, label: known.map_or_else(|| hex(digest), |known| known.label) }
}

/// Whether `value` looks like `#d18e0adc`, as a value that may be a secret is shown.
pub fn is_short_digest(value: &str) -> bool {
    let digits = value.strip_prefix('#').unwrap_or_default();
    digits.len() == 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub fn parse_digest(hex: &str) -> Result<KeyDigest, Problem> {
    let number = u128::from_str_radix(hex, 16);
    number
        .map(u128::to_be_bytes)
        .map_err(|_| Problem::bad_request("key: this is not a key's digest"))
}
