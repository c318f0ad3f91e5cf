//! The keys that pages and logs list. A digest cannot be turned back into a key's values, so those are
//! known only where something has kept them: a refusal, an adjustment, or a window's table of keys.

use std::collections::BTreeMap;

use fixwin::admin::Counter;
use fixwin::policy::{CounterKey, KeyDigest, KeyValues, PlannedCharge, Shown, text};

use super::rules::{Rules, SourcedRule};
use crate::serve::node::Node;
use crate::serve::observe::RefusedKey;
use crate::serve::reply::Problem;
use crate::serve::wire::hex;

/// `#` and eight hex digits.
const SHORT_DIGEST_BYTES: usize = 9;

/// Some of a key's values by name, as pages show them: exactly, or as a short digest.
pub type Clues = BTreeMap<String, String>;

/// What is known of the key with this digest. If nothing is, the digest stands in for its label.
pub async fn identify(
    node: &Node,
    rules: &Rules,
    under: SourcedRule<'_>,
    digest: KeyDigest,
    refused: &[RefusedKey],
) -> Counter {
    let (admin, unlabelled) =
        (node.engine.admin(), CounterKey::Labelled(digest, hex(digest).into()));
    let alike = Vec::from_iter(
        rules
            .all()
            .filter(|it| it.shares_keys_with(under))
            .map(|it| PlannedCharge::new(it.rule, unlabelled.clone())),
    );
    let is_it =
        |key: &&Counter| key.key == Some(digest) && alike.iter().any(|it| it.rule.id() == key.rule);
    let adjustments = Vec::from_iter(alike.iter().flat_map(|charge| admin.adjustments_of(charge)));
    let known =
        refused.iter().map(|it| &it.key).chain(adjustments.iter().filter_map(|it| it.counter()));
    let best =
        known.filter(is_it).max_by_key(|key| (key.attributes.is_some(), key.label != hex(digest)));
    let mut key =
        best.cloned().unwrap_or_else(|| Counter::of(&PlannedCharge::new(under.rule, unlabelled)));
    for charge in &alike {
        if key.attributes.is_none()
            && let Some(listed) = admin.listed_attributes(charge).await.filter(|it| !it.is_empty())
        {
            key.label = label_of(under, &listed);
            key.attributes =
                Some(listed.into_iter().filter(|(name, _)| !is_hidden(under, name)).collect());
        }
    }
    key
}

/// The label of a key that an export has these `attributes` for.
pub fn label_of(under: SourcedRule<'_>, attributes: &Clues) -> String {
    let value = |name: &String| {
        let value = attributes.get(name).map_or("", String::as_str);
        if is_hidden(under, name) {
            shortened(value).to_owned()
        } else {
            text::label(value.as_bytes(), true)
        }
    };
    text::joined(&Vec::from_iter(names_in_label(under).map(value)))
}

/// All that `key` tells of its values.
pub fn clues_of(under: SourcedRule<'_>, key: &Counter) -> Clues {
    let hidden = names_in_label(under).filter(|name| is_hidden(under, name)).cloned();
    let shown = key.attributes.clone().unwrap_or_default();
    let mut digests = Vec::from_iter(key.label.split(' ').filter(|word| is_short_digest(word)));
    // A client can give a shown value the look of a digest.
    for word in shown.values().flat_map(|value| value.split(' ')) {
        if let Some(at) = digests.iter().position(|digest| *digest == word) {
            digests.remove(at);
        }
    }
    hidden.zip(digests.into_iter().map(str::to_owned)).chain(shown).collect()
}

/// `key` as a charge's. With all its values at hand, what is made for it can list them.
pub fn counter_key(under: SourcedRule<'_>, key: &Counter) -> CounterKey {
    let (names, known) = (under.rule.key_names(), key.attributes.clone().unwrap_or_default());
    let values: KeyValues = names.iter().filter_map(|name| known.get(name)).collect();
    match key.key {
        Some(digest) if digest == values.digest() => values.into(),
        Some(digest) => CounterKey::Labelled(digest, key.label.as_str().into()),
        None => CounterKey::Shared,
    }
}

/// A key of an Envoy rule file also has constant parts, which no label shows.
pub fn names_in_label(under: SourcedRule<'_>) -> impl Iterator<Item = &String> {
    under.rule.key_parts.iter().filter(|part| part.shown != Shown::Not).map(|part| &part.name)
}

pub fn is_hidden(under: SourcedRule<'_>, name: &str) -> bool {
    under.rule.key_parts.iter().any(|part| part.name == name && part.shown == Shown::AsDigest)
}

/// Whether `value` looks like `#d18e0adc`, as a value that may be a secret is shown, or like the longer
/// digest of an export.
pub fn is_digest(value: &str) -> bool {
    let digits = value.strip_prefix('#').unwrap_or_default();
    matches!(digits.len(), 8 | 32) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn is_short_digest(value: &str) -> bool {
    value.len() == SHORT_DIGEST_BYTES && is_digest(value)
}

pub fn shortened(digest: &str) -> &str {
    digest.get(..SHORT_DIGEST_BYTES).unwrap_or(digest)
}

pub fn parse_digest(hex: &str) -> Result<KeyDigest, Problem> {
    let number = u128::from_str_radix(hex, 16);
    number
        .map(u128::to_be_bytes)
        .map_err(|_| Problem::bad_request("key: this is not a key's digest"))
}
