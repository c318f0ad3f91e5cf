//! The rules that an operator can name: the policy's, and those of Envoy's rule files.

use std::sync::Arc;

use fixwin::Policy;
use fixwin::policy::PlannedCharge;
use fixwin::policy::{Action, CounterKey, PolicyRule, Request};
use http::StatusCode;

use crate::envoy_rules::EnvoyRules;
use crate::serve::node::Node;
use crate::serve::observe::RuleSource;
use crate::serve::reply::Problem;
use crate::serve::wire::Attributes;

/// The rules in force at one moment, so that a reload cannot change them in the middle of an answer.
pub struct Rules {
    pub policy: Arc<Policy>,
    files: Arc<EnvoyRules>,
}

#[derive(Clone, Copy)]
pub struct SourcedRule<'r> {
    pub source: RuleSource,
    pub rule: &'r Arc<PolicyRule>,
}

impl Rules {
    pub fn of(node: &Node) -> Self {
        Self {
            policy: node.engine.policy(),
            files: node.envoy_rules.load_full().unwrap_or_default(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = SourcedRule<'_>> {
        let from = |source| move |rule| SourcedRule { source, rule };
        let of_policy = self.policy.rules().iter().map(from(RuleSource::Policy));
        of_policy.chain(self.files.rules.iter().map(from(RuleSource::EnvoyFiles)))
    }

    /// Takes a rule's name as metrics have it, or as pages show it.
    pub fn named(&self, name: &str) -> Result<SourcedRule<'_>, Problem> {
        self.all().find(|it| it.rule.name() == name || it.rule.label() == name).ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, format!("rule: the policy has none named {name:?}"))
        })
    }

    /// The counter that `attributes` name under a rule, whether or not its conditions match.
    pub fn counter(
        &self,
        SourcedRule { source, rule }: SourcedRule<'_>,
        attributes: &Attributes,
    ) -> Result<PlannedCharge, Problem> {
        let bad =
            |cause| Problem::bad_request(format!("attributes: rule {} {cause}", rule.label()));
        let charge = match source {
            RuleSource::Policy => {
                self.policy.charge(rule, &Request::read(&self.policy, attributes))?
            }
            RuleSource::EnvoyFiles => {
                let key = self.files.key_under(rule, |name| attributes.value(name)).map_err(bad)?;
                PlannedCharge::new(rule, key)
            }
        };
        match charge.missing_attribute() {
            Some(missing) if !rule.has_shared_counter() && charge.key.digest().is_none() => {
                Err(bad(format!("needs {missing}")))
            }
            _ => Ok(for_one_unit(charge)),
        }
    }

    /// The counter of `key`. The attributes only choose among the rule's overrides.
    pub fn counter_of_key(
        &self,
        rule: &Arc<PolicyRule>,
        key: CounterKey,
        attributes: &Attributes,
    ) -> PlannedCharge {
        for_one_unit(self.policy.charge_of_key(rule, key, &Request::read(&self.policy, attributes)))
    }

    /// The attributes that are not given, and without which the policy's limit is not certain.
    pub fn deciding(&self, counter: &PlannedCharge, attributes: &Attributes) -> Vec<String> {
        let request = Request::read(&self.policy, attributes);
        self.policy.deciding_attributes(counter, &request, |it| attributes.mentions(it))
    }
}

impl SourcedRule<'_> {
    /// Whether a key of one rule is the same client under the other.
    pub fn shares_keys_with(self, other: Self) -> bool {
        let are_of_policy = self.source == RuleSource::Policy && other.source == RuleSource::Policy;
        Arc::ptr_eq(self.rule, other.rule)
            || (are_of_policy && self.rule.key_names() == other.rule.key_names())
    }

    pub fn describe(self) -> String {
        match self.source {
            RuleSource::Policy => self.rule.describe_briefly().join("; "),
            RuleSource::EnvoyFiles => self.rule.rule.limit().to_string(),
        }
    }
}

/// So that `exceeded` means full, whatever the rule's `cost` is.
fn for_one_unit(mut charge: PlannedCharge) -> PlannedCharge {
    charge.action = Action::Spend(1);
    charge
}
