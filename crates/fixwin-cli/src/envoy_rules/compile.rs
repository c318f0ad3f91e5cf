//! Refuses the files that envoyproxy/ratelimit refuses, and builds the tree.

use std::collections::HashSet;
use std::sync::Arc;

use fixwin::policy::InvalidFile;
use fixwin::policy::text::label;
use fixwin::policy::{Document, Glob, KeyPart, Mistake, PolicyRule, Shown};
use fixwin::{Limit, Rule};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::file::Block;
use super::matching::key_parts;
use super::{Descriptor, EnvoyRules, Level, RateLimit, RulePath, Unit};

const MAX_RULES: usize = 20_000;

impl EnvoyRules {
    pub fn parse(documents: &[Document], merges_domains: bool) -> Result<Self, InvalidFile> {
        let mut builder = Builder::default();
        for document in documents {
            let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
            let root = document.parse(options)?;
            builder.file(&root, merges_domains).map_err(|mistake| document.error(mistake))?;
            let warnings = document.warnings(std::mem::take(&mut builder.warnings));
            builder.built.warnings.extend(warnings);
        }
        Ok(builder.built)
    }
}

#[derive(Default)]
struct Builder {
    built: EnvoyRules,
    /// The `path_names` of every descriptor so far, to find duplicates.
    seen_paths: HashSet<Vec<String>>,
    rule_names: HashSet<String>,
    /// The domain of the file that is being read.
    domain: String,
    /// The warnings about that file.
    warnings: Vec<Mistake>,
    /// The descriptor that is being built, after those above it.
    path: Vec<Step>,
}

/// One descriptor on the way from a domain to a limit.
struct Step {
    key: String,
    /// Empty if the descriptor matches any value.
    value: String,
    is_shared: bool,
    may_show: bool,
}

impl Step {
    /// The value in the keys of all its counters, unless each value has a counter of its own.
    fn only_value(&self) -> Option<String> {
        let is_exact = !self.value.is_empty() && !self.value.contains('*');
        (is_exact || self.is_shared).then(|| self.value.clone())
    }

    /// `KEY_VALUE`, or `KEY` alone.
    fn name(&self, may_show: bool) -> String {
        match self.value.as_str() {
            "" => self.key.clone(),
            value if may_show => format!("{}_{value}", self.key),
            value => format!("{}_{}", self.key, label(value.as_bytes(), false)),
        }
    }
}

impl Builder {
    fn file(&mut self, root: &Spanned<Block>, merges_domains: bool) -> Result<(), Mistake> {
        let block = &root.value;
        let Some(domain) = block.domain.as_ref().filter(|domain| !domain.value.is_empty()) else {
            return Err(Mistake::new(root, "domain", "a file must name its domain"));
        };
        let earlier = self.built.domains.remove(&domain.value);
        if earlier.is_some() && !merges_domains {
            let cause = "another file has it too; --envoy-merge-domains allows that";
            return Err(Mistake::new(domain, "domain", cause));
        }
        if block.has_descriptor_keys() || block.has_limit_keys() {
            self.warn_of_misplaced_key(root, "the top level");
        }
        self.domain.clone_from(&domain.value);
        let mut level = earlier.unwrap_or_default();
        self.add_descriptors(block, &mut level)?;
        self.built.domains.insert(domain.value.clone(), level);
        Ok(())
    }

    fn add_descriptors(&mut self, parent: &Block, level: &mut Level) -> Result<(), Mistake> {
        for written in parent.descriptors.iter().flatten() {
            let block = &written.value;
            let Some(key) = block.key.as_deref().filter(|key| !key.is_empty()) else {
                return Err(Mistake::new(written, "key", "a descriptor must have one"));
            };
            let value = block.value.as_ref().map_or(Ok(""), text_value)?;
            let descriptor = self.descriptor(written, key, value)?;
            let choices = level.entry(key.into()).or_default();
            if value.is_empty() {
                choices.any = Some(descriptor);
            } else if value.contains('*') {
                choices.wildcards.push((Glob::new(value.as_bytes()), descriptor));
            } else {
                choices.exact.insert(value.into(), descriptor);
            }
        }
        Ok(())
    }

    fn descriptor(
        &mut self,
        written: &Spanned<Block>,
        key: &str,
        value: &str,
    ) -> Result<Descriptor, Mistake> {
        let block = &written.value;
        let is_shared = block.share_threshold == Some(true);
        if is_shared && !value.contains('*') {
            return Err(Mistake::new(written, "share_threshold", "it needs a value with a *"));
        }
        if block.has_limit_keys() {
            self.warn_of_misplaced_key(written, "a descriptor");
        }
        let may_show = is_shared || block.value_to_metric == Some(true) || key == "remote_address";
        let step = Step { key: key.to_owned(), value: value.to_owned(), is_shared, may_show };
        let duplicate = |may_show| format!("{} stands twice at this level", step.name(may_show));
        if !self.seen_paths.insert([self.path_names(|_| true), vec![step.name(true)]].concat()) {
            let mistake = Mistake::new(written, "key", duplicate(true));
            return Err(mistake.logged_as(&format!("key: {}", duplicate(may_show))));
        }

        self.path.push(step);
        let limit = block.rate_limit.as_ref().map(|it| self.rate_limit(it, block)).transpose()?;
        let mut children = Level::new();
        self.add_descriptors(block, &mut children)?;
        self.path.pop();
        Ok(Descriptor { shared_as: is_shared.then(|| value.to_owned()), limit, children })
    }

