//! All of a rule's own limits in one call, for a job that syncs them from a billing system.

use std::collections::HashMap;

use fixwin::admin::{Counter, LimitChange};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::audit::{self, ChangeBody};
use super::counters::CounterBody;
use super::gate::Operator;
use super::rules::Rules;
use crate::serve::api::Amount;
use crate::serve::node::Node;
use crate::serve::openapi::{AdminErrors, BodyErrors};
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::wire::Attributes;

pub const MAX_BODY_BYTES: usize = 32 << 20;

/// Every key that has a lasting own limit.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({ "limits": [{ "attributes": { "user": "ann" }, "limit": 500 }] }))]
pub struct LimitsBody {
    limits: Vec<KeyLimit>,
}

/// One key's own limit.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct KeyLimit {
    #[serde(default)]
    attributes: Attributes,
    /// Instead of the attributes: the digest of a key.
    key: Option<String>,
    #[schema(value_type = u64)]
    limit: Amount,
}

/// How many keys were given a limit, were given another, and lost theirs.
#[derive(Serialize, ToSchema)]
struct ChangesBody {
    added: usize,
    changed: usize,
    removed: usize,
}

/// Make these the rule's lasting own limits. Those that are not listed end.
#[utoipa::path(put, path = "/v1/rules/{name}/limits", request_body = LimitsBody, params(("name" = String, Path)), security(("admin" = [])), responses(
    (status = 200, description = "In force on this node, and on the others within seconds", body = ChangesBody),
    (status = 404, description = "There is no such rule", body = Message),
    (status = 409, description = "There are too many adjustments", body = Message),
    (status = 503, description = "The store is down, or lacks a permission", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn set_limits(
    node: &Node,
    by: &Operator,
    name: &str,
    body: LimitsBody,
) -> Result<Reply, Problem> {
    let rules = Rules::of(node);
    let under = rules.named(name)?;
    let (mut limits, mut positions) = (Vec::new(), HashMap::new());
    for (index, KeyLimit { attributes, key, limit }) in body.limits.into_iter().enumerate() {
        let in_entry = |problem: Problem| problem.within(&format!("limits[{index}]"));
        let counter = CounterBody { rule: name.to_owned(), key, attributes };
        let counter = Counter::of(&counter.unlabelled_counter(&rules).map_err(in_entry)?);
        if let Some(earlier) = positions.insert(counter.key, index) {
            return Err(in_entry(Problem::bad_request(format!(
                "attributes: limits[{earlier}] has the same key"
            ))));
        }
        limits.push((counter, limit.0));
        // A long list takes a while, and checks need their turn.
        tokio::task::coop::consume_budget().await;
    }
    let changes = node.engine.admin().set_limits(under.rule, limits).await?;
    let added = changes.iter().filter(|it| it.before.is_none()).count();
    let removed = changes.iter().filter(|it| it.after.is_none()).count();
    let changed = changes.len() - added - removed;
    let recorded = |LimitChange { before, after }| {
        ChangeBody::of_adjustment(node, by, "set_limits", before.as_deref(), after.as_ref())
    };
    if !changes.is_empty() {
        audit::record(node, changes.into_iter().map(recorded)).await;
        node.log_action(&by.name, "set_limits", json!({ "rule": under.rule.label(), "added": added, "changed": changed, "removed": removed }));
    }
    Ok(reply::json(StatusCode::OK, &ChangesBody { added, changed, removed }))
}
