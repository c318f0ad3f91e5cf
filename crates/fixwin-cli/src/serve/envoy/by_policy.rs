//! Answers from the policy. Each descriptor is matched on its own, with its entries as attributes,
//! and the charges of all of them are decided together.

use std::time::Duration;

use fixwin::Decision;
use fixwin::policy::Merger;
use fixwin::policy::{Ambiguous, Attribute, Plan};
use http::header::ORIGIN;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::Envoy;
use super::descriptor::{Hits, status};
use super::proto::{Code, Descriptor, Header, RateLimitRequest, RateLimitResponse, Status};
use crate::serve::reply::Problem;

pub async fn answer(envoy: &Envoy, request: &RateLimitRequest) -> RateLimitResponse {
    let engine = &envoy.node.engine;
    let planner = engine.planner();
    let mut plan = planner.policy().empty_plan();
    let mut merger = Merger::default();
    // For each descriptor, the positions of its charges in the plan.
    let mut positions = Vec::with_capacity(request.descriptors.len());
    for (index, descriptor) in request.descriptors.iter().enumerate() {
        let attributes = attributes(descriptor, &request.domain);
        if let Some(charge) = envoy.own_limits.charge(descriptor, request) {
            positions.push(Vec::from_iter(planner.add(&mut plan, || attributes, Some(charge))));
            continue;
        }
        let mut part = match planner.plan(&attributes[..]) {
            Ok(part) => part,
            Err(error) => return ambiguous(request, index, error),
        };
        // A descriptor tells only a part of a request, and is meant only for the rules that it names.
        part.skip_keyless();
        // Nothing tells this service when a request ends.
        part.retain(|charge| !charge.rule.is_concurrent());
        for charge in part.charges_mut() {
            charge.action = Hits::of(descriptor, request).policy_action(charge);
        }
        positions.push(merger.merge(&mut plan, part));
    }

    // Envoy soon gives up on a call, and then lets the request through.
    let plan = plan.wait(Duration::ZERO);
    let decision = engine.decide(&plan).await;
    let statuses = request.descriptors.iter().zip(&positions);
    let statuses = statuses
        .map(|(descriptor, positions)| most_urgent_status(descriptor, positions, &plan, &decision))
        .collect();
    let reply = plan.refusal_for(&decision, &origin_header(request)).unwrap_or_else(|| {
        let mut reply = Response::default();
        plan.write_headers(&decision, reply.headers_mut());
        reply
    });
    let (head, body) = reply.into_parts();
    RateLimitResponse {
        overall_code: Code::of(decision.is_allowed()),
        statuses,
        response_headers_to_add: headers(&head.headers),
        raw_body: body.into_bytes(),
        dynamic_metadata: None,
    }
}

pub(super) fn attributes<'a>(
    descriptor: &'a Descriptor,
    domain: &'a str,
) -> Vec<(Attribute, &'a [u8])> {
    let attribute = |key: &[u8]| match key {
        b"remote_address" => Some(Attribute::Ip),
        _ => str::from_utf8(key).ok()?.parse().ok(),
    };
    let entries = descriptor
        .entries
        .iter()
        .filter_map(|entry| Some((attribute(&entry.key)?, &entry.value[..])));
    entries.chain([(Attribute::Custom("domain".to_owned()), domain.as_bytes())]).collect()
}

/// The request's `Origin`, if a descriptor has it. A refusal's CORS headers depend on it.
fn origin_header(request: &RateLimitRequest) -> HeaderMap {
    let mut entries = request.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
    let entry = entries.find(|entry| entry.key.eq_ignore_ascii_case(b"header.origin"));
    let origin = entry.and_then(|entry| HeaderValue::from_bytes(&entry.value).ok());
    origin.map(|origin| HeaderMap::from_iter([(ORIGIN, origin)])).unwrap_or_default()
}

/// A descriptor has one status: that of the counter that refuses for longest, or else of the one
/// with the least left.
fn most_urgent_status(
    descriptor: &Descriptor,
    positions: &[usize],
    plan: &Plan,
    decision: &Decision,
) -> Status {
    let enforced = positions.iter().filter_map(|&position| {
        let charge = plan.charges().get(position).filter(|charge| !charge.rule().is_shadow())?;
        let name = if descriptor.limit.is_some() { "" } else { charge.rule().name() };
        Some(status(charge, position, decision, name))
    });
    let urgency = |status: &Status| {
        let reset = status.duration_until_reset.map(|duration| duration.seconds);
        (status.code, u32::MAX - status.limit_remaining, reset)
    };
    // Reversed, because `max_by_key` takes the last of equals.
    enforced.rev().max_by_key(urgency).unwrap_or(Status::uncounted(true))
}

/// The check API answers this with a 400. Here it must be a refusal, because the client may have
/// caused it, and Envoy lets a request through on any error.
fn ambiguous(request: &RateLimitRequest, culprit: usize, error: Ambiguous) -> RateLimitResponse {
    let (head, body) = Problem::from(error).into_response().into_parts();
    let statuses = (0..request.descriptors.len()).map(|index| Status::uncounted(index != culprit));
    RateLimitResponse {
        overall_code: Code::of(false),
        statuses: statuses.collect(),
        response_headers_to_add: headers(&head.headers),
        raw_body: body.into_bytes(),
        dynamic_metadata: None,
    }
}

fn headers(headers: &HeaderMap) -> Vec<Header> {
    let header = |(name, value): (&HeaderName, &HeaderValue)| {
        Some(Header { key: name.as_str().to_owned(), value: value.to_str().ok()?.to_owned() })
    };
    headers.iter().filter_map(header).collect()
}
