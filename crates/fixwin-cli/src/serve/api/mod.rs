//! The check API: callers send attributes as JSON.

mod bodies;

use std::time::Duration;

use fixwin::policy::Plan;
use fixwin::{Amounts, Decision, Engine, Receipt, SettleError};
use http::StatusCode;
use smallvec::SmallVec;

pub use self::bodies::Amount;
use self::bodies::{AsText, CheckBody, DecisionBody, RefundBody, SettleBody};
use super::node::Node;
use super::openapi::{BodyErrors, IdempotencyKey};
use super::reply::{self, Message, Problem, Reply};
use super::wire::UsageBody;

/// How long a check's `Idempotency-Key` is remembered.
pub const REPEAT_MEMORY: Duration = Duration::from_secs(3600);

/// Spend a request's charges, all or none.
#[utoipa::path(post, path = "/v1/check", request_body = CheckBody, params(IdempotencyKey), responses(
    (status = 200, description = "Allowed", body = DecisionBody, links(
        ("refund" = (operation_id = "refund", request_body = json!({ "receipt": "$response.body#/receipt" }))),
        ("settle" = (operation_id = "settle", request_body = json!({ "receipt": "$response.body#/receipt" }))),
    )),
    (status = 429, description = "Refused", body = DecisionBody),
    (status = 403, description = "Blocked, or the caller is a web page of another origin", body = DecisionBody),
    (status = 409, description = "The first call with this Idempotency-Key is still under way", body = Message),
    (status = 422, description = "The Idempotency-Key was used with another body", body = Message),
    (status = 503, description = "Refused because the store is down", body = DecisionBody),
    BodyErrors,
))]
pub async fn check(node: &Node, body: CheckBody) -> Result<Reply, Problem> {
    let plan = plan(&node.engine, &body)?;
    let decision = node.engine.decide(&plan).await;
    Ok(decision_response(&plan, &decision, plan.receipt(&decision).as_ref()))
}

/// Get the decision that a check would get, without spending.
#[utoipa::path(post, path = "/v1/peek", request_body = CheckBody, responses(
    (status = 200, description = "The decision", body = DecisionBody),
    BodyErrors,
))]
pub async fn peek(node: &Node, body: CheckBody) -> Result<Reply, Problem> {
    let plan = plan(&node.engine, &body)?;
    let mut reply = decision_response(&plan, &node.engine.peek(&plan).await, None);
    *reply.status_mut() = StatusCode::OK;
    Ok(reply)
}

/// Give back what a check spent.
#[utoipa::path(post, path = "/v1/refund", request_body = RefundBody, responses(
    (status = 200, description = "The receipt has ended, now or earlier", body = Message),
    (status = 410, description = "The check was more than an hour ago", body = Message),
    (status = 503, description = "The store cannot take it now; it is safe to try again", body = Message),
    BodyErrors,
))]
pub async fn refund(node: &Node, body: RefundBody) -> Result<Reply, Problem> {
    let receipt = receipt(&body.receipt)?;
    let cost = body.cost.map_or(receipt.cost(), |cost| cost.0);
    if cost > receipt.cost() {
        return Err(Problem::bad_request(format!("cost: the check cost only {}", receipt.cost())));
    }
    node.engine.refund(&receipt, cost).await?;
    Ok(reply::json(StatusCode::OK, &Message { message: "refunded" }))
}

/// Correct a check to what the request really used, even past a limit.
#[utoipa::path(post, path = "/v1/settle", request_body = SettleBody, responses(
    (status = 200, description = "The receipt has ended, now or earlier", body = Message),
    (status = 410, description = "The check was more than an hour ago", body = Message),
    (status = 503, description = "The store cannot take it now; it is safe to try again", body = Message),
    BodyErrors,
))]
pub async fn settle(node: &Node, body: SettleBody) -> Result<Reply, Problem> {
    let mut amounts = body.cost.map_or(Amounts::new(), |cost| Amounts::new().cost(cost.0));
    for (meter, amount) in body.meters.into_iter().flatten() {
        amounts = amounts.meter(meter, amount.0);
    }
    if let Some(status) = body.status {
        amounts = amounts.status(status.0);
    }
    node.engine.settle(&receipt(&body.receipt)?, &amounts).await?;
    Ok(reply::json(StatusCode::OK, &Message { message: "settled" }))
}

impl From<SettleError> for Problem {
    fn from(error: SettleError) -> Self {
        match error {
            SettleError::UnknownMeter(meter) => unknown_meter(&meter),
            SettleError::Store(error) => error.into(),
            SettleError::Expired => Self::new(StatusCode::GONE, format!("receipt: {error}")),
            _ => Self::bad_request(format!("receipt: {error}")),
        }
    }
}

fn plan(engine: &Engine, body: &CheckBody) -> Result<Plan, Problem> {
    let planner = engine.planner();
    let mut plan = planner.plan(&body.attributes)?;
    if let Some(cost) = body.cost {
        plan = plan.cost(cost.0);
    }
    if let Some(wait) = body.wait {
        plan = plan.wait(wait.0);
    }
    for (meter, amount) in body.meters.iter().flatten() {
        planner.policy().meter(meter).ok_or_else(|| unknown_meter(meter))?;
        plan = plan.meter(meter, amount.0);
    }
    Ok(plan)
}

fn receipt(text: &str) -> Result<Receipt, Problem> {
    text.parse().map_err(|error| Problem::bad_request(format!("receipt: {error}")))
}

fn unknown_meter(name: &str) -> Problem {
    Problem::bad_request(format!("meters.{name}: the policy has no such meter"))
}

fn decision_response(plan: &Plan, decision: &Decision, receipt: Option<&Receipt>) -> Reply {
    let usages = plan.charges().iter().zip(decision.usages());
    let rules: SmallVec<[_; 4]> =
        usages.map(|(charge, usage)| UsageBody::new(charge.rule().name(), usage)).collect();
    let mut reply = plan.with_answer(decision, |answer| {
        let body = DecisionBody {
            allowed: decision.is_allowed(),
            retry_after: answer.retry_after_secs(),
            retry_after_ms: answer.retry_after_millis(),
            degraded: decision.is_degraded(),
            receipt: receipt.map(AsText),
            message: answer.message(),
            reason: decision.reason().map(|reason| reason.as_str()),
            rules: &rules,
        };
        reply::json(answer.status(), &body)
    });
    plan.write_headers(decision, reply.headers_mut());
    reply
}
