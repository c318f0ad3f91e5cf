//! The check API: callers send attributes as JSON.

use http::StatusCode;

use super::node::Node;
use super::receipt::Receipt;
use super::reply::{self, Problem, Reply};
use super::verdict::Verdict;
use super::wire::{self, CheckBody, CounterBody, DecisionBody, Message, RefundBody, UsageBody};
use crate::policy::{Missing, Pairs, Plan, Policy, Request};

/// Spend a request's charges, all or none.
pub async fn check(node: &Node, body: &[u8]) -> Result<Reply, Problem> {
    let policy = node.policy();
    let (plan, cost) = plan(&policy, body)?;
    let verdict = node.check(&policy, plan).await;
    let receipt =
        verdict.decision.is_allowed().then(|| Receipt::new(&verdict.plan, &verdict.decision, cost));
    Ok(tell(&verdict, verdict.answer().status(), receipt.and_then(|receipt| receipt.encode())))
}

/// Get the decision that a check would get, without spending.
pub async fn peek(node: &Node, body: &[u8]) -> Result<Reply, Problem> {
    let policy = node.policy();
    let (plan, _cost) = plan(&policy, body)?;
    let decision = node.store.peek(&plan.charges).await;
    Ok(tell(&Verdict { policy: &policy, plan, decision }, StatusCode::OK, None))
}

/// Give back what a check spent.
pub async fn refund(node: &Node, body: &[u8]) -> Result<Reply, Problem> {
    let body: RefundBody = wire::parse(body)?;
    let receipt = Receipt::decode(&body.receipt);
    let receipt = receipt
        .ok_or_else(|| Problem::bad_request("receipt: this is not the receipt of a check"))?;
    let cost = body.cost.map_or(receipt.cost, |cost| cost.0);
    if cost > receipt.cost {
        return Err(Problem::bad_request(format!("cost: the check cost only {}", receipt.cost)));
    }
    node.store.refund(&receipt.refunds(&node.policy(), cost)).await?;
    Ok(reply::json(StatusCode::OK, &Message { message: "refunded" }))
}

/// Empty one counter.
pub async fn reset(node: &Node, body: &[u8]) -> Result<Reply, Problem> {
    let (policy, body) = (node.policy(), wire::parse::<CounterBody>(body)?);
    let unknown = || {
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("rule: the policy has none named {:?}", body.rule),
        )
    };
    let rule = policy.rule(&body.rule).ok_or_else(unknown)?;
    let target = policy.target(rule, &Request::read(&policy, &Pairs(&body.attributes.0)))?;
    if let Some(attribute) = target.lacks.filter(|_| rule.missing != Missing::Shared) {
        return Err(Problem::bad_request(format!(
            "attributes: rule {} needs {attribute}",
            body.rule
        )));
    }
    node.store.reset(&target.charge()).await?;
    Ok(reply::json(StatusCode::OK, &Message { message: "reset" }))
}

fn plan<'p>(policy: &'p Policy, body: &[u8]) -> Result<(Plan<'p>, u64), Problem> {
    let body: CheckBody = wire::parse(body)?;
    let cost = body.cost.map_or(1, |cost| cost.0);
    Ok((policy.plan(&Request::read(policy, &Pairs(&body.attributes.0)), cost)?, cost))
}

fn tell(verdict: &Verdict<'_>, status: StatusCode, receipt: Option<String>) -> Reply {
    let usages = verdict.plan.charges.iter().zip(verdict.decision.usages());
    let body = DecisionBody {
        allowed: verdict.decision.is_allowed(),
        retry_after: verdict.answer().retry_after_secs(),
        degraded: verdict.decision.is_degraded(),
        receipt,
        message: verdict.message(),
        rules: usages.map(|(charge, usage)| UsageBody::new(charge.rule().name(), usage)).collect(),
    };
    verdict.with_headers(reply::json(status, &body))
}
