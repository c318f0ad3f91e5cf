//! Keys as they are stored, and as they are shown.

use std::collections::BTreeMap;
use std::fmt;

use smallvec::SmallVec;

use crate::{Charge, Key, Rule};

/// A digest of a key's values, so that no secret reaches a store or a receipt.
pub type KeyDigest = [u8; 16];

/// A store keeps no more of a value, because a client may choose it and the store holds it for long.
const MAX_KEPT_BYTES: usize = 512;

/// The key under which a policy counts these values of a rule's `per` attributes.
///
/// A policy stores a digest of the values, so `rule.key("ann")` is another counter than the one
/// that `fixwin serve` keeps for `ann`. This names the server's:
///
/// ```
/// use fixwin::{Limit, Rule, policy};
///
/// // In the server's policy: { name: core, limit: 100, window: 1m, per: user }
/// let core = Rule::new("core", Limit::per_minute(100));
/// let charge = core.key(policy::key(["ann"]));
/// ```
///
/// Give the values in the order of `per`, and as the policy spells them: a path in lower case, an
/// IPv6 client as `2001:db8::/64`. [`Policy::plan`](super::Policy::plan) does that for you.
pub fn key(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Key<'static> {
    values.into_iter().collect::<KeyValues>().digest().into()
}

/// That of one value starts with the short digest that labels show for it.
pub(super) fn digest(bytes: &[u8]) -> KeyDigest {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// The values that make up one key, each after its length.
///
/// The digest of these bytes is part of the format of stored keys, so they must never change.
#[derive(Clone, Default)]
pub struct KeyValues(SmallVec<[u8; 32]>);

impl KeyValues {
    pub(crate) fn push(&mut self, value: &[u8]) {
        self.0.extend_from_slice(&(value.len() as u32).to_be_bytes());
        self.0.extend_from_slice(value);
    }

    /// The values, in order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let (value, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            rest = after;
            Some(value)
        })
    }

    /// The digest that a store knows the key by.
    pub fn digest(&self) -> KeyDigest {
        digest(&self.0)
    }
}

impl<V: AsRef<[u8]>> FromIterator<V> for KeyValues {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let mut key = Self::default();
        values.into_iter().for_each(|value| key.push(value.as_ref()));
        key
    }
}

/// Which of a rule's counters a charge goes to.
#[derive(Clone)]
pub enum CounterKey {
    /// The one counter for everybody.
    Shared,
    /// A policy's key. The values are kept only to label it.
    Digest(KeyDigest, KeyValues),
    /// A policy's key whose values are not known, with the label that they had.
    Labelled(KeyDigest, Box<str>),
    /// That of the requests from this address which lack their key.
    Address(KeyDigest, Box<str>),
    /// A key that a program chose, which the store gets unchanged.
    Verbatim(SmallVec<[u8; 16]>),
}

impl CounterKey {
    /// No key has an empty value, so none can pose as this one.
    pub(crate) fn of_address(address: &str) -> Self {
        Self::Address(KeyValues::from_iter(["", address]).digest(), address.into())
    }