    fn rate_limit(
        &mut self,
        written: &Spanned<Block>,
        descriptor: &Block,
    ) -> Result<RateLimit, Mistake> {
        let block = &written.value;
        if block.has_descriptor_keys() {
            self.warn_of_misplaced_key(written, "rate_limit");
        }
        let limit = limit(written)?;
        if limit.is_some() && self.built.rules.len() == MAX_RULES {
            let cause = format!("there can be at most {MAX_RULES}");
            return Err(Mistake::new(written, "rate_limit", cause));
        }
        let name = block.name.clone().unwrap_or_default();
        let replaces = block.replaces.iter().flatten().map(|entry| replaced_name(entry, &name));
        Ok(RateLimit {
            rule: limit.map(|limit| self.add_rule(limit, descriptor)),
            replaces: replaces.collect::<Result<_, _>>()?,
            name,
            is_quota: descriptor.quota_mode == Some(true),
            metadata: descriptor.metadata.clone().unwrap_or_default(),
        })
    }

    fn add_rule(&mut self, limit: Limit, descriptor: &Block) -> Arc<PolicyRule> {
        let is_shadow = descriptor.shadow_mode == Some(true);
        let mut rule = PolicyRule::new(Rule::new(self.unique_rule_name(), limit).shadow(is_shadow));
        let may_show = |step: &Step| step.may_show || descriptor.detailed_metric == Some(true);
        rule.safe_name = Some(escaped(&self.path_names(may_show).join(".")));
        rule.key_parts = key_parts(self.path.iter().map(|step| KeyPart {
            name: step.key.clone(),
            shown: if may_show(step) { Shown::AsText } else { Shown::AsDigest },
        }));
        let steps = self.path.iter().map(|step| (step.key.clone(), step.only_value())).collect();
        let path = RulePath { domain: self.domain.clone(), steps };
        self.built.paths.insert(rule.name().to_owned(), path);
        let rule = Arc::new(rule);
        self.built.rules.push(rule.clone());
        rule
    }

    /// The name that envoyproxy/ratelimit gives the rule's statistics. Stored counters are named
    /// after it, so it must never change.
    fn unique_rule_name(&mut self) -> String {
        let mut name = escaped(&self.path_names(|_| true).join("."));
        while !self.rule_names.insert(name.clone()) {
            name.push('+');
        }
        name
    }

    /// The domain, and then the name of each step.
    fn path_names(&self, may_show: impl Fn(&Step) -> bool) -> Vec<String> {
        let steps = self.path.iter().map(|step| step.name(may_show(step)));
        std::iter::once(self.domain.clone()).chain(steps).collect()
    }

    fn warn_of_misplaced_key(&mut self, block: &Spanned<Block>, level: &str) {
        let cause = "a key here belongs on another level, and is ignored";
        self.warnings.push(Mistake::new(block, level, cause));
    }
}

/// The limit of a `rate_limit`, or `None` if it is unlimited.
fn limit(written: &Spanned<Block>) -> Result<Option<Limit>, Mistake> {
    let block = &written.value;
    let unit = block.unit.as_ref().and_then(|unit| Unit::named(&unit.value));
    let limit = unit.and_then(|unit| unit.limit(block.requests_per_unit.unwrap_or(0)));
    let is_unlimited = block.unlimited == Some(true);
    let cause = match limit {
        Some(_) if is_unlimited => "an unlimited rate_limit has none",
        None if !is_unlimited => "it is second, minute, hour, day, week, month or year",
        _ => return Ok(limit),
    };
    Err(match &block.unit {
        Some(unit) => Mistake::new(unit, "unit", cause),
        None => Mistake::new(written, "unit", cause),
    })
}

fn replaced_name(entry: &Spanned<Block>, own_name: &str) -> Result<String, Mistake> {
    match entry.value.name.as_deref().unwrap_or_default() {
        "" => Err(Mistake::new(entry, "replaces", "each entry must have a name")),
        name if name == own_name => {
            Err(Mistake::new(entry, "replaces", "a limit cannot replace itself"))
        }
        name => Ok(name.to_owned()),
    }
}

fn text_value(value: &Spanned<String>) -> Result<&str, Mistake> {
    let is_unquoted = value.defined.span().len() == value.value.len() as u64;
    if is_unquoted && value.value.contains('.') && value.value.parse::<f64>().is_ok() {
        let cause = "YAML reads this as a fraction; put it in quotes";
        return Err(Mistake::new(value, "value", cause));
    }
    Ok(&value.value)
}

/// Makes a name safe for a metric's label and for a log.
fn escaped(name: &str) -> String {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');
    utf8_percent_encode(name, UNSAFE).to_string()
}
