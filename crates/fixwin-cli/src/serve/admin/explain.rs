//! Why each rule does or does not apply to a request, with the counts as they stand.

use fixwin::Usage;
use fixwin::policy::RuleExplanation;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::adjustments::AdjustmentBody;
use crate::serve::node::Node;
use crate::serve::openapi::{AdminErrors, BodyErrors};
use crate::serve::reply::{self, Problem, Reply};
use crate::serve::wire::Attributes;

/// A request to explain.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainBody {
    #[serde(default)]
    attributes: Attributes,
}

/// What the policy makes of a request.
#[derive(Serialize, ToSchema)]
struct ExplanationBody {
    /// Whether a check with a cost of 1 would be allowed now.
    allowed: bool,
    /// Whether an entry of `exempt` matches, so that no rule applies.
    exempt: bool,
    /// The block that matches, if there is one. `exempt` beats it.
    block: Option<AdjustmentBody>,
    /// Why a check would get a 400. There are then no counts.
    error: Option<String>,
    /// Why the request has no claims from a token, if the policy has `jwt`.
    jwt_error: Option<String>,
    /// Whether the store is down, so that the counts are only this node's.
    degraded: bool,
    /// Every rule of the policy, in order.
    rules: Vec<RuleExplanationBody>,
}

/// One rule. All but its name, `applies` and the reason are null if it does not apply.
#[derive(Serialize, ToSchema)]
struct RuleExplanationBody {
    name: String,
    applies: bool,
    /// Why, in words that name the attribute. A value that may be a secret is a digest.
    reason: String,
    /// The key, as the dashboard shows it.
    key: Option<String>,
    limit: Option<u64>,
    used: Option<u64>,
    remaining: Option<u64>,
    /// Epoch seconds, rounded up.
    reset: Option<u64>,
    /// Whether the request would not fit this rule.
    exceeded: Option<bool>,
    /// Whether the key is banned. `reset` is then when it may pass again.
    banned: Option<bool>,
}

/// Say for each rule whether it applies to a request, and why. Spends nothing.
#[utoipa::path(post, path = "/v1/explain", request_body = ExplainBody, security(("admin" = [])), responses(
    (status = 200, description = "The explanation", body = ExplanationBody),
    BodyErrors, AdminErrors,
))]
pub async fn explain(node: &Node, body: ExplainBody) -> Result<Reply, Problem> {
    let planner = node.engine.planner();
    let explanation = planner.policy().explain(&body.attributes);
    let decision = match planner.plan(&body.attributes) {
        Ok(plan) => Some(node.engine.peek(&plan).await),
        Err(_) => None,
    };
    // The decision has one usage for each rule that applies, in the same order.
    let mut usages = decision.iter().flat_map(|decision| decision.usages());
    let rules = explanation.rules.into_iter().map(|rule| {
        let usage = if rule.applies { usages.next() } else { None };
        RuleExplanationBody::new(rule, usage)
    });
    let body = ExplanationBody {
        allowed: decision.as_ref().is_some_and(|decision| decision.is_allowed()),
        exempt: explanation.exempt,
        block: planner.block_on(&body.attributes).map(|block| AdjustmentBody::new(node, &block)),
        error: explanation.error,
        jwt_error: explanation.jwt_error,
        degraded: decision.as_ref().is_some_and(|decision| decision.is_degraded()),
        rules: rules.collect(),
    };
    Ok(reply::json(StatusCode::OK, &body))
}

impl RuleExplanationBody {
    fn new(rule: RuleExplanation, usage: Option<&Usage>) -> Self {
        Self {
            name: rule.name,
            applies: rule.applies,
            reason: rule.reason,
            key: rule.key,
            limit: usage.map(Usage::limit).or(rule.limit),
            used: usage.map(Usage::used),
            remaining: usage.map(Usage::remaining),
            reset: usage.map(|usage| usage.reset().as_secs_ceil()),
            exceeded: usage.map(Usage::is_exceeded),
            banned: usage.map(Usage::is_banned),
        }
    }
}