    /// The bytes that the store knows the key by. The shared counter has none.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Shared => None,
            Self::Digest(digest, _) | Self::Labelled(digest, _) | Self::Address(digest, _) => {
                Some(digest)
            }
            Self::Verbatim(bytes) => Some(bytes),
        }
    }

    /// The digest, if this is a policy's key.
    pub fn digest(&self) -> Option<KeyDigest> {
        match self {
            Self::Digest(digest, _) | Self::Labelled(digest, _) | Self::Address(digest, _) => {
                Some(*digest)
            }
            Self::Shared | Self::Verbatim(_) => None,
        }
    }

    pub(crate) fn charge<'a>(&'a self, rule: &'a Rule) -> Charge<'a> {
        self.bytes().map_or(rule.shared(), |bytes| rule.key(bytes))
    }

    /// The values by name. One that may be a secret is a digest, which starts as its label does.
    pub(super) fn exported(&self, parts: &[KeyPart]) -> Option<BTreeMap<String, String>> {
        let text = |value: &[u8], part: &KeyPart| {
            let text = String::from_utf8_lossy(value);
            match part.shown {
                Shown::AsText if text.len() <= MAX_KEPT_BYTES => text.into_owned(),
                Shown::AsText => format!("{}…", &text[..text.floor_char_boundary(MAX_KEPT_BYTES)]),
                _ => format!("#{:032x}", u128::from_be_bytes(digest(value))),
            }
        };
        match self {
            Self::Digest(_, values) => Some(
                values
                    .iter()
                    .zip(parts)
                    .map(|(value, part)| (part.name.clone(), text(value, part)))
                    .collect(),
            ),
            Self::Shared | Self::Address(..) => Some(BTreeMap::new()),
            Self::Labelled(..) | Self::Verbatim(_) => None,
        }
    }

    /// The values that may be shown and can be kept exactly, by name. `None` if there are none.
    pub(crate) fn shown(&self, parts: &[KeyPart]) -> Option<BTreeMap<String, String>> {
        let Self::Digest(_, values) = self else { return None };
        let exact = values.iter().zip(parts).filter_map(|(value, part)| {
            let is_kept = part.shown == Shown::AsText && value.len() <= MAX_KEPT_BYTES;
            Some((part.name.clone(), str::from_utf8(value).ok().filter(|_| is_kept)?.to_owned()))
        });
        Some(BTreeMap::from_iter(exact)).filter(|shown| !shown.is_empty())
    }

    pub(super) fn label(&self, parts: &[KeyPart]) -> String {
        match self {
            Self::Shared => "everybody".to_owned(),
            Self::Labelled(_, label) => label.to_string(),
            Self::Address(_, address) => format!("{address} without a key"),
            Self::Verbatim(bytes) => label(bytes, false),
            Self::Digest(_, values) => {
                let shown = values.iter().zip(parts).filter_map(|(value, part)| match part.shown {
                    Shown::AsText => Some(label(value, true)),
                    Shown::AsDigest => Some(label(value, false)),
                    Shown::Not => None,
                });
                joined(&Vec::from_iter(shown))
            }
        }
    }
}

impl From<KeyValues> for CounterKey {
    fn from(values: KeyValues) -> Self {
        Self::Digest(values.digest(), values)
    }
}

impl From<Key<'_>> for CounterKey {
    fn from(key: Key<'_>) -> Self {
        Self::Verbatim(SmallVec::from_slice(key.as_bytes()))
    }
}

/// Keys are often tokens, so they stay out of logs.
impl fmt::Debug for CounterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Shared) { "Shared" } else { "Key(..)" })
    }
}

/// One of the values that make up a rule's keys.
#[derive(Debug, Clone)]
pub struct KeyPart {
    /// What the value is called. In a policy, that is the attribute's name.
    pub name: String,
    /// How the value appears in logs, pages and reports.
    pub shown: Shown,
}

/// How a value appears in logs, pages and reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shown {
    /// It is no secret.
    AsText,
    /// It may be a secret.
    AsDigest,
    /// It is the same for all of the rule's keys.
    Not,
}

/// A value, fit for a log: a short digest such as `#82b79bc2`, unless `may_show`. Then it is the
/// first 120 bytes of the text, with control characters escaped so that it cannot steer a terminal.
pub fn label(value: &[u8], may_show: bool) -> String {
    const MAX_BYTES: usize = 120;
    if !may_show {
        let [a, b, c, d, ..] = *blake3::hash(value).as_bytes();
        return format!("#{:08x}", u32::from_be_bytes([a, b, c, d]));
    }
    let text = String::from_utf8_lossy(&value[..value.len().min(MAX_BYTES)]);
    let text = text.escape_debug().to_string().replace("\\'", "'");
    format!("{text}{}", if value.len() > MAX_BYTES { "…" } else { "" })
}

/// The label of a key whose values have these `labels`. Among several, one with a space is quoted, so that
/// no two keys look alike.
pub fn joined(labels: &[String]) -> String {
    let quoted = |it: &String| {
        if labels.len() > 1 && it.contains(' ') { format!("\"{it}\"") } else { it.clone() }
    };
    Vec::from_iter(labels.iter().map(quoted)).join(" ")
}
