//! The policy's `status_path`, in the shape of GitHub's `GET /rate_limit`.

use fixwin::policy::{Plan, PlannedCharge};
use fixwin::{Engine, Policy, Reason, Usage};
use http::header::{CACHE_CONTROL, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Map, Value, json};

use crate::serve::reply::{self, Reply};

/// `all` has a charge for each counter that the client could meet.
pub async fn report(engine: &Engine, policy: &Policy, all: &Plan, request: &HeaderMap) -> Reply {
    // `rate` and the headers describe `core`, as at GitHub, or else the client's first keyed rule.
    let rank =
        |charge: &&PlannedCharge| (charge.rule().name() != "core", charge.key.bytes().is_none());
    let mut main = policy.empty_plan();
    if let Some(charge) = all.charges().iter().min_by_key(rank) {
        main.push(charge.clone());
    }
    let (main_decision, decision) = tokio::join!(engine.peek(&main), engine.peek(all));

    if decision.reason() == Some(Reason::Block)
        && let Some(refusal) = all.refusal_for(&decision, request)
    {
        return refusal.map(Into::into);
    }

    let usages = all.charges().iter().zip(decision.usages());
    let resources: Map<_, _> =
        usages.map(|(charge, usage)| (charge.rule().name().to_owned(), resource(usage))).collect();
    let rate = main_decision.usages().first().map(resource);
    let mut reply = reply::json(StatusCode::OK, &json!({ "resources": resources, "rate": rate }));

    let headers = reply.headers_mut();
    main.write_headers(&main_decision, headers);
    main.expose_headers(&main_decision, headers);
    headers.remove(RETRY_AFTER);
    headers.remove("x-should-retry");
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    reply
}

fn resource(usage: &Usage) -> Value {
    let mut resource = json!({ "limit": usage.limit(), "used": usage.used(), "remaining": usage.remaining(), "reset": usage.reset().as_secs_ceil() });
    if let Some(credit) = usage.credit() {
        resource["credit"] = credit.into();
    }
    resource
}
