//! Answers from rule files, as envoyproxy/ratelimit does.

use fixwin::policy::{Action, Role};
use fixwin::policy::{Plan, PlannedCharge};
use serde_json::{Map, Value};
use smallvec::SmallVec;

use super::by_policy::attributes;
use super::descriptor::{Hits, status};
use super::proto::{Code, Descriptor, Header, RateLimitRequest, RateLimitResponse, Status};
use super::{Envoy, json};
use crate::envoy_rules::{EnvoyRules, Match};

pub async fn answer(
    envoy: &Envoy,
    files: &EnvoyRules,
    request: &RateLimitRequest,
) -> RateLimitResponse {
    let (engine, switches) = (&envoy.node.engine, envoy.switches);
    let planner = engine.planner();
    let matches = surviving_matches(files, request);
    let mut statuses = vec![Status::uncounted(true); matches.len()];
    let mut plan = Plan::default();
    // For each charge of the plan, the position of its descriptor.
    let mut origins = SmallVec::<[usize; 4]>::new();
    for (index, (descriptor, found)) in request.descriptors.iter().zip(&matches).enumerate() {
        let mut charge = match found {
            Some(found) if let Some(rule) = &found.limit.rule => {
                let key = found.key(&request.domain, &descriptor.entries());
                let mut charge = PlannedCharge::new(rule, key);
                charge.action = Hits::of(descriptor, request).upstream_action();
                Some(charge)
            }
            Some(_unlimited) => {
                statuses[index].limit_remaining = u32::MAX;
                None
            }
            None if files.has_domain(&request.domain) => {
                envoy.own_limits.charge(descriptor, request)
            }
            None => None,
        };
        let is_quota = found.as_ref().is_some_and(|found| found.limit.is_quota);
        if let Some(charge) = charge.as_mut().filter(|_| is_quota || switches.quota_mode) {
            charge.role = Role::Alternative;
        }
        let position = planner.add(&mut plan, || attributes(descriptor, &request.domain), charge);
        origins.extend(position.map(|_| index));
    }
    waive_quotas_if_one_always_passes(plan.charges_mut());

    let decision = engine.decide(&plan).await;
    for (position, (charge, index)) in plan.charges().iter().zip(origins).enumerate() {
        let name = matches[index].as_ref().map_or("", |found| &found.limit.name);
        statuses[index] = status(charge, position, &decision, name);
    }
    RateLimitResponse {
        overall_code: Code::of(decision.is_allowed()),
        response_headers_to_add: if switches.headers { headers(&statuses) } else { Vec::new() },
        dynamic_metadata: switches
            .metadata
            .then(|| json::to_struct(metadata(request, &matches, &statuses))),
        raw_body: Vec::new(),
        statuses,
    }
}

/// Quotas refuse a request only when all of them are over. A quota in shadow mode is never over, nor
/// is one that gets a refund, so beside one of those the others only count.
fn waive_quotas_if_one_always_passes(charges: &mut [PlannedCharge]) {
    let is_quota = |charge: &PlannedCharge| charge.role == Role::Alternative;
    let always_passes = |charge: &PlannedCharge| {
        charge.rule().is_shadow() || matches!(charge.action, Action::Refund(_))
    };
    if charges.iter().any(|charge| is_quota(charge) && always_passes(charge)) {
        for quota in charges.iter_mut().filter(|charge| is_quota(charge)) {
            quota.role = Role::Shadow;
        }
    }
}

/// The limit that each descriptor finds in the tree, unless another of the request's replaces it.
fn surviving_matches<'f>(
    files: &'f EnvoyRules,
    request: &RateLimitRequest,
) -> Vec<Option<Match<'f>>> {
    let find = |descriptor: &Descriptor| {
        descriptor.limit.is_none().then(|| files.find(&request.domain, &descriptor.entries()))?
    };
    let mut matches: Vec<_> = request.descriptors.iter().map(find).collect();
    let replaced: Vec<&String> =
        matches.iter().flatten().flat_map(|found| &found.limit.replaces).collect();
    for found in &mut matches {
        found.take_if(|found| replaced.contains(&&found.limit.name));
    }
    matches
}

/// For the last descriptor that refuses, or else the first with the least remaining.
fn headers(statuses: &[Status]) -> Vec<Header> {
    let limited =
        || statuses.iter().filter_map(|status| Some((status, status.current_limit.as_ref()?)));
    let refusing = limited().rfind(|(status, _)| status.code() == Code::OverLimit);
    let Some((status, limit)) =
        refusing.or_else(|| limited().min_by_key(|(status, _)| status.limit_remaining))
    else {
        return Vec::new();
    };
    let reset = status.duration_until_reset.unwrap_or_default().seconds;
    let figures = [
        ("Limit", limit.requests_per_unit.into()),
        ("Remaining", status.limit_remaining.into()),
        ("Reset", reset),
    ];
    figures
        .map(|(name, figure)| Header {
            key: format!("RateLimit-{name}"),
            value: figure.to_string(),
        })
        .into()
}

fn metadata(
    request: &RateLimitRequest,
    matches: &[Option<Match<'_>>],
    statuses: &[Status],
) -> Map<String, Value> {
    let mut merged = Map::new();
    for (found, _) in matches.iter().zip(statuses).filter(|(_, status)| status.code() == Code::Ok) {
        found.iter().for_each(|found| merge(&mut merged, &found.limit.metadata));
    }
    Map::from_iter([
        ("domain".to_owned(), request.domain.as_str().into()),
        ("metadata".to_owned(), merged.into()),
    ])
}

/// Where two values clash, the first wins.
fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (key, value) in from {
        if let (Value::Object(kept), Value::Object(more)) =
            (into.entry(key).or_insert_with(|| value.clone()), value)
        {
            merge(kept, more);
        }
    }
}
