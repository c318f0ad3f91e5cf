//! Requests that a rule could not count as it would live, for want of their key.

use std::collections::BTreeMap;

use fixwin::policy::PolicyRule;
use fixwin::policy::{Ambiguous, Plan};

use crate::number::counted;

/// How to give replay an attribute that it did not find.
pub const CURE: &str = "log it, or say where it is with --log-format or --field";

#[derive(Debug, Default)]
pub struct MissingKeys {
    /// By the rule's id.
    lacking: BTreeMap<u64, u64>,
    ambiguous: u64,
}

impl MissingKeys {
    pub fn note(&mut self, plan: &Result<Plan, Ambiguous>) {
        let Ok(plan) = plan else { return self.ambiguous += 1 };
        let keyless = plan.charges().iter().filter(|charge| charge.missing_attribute().is_some());
        for rule in plan.skipped().chain(keyless.map(|charge| charge.rule())) {
            *self.lacking.entry(rule.id()).or_default() += 1;
        }
    }

    pub fn rule_warning(&self, rule: &PolicyRule) -> Option<String> {
        let requests = counted(*self.lacking.get(&rule.rule.id())?, "request");
        let (name, key) = (rule.name(), rule.key_names().join(" and "));
        Some(format!(
            "the key of rule {name}, {key}, is missing in {requests}; if clients send it, {CURE}"
        ))
    }

    pub fn ambiguity_warning(&self) -> Option<String> {
        (self.ambiguous > 0).then(|| {
            format!(
                "a key has two different values in {}, which a server would answer with 400; count \
                 by an attribute that has one",
                counted(self.ambiguous, "request")
            )
        })
    }
}
