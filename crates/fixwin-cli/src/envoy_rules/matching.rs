use std::iter::once;

use fixwin::policy::{CounterKey, KeyPart, KeyValues, PolicyRule, Shown};
use smallvec::SmallVec;

use super::{Choices, Descriptor, EnvoyRules, RateLimit};

/// The keys and values of one descriptor of a request.
pub type Entries<'a> = SmallVec<[(&'a [u8], &'a [u8]); 4]>;

pub struct Match<'r> {
    pub limit: &'r RateLimit,
    /// The descriptor that each entry matched.
    path: SmallVec<[&'r Descriptor; 4]>,
}

impl EnvoyRules {
    pub fn has_domain(&self, domain: &str) -> bool {
        self.domains.contains_key(domain)
    }

    /// Follows the entries down the tree, one level each, and gives the limit of the last. If an
    /// entry matches nothing there is no limit, even where another choice above would have had one.
    pub fn find(&self, domain: &str, entries: &Entries<'_>) -> Option<Match<'_>> {
        let mut level = self.domains.get(domain)?;
        let mut path = SmallVec::<[&Descriptor; 4]>::new();
        for (key, value) in entries {
            let descriptor = level.get(*key)?.best_for(value)?;
            level = &descriptor.children;
            path.push(descriptor);
        }
        Some(Match { limit: path.last()?.limit.as_ref()?, path })
    }

    /// The key under `rule` of a descriptor with these values. A value that the file fixes may be
    /// left out. An error goes on from the rule's name, as in "needs user".
    pub fn key_under<'a>(
        &'a self,
        rule: &PolicyRule,
        value_of: impl Fn(&str) -> Option<&'a str>,
    ) -> Result<CounterKey, String> {
        let path = self.paths.get(rule.name()).ok_or("is not in the rule files")?;
        let mut entries = Entries::new();
        for (key, only_value) in &path.steps {
            let value = value_of(key).or(only_value.as_deref());
            entries.push((key.as_bytes(), value.ok_or_else(|| format!("needs {key}"))?.as_bytes()));
        }
        let leads_to_rule = |found: &Match<'_>| {
            found.limit.rule.as_ref().is_some_and(|other| other.name() == rule.name())
        };
        let found = self.find(&path.domain, &entries).filter(leads_to_rule);
        Ok(found.ok_or("does not count these values")?.key(&path.domain, &entries))
    }
}

impl Choices {
    fn best_for(&self, value: &[u8]) -> Option<&Descriptor> {
        let by_wildcard = || {
            let (_, descriptor) = self.wildcards.iter().find(|(glob, _)| glob.matches(value))?;
            Some(descriptor)
        };
        self.exact.get(value).or_else(by_wildcard).or(self.any.as_ref())
    }
}

impl Match<'_> {
    pub fn key(&self, domain: &str, entries: &Entries<'_>) -> CounterKey {
        let steps = entries.iter().zip(&self.path);
        counter_key(
            domain,
            steps.map(|(&(key, value), step)| {
                (key, step.shared_as.as_ref().map_or(value, |pattern| pattern.as_bytes()))
            }),
        )
    }
}

/// The domain, and then the key and value of each entry.
pub fn counter_key<'a>(
    domain: &'a str,
    entries: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> CounterKey {
    let entries = entries.flat_map(|(key, value)| [key, value]);
    once(domain.as_bytes()).chain(entries).collect::<KeyValues>().into()
}

/// How to show a [`counter_key`] whose entries have these keys.
pub(super) fn key_parts(entries: impl Iterator<Item = KeyPart>) -> Vec<KeyPart> {
    let constant = |name: &str| KeyPart { name: name.to_owned(), shown: Shown::Not };
    let entries = entries.flat_map(|value| [constant(&value.name), value]);
    once(constant("domain")).chain(entries).collect()
}
