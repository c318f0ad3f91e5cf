//! What an operator asks of a policy. Of a key's requests, only some attributes may be known.

use std::sync::Arc;

use super::describe::Detail;
use super::key::CounterKey;
use super::request::Request;
use super::rule::PolicyRule;
use super::{Attribute, PlannedCharge, Policy};
use crate::OnStoreError;

impl Policy {
    /// The charge of `key` under `rule`, at the limit that `request` gets.
    pub fn charge_of_key(
        &self,
        rule: &Arc<PolicyRule>,
        key: CounterKey,
        request: &Request<'_>,
    ) -> PlannedCharge {
        let mut charge = PlannedCharge::new(rule, key);
        charge.apply_overrides(request);
        charge
    }

    /// The attributes that are not known, and could give `charge` the limit of another override.
    pub fn deciding_attributes(
        &self,
        charge: &PlannedCharge,
        request: &Request<'_>,
        is_known: impl Fn(&Attribute) -> bool,
    ) -> Vec<String> {
        let is_unknown = |index| self.attributes.get(index).is_some_and(|it| !is_known(it));
        let earlier =
            charge.rule.overrides.iter().take(charge.override_index.unwrap_or(usize::MAX));
        let possible = earlier.filter(|it| it.when.first_mismatch(request, is_unknown).is_none());
        let clauses = possible.flat_map(|other| &other.when.clauses);
        let unknown = clauses.filter(|clause| is_unknown(clause.index));
        let mut names: Vec<_> = unknown.map(|clause| clause.attribute.to_string()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// What decides in an outage, under the rules that have no choice of their own.
    pub fn on_store_error(&self) -> OnStoreError {
        self.on_store_error.unwrap_or_default()
    }
}

impl PlannedCharge {
    /// The condition of the override that set the limit, fit for a page.
    pub fn override_condition(&self) -> Option<String> {
        Some(self.rule.overrides.get(self.override_index?)?.when.describe(Detail::ForLog))
    }
}
