//! The figures that the dashboard shows.

use std::cmp::Reverse;
use std::collections::HashSet;

use fixwin::policy::{CounterKey, Detail, Plan, PlannedCharge, Shown};
use fixwin::{Engine, OnStoreError};
use http::StatusCode;
use serde_json::{Value, json};

use super::rules::SourcedRule;
use crate::serve::node::Node;
use crate::serve::observe::{RuleSource, TrackedRule};
use crate::serve::reply::{self, Reply};
use crate::serve::wire::{UsageBody, hex};

const MAX_RULES: usize = 50;
const MAX_KEYS: usize = 8;
const MAX_EXEMPTIONS: usize = 20;

pub async fn data(node: &Node) -> Reply {
    let mut all = node.metrics.rules.all().to_vec();
    let rule_count = all.len();
    let key_attributes = key_attributes(&all);
    if rule_count > MAX_RULES {
        all.sort_by_cached_key(|rule| Reverse(rule.stats.totals().iter().sum::<u64>()));
        all.truncate(MAX_RULES);
    }
    let mut rules = Vec::new();
    for rule in &all {
        rules.push(rule_data(&node.engine, rule).await);
    }
    let policy = node.engine.policy();
    let exempt = policy.exemptions(Detail::ForLog);
    let on_store_error = match policy.on_store_error() {
        OnStoreError::Allow => "allow",
        OnStoreError::Refuse => "refuse",
        _ => "local",
    };
    let data = json!({
        "now_ms": node.engine.store().now().as_millis(),
        "store": node.store_name(),
        "outage": node.engine.store().outage().map(|error| error.to_string()),
        "on_store_error": on_store_error,
        "reload_errors": node.metrics.reload_errors.lock().values().collect::<Vec<_>>(),
        "allowed": node.metrics.allowed.get(),
        "refused": node.metrics.refused.get(),
        "degraded": node.metrics.degraded.get(),
        "exempt_count": exempt.len(),
        "exempt": exempt[..exempt.len().min(MAX_EXEMPTIONS)],
        "key_attributes": key_attributes,
        "policy_attributes": policy.attributes().iter().map(ToString::to_string).collect::<Vec<_>>(),
        "usage_rules": Vec::from_iter(node.engine.admin().rules_with_usage().iter().map(|it| it.name())),
        "rule_count": rule_count,
        "rules": rules,
    });
    reply::json(StatusCode::OK, &data)
}

/// The names of the values that make up keys, in the order of the rules.
fn key_attributes(rules: &[TrackedRule]) -> Vec<String> {
    let parts = rules.iter().flat_map(|tracked| &tracked.rule.key_parts);
    let mut seen = HashSet::new();
    let distinct = parts.filter(|part| part.shown != Shown::Not && seen.insert(&part.name));
    distinct.map(|part| part.name.clone()).collect()
}

async fn rule_data(engine: &Engine, TrackedRule { source, rule, stats }: &TrackedRule) -> Value {
    let is_of_policy = *source == RuleSource::Policy;
    let mut shared = None;
    if is_of_policy && rule.has_shared_counter() {
        let mut plan = Plan::default();
        plan.push(PlannedCharge::new(rule, CounterKey::Shared));
        let decision = engine.peek(&plan).await;
        shared = decision.usages().first().map(|usage| UsageBody::new(rule.name(), usage));
    }
    let most_refused = stats.most_refused.lock().top(MAX_KEYS).into_iter().map(|offender| {
        let key = hex(offender.key);
        json!({ "key": key, "label": offender.label, "refused": offender.refused })
    });
    json!({
        "name": rule.label(),
        "description": SourcedRule { source: *source, rule }.describe(),
        "per": is_of_policy.then(|| rule.key_names()),
        "shadow": rule.rule.is_shadow(),
        "currency": rule.currency(),
        "concurrent": rule.is_concurrent(),
        "totals": stats.totals(),
        "history": stats.history(),
        "shared": shared,
        "most_refused": most_refused.collect::<Vec<_>>(),
    })
}
