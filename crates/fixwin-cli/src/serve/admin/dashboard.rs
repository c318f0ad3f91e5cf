//! The figures that the dashboard shows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use fixwin::policy::{CounterKey, Detail, Plan, PlannedCharge, Shown};
use fixwin::{Engine, OnStoreError};
use http::StatusCode;
use serde_json::{Value, json};

use super::gate::Operator;
use super::rules::SourcedRule;
use crate::serve::node::Node;
use crate::serve::observe::service::{
    DEGRADED, MAX_RULES, POST_INTERVAL, RuleStatus, Status, total_names,
};
use crate::serve::observe::{HISTORY_SECONDS, RuleSource, TrackedRule};
use crate::serve::reply::{self, Reply};
use crate::serve::wire::{UsageBody, hex};

const MAX_KEYS: usize = 8;
const MAX_EXEMPTIONS: usize = 20;
/// A node that has missed this many posts is shown as silent.
const MISSED_POSTS: u64 = 4;

pub async fn data(node: &Node, operator: &Operator) -> Reply {
    let Node { engine, metrics, service, .. } = node;
    let mut all = metrics.rules.all().to_vec();
    let (rule_count, key_attributes) = (all.len(), key_attributes(&all));
    let names =
        all.iter().map(Some).chain([None]).flat_map(total_names).chain([DEGRADED.to_owned()]);
    let totals = service.totals(engine, metrics, &Vec::from_iter(names)).await;
    let totals_of = |rule: Option<&TrackedRule>| {
        total_names(rule).map(|name| totals.get(&name).copied().unwrap_or(0))
    };
    if rule_count > MAX_RULES {
        all.sort_by_cached_key(|rule| Reverse(totals_of(Some(rule)).iter().sum::<u64>()));
        all.truncate(MAX_RULES);
    }
    let statuses = service.statuses(engine, metrics).await;
    let mut rules = Vec::new();
    for rule in &all {
        rules.push(rule_data(engine, rule, totals_of(Some(rule)), &statuses).await);
    }
    let policy = engine.policy();
    let exempt = policy.exemptions(Detail::ForLog);
    let on_store_error = match policy.on_store_error() {
        OnStoreError::Allow => "allow",
        OnStoreError::Refuse => "refuse",
        _ => "local",
    };
    let [allowed, refused] = totals_of(None);
    let data = json!({
        "you": operator,
        "now_ms": engine.store().now().as_millis(),
        "store": node.store_name(),
        "outage": engine.store().outage().map(|error| error.to_string()),
        "on_store_error": on_store_error,
        "reload_errors": metrics.reload_errors.lock().values().collect::<Vec<_>>(),
        "nodes": nodes(&statuses[..if engine.store().redis().is_some() { statuses.len() } else { 1 }]),
        "allowed": allowed,
        "refused": refused,
        "degraded": totals.get(DEGRADED),
        "exempt_count": exempt.len(),
        "exempt": exempt[..exempt.len().min(MAX_EXEMPTIONS)],
        "key_attributes": key_attributes,
        "policy_attributes": policy.attributes().iter().map(ToString::to_string).collect::<Vec<_>>(),
        "usage_rules": Vec::from_iter(engine.admin().rules_with_usage().iter().map(|it| it.name())),
        "ranked_rules": Vec::from_iter(policy.rules().iter().filter(|it| it.keeps_usage() && !it.key_parts.is_empty()).map(|it| it.name())),
        "rule_count": rule_count,
        "rules": rules,
    });
    reply::json(StatusCode::OK, &data)
}

/// This node, and then the others. One that was stopped, or that was killed and has started again, is left out.
fn nodes(statuses: &[Status]) -> Vec<Value> {
    let Some(this) = statuses.first() else { return Vec::new() };
    let is_silent = |it: &Status| this.seen > it.seen + MISSED_POSTS * POST_INTERVAL.as_secs();
    let is_replaced = |it: &Status| {
        statuses
            .iter()
            .any(|other| other.name == it.name && other.started >= it.seen && other != it)
    };

    let listed = statuses.iter().filter(|it| *it == this || !(it.has_stopped || is_replaced(it)));
    let node = |it: &Status| {
        json!({
            "name": it.name,
            "version": it.version,
            "started": it.started,
            "seen": it.seen,
            "is_silent": is_silent(it),
            "policy": it.policy,
            "has_reload_error": it.has_reload_error,
        })
    };
    listed.map(node).collect()
}

/// The names of the values that make up keys, in the order of the rules.
fn key_attributes(rules: &[TrackedRule]) -> Vec<String> {
    let parts = rules.iter().flat_map(|tracked| &tracked.rule.key_parts);
    let mut seen = HashSet::new();
    let distinct = parts.filter(|part| part.shown != Shown::Not && seen.insert(&part.name));
    distinct.map(|part| part.name.clone()).collect()
}

async fn rule_data(
    engine: &Engine,
    TrackedRule { source, rule, .. }: &TrackedRule,
    totals: [u64; 2],
    statuses: &[Status],
) -> Value {
    let is_of_policy = *source == RuleSource::Policy;
    let mut shared = None;
    if is_of_policy && rule.has_shared_counter() {
        let mut plan = Plan::default();
        plan.push(PlannedCharge::new(rule, CounterKey::Shared));
        let decision = engine.peek(&plan).await;
        shared = decision.usages().first().map(|usage| UsageBody::new(rule.name(), usage));
    }
    let of_nodes = Vec::from_iter(statuses.iter().filter_map(|it| it.rules.get(rule.label())));
    json!({
        "name": rule.label(),
        "description": SourcedRule { source: *source, rule }.describe(),
        "per": is_of_policy.then(|| rule.key_names()),
        "shadow": rule.rule.is_shadow(),
        "currency": rule.currency(),
        "concurrent": rule.is_concurrent(),
        "totals": totals,
        "history": history(&of_nodes, engine.store().now().as_millis() / 1000),
        "shared": shared,
        "most_refused": most_refused(&of_nodes),
    })
}

/// Each of the seconds up to `now`, oldest first.
fn history(of_nodes: &[&RuleStatus], now: u64) -> Vec<[u64; 2]> {
    let mut seconds = vec![[0; 2]; HISTORY_SECONDS as usize];
    for (second, [allowed, refused]) in of_nodes.iter().flat_map(|it| &it.history) {
        if let Some(sums) = seconds.iter_mut().nth_back(now.saturating_sub(*second) as usize) {
            *sums = [sums[0] + allowed, sums[1] + refused];
        }
    }
    seconds
}

fn most_refused(of_nodes: &[&RuleStatus]) -> Vec<Value> {
    let mut by_key = BTreeMap::new();
    for (counter, refused) in of_nodes.iter().flat_map(|it| &it.most_refused) {
        by_key.entry(counter.key).or_insert((&counter.label, 0)).1 += refused;
    }
    let mut keys = Vec::from_iter(by_key);
    keys.sort_by_key(|(_, (_, refused))| Reverse(*refused));
    let listed = keys.into_iter().take(MAX_KEYS);
    listed.map(|(key, (label, refused))| json!({ "key": key.map(hex), "label": label, "refused": refused })).collect()
}
