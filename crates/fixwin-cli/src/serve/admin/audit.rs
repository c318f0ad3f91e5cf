//! Who changed what. The store holds each change as the JSON that is listed, without its id.

use fixwin::admin::Adjustment;
use fixwin::policy::PlannedCharge;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::adjustments::AdjustmentBody;
use super::gate::Operator;
use super::listed::parse_digest;
use super::rules::Rules;
use crate::serve::node::Node;
use crate::serve::openapi::AdminErrors;
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::request::{page_size, parse_query};
use crate::serve::wire::hex;

/// One change that an operator made.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChangeBody {
    /// Epoch seconds.
    time: u64,
    /// The name of the token.
    by: String,
    /// `adjust`, `end_adjustment`, `set_limits` or `reset`.
    action: String,
    /// The rule's id, which is its name unless it has an `id`. Null for a block.
    rule: Option<String>,
    /// The key's digest.
    key: Option<String>,
    /// The key as pages show it.
    label: Option<String>,
    /// The adjustment that was replaced or ended, as it was listed. For a reset: `used`, and any `ban`.
    before: Value,
    /// The adjustment that was made.
    after: Value,
}

impl ChangeBody {
    pub fn of_adjustment(
        node: &Node,
        by: &Operator,
        action: &str,
        before: Option<&Adjustment>,
        after: Option<&Adjustment>,
    ) -> Self {
        let counter = after.or(before).and_then(Adjustment::counter);
        let listed = |it: Option<&Adjustment>| json!(it.map(|it| AdjustmentBody::new(node, it)));
        Self {
            rule: counter.map(|it| it.rule.clone()),
            key: counter.and_then(|it| it.key.map(hex)),
            label: counter.map(|it| it.label.clone()),
            after: listed(after),
            ..Self::new(node, by, action, listed(before))
        }
    }

    pub fn of_reset(node: &Node, by: &Operator, counter: &PlannedCharge, before: Value) -> Self {
        let (rule, key) = (Some(counter.rule.id().to_owned()), counter.key.digest().map(hex));
        Self { rule, key, label: Some(counter.key_label()), ..Self::new(node, by, "reset", before) }
    }

    fn new(node: &Node, by: &Operator, action: &str, before: Value) -> Self {
        let time = node.engine.store().now().as_millis() / 1000;
        let (by, action) = (by.name.clone(), action.to_owned());
        Self { time, by, action, rule: None, key: None, label: None, before, after: Value::Null }
    }
}

/// The changes are made already, so a failure is only logged.
pub async fn record(node: &Node, changes: impl IntoIterator<Item = ChangeBody>) {
    let entries = Vec::from_iter(changes.into_iter().map(|change| json!(change).to_string()));
    if let Err(error) = node.engine.audit().record(&entries).await {
        tracing::error!("a change is missing from the audit: {error}");
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AuditQuery {
    rule: Option<String>,
    key: Option<String>,
    by: Option<String>,
    after: Option<String>,
    count: Option<String>,
}

/// One page of the audit.
#[derive(Serialize, ToSchema)]
struct AuditBody {
    changes: Vec<ChangeBody>,
    /// The `after` of the next page, or null on the last.
    next: Option<String>,
}

/// List what operators have changed in the last 400 days, newest first.
#[utoipa::path(get, path = "/v1/audit", operation_id = "audit", security(("admin" = [])), params(
    ("rule" = Option<String>, Query, description = "Only the changes under this rule"),
    ("key" = Option<String>, Query, description = "Only those of the key with this digest"),
    ("by" = Option<String>, Query, description = "Only those that the token of this name made"),
    ("after" = Option<String>, Query, description = "The `next` of the page before"),
    ("count" = Option<u64>, Query, description = "100 by default", minimum = 1, maximum = 1000),
), responses(
    (status = 200, description = "One page", body = AuditBody),
    (status = 400, description = "The message names the bad parameter", body = Message),
    (status = 503, description = "The store is down, or lacks a permission", body = Message),
    AdminErrors,
))]
pub async fn list(node: &Node, query: &str) -> Result<Reply, Problem> {
    let AuditQuery { rule, key, by, after, count } = parse_query(query)?;
    let (count, key) = (page_size(count)?, key.as_deref().map(parse_digest).transpose()?.map(hex));
    // A rule that is gone still has its changes.
    let rule = rule.map(|name| {
        Rules::of(node).named(&name).map_or(name.clone(), |it| it.rule.id().to_owned())
    });
    let after = after.map(|id| u128::from_str_radix(&id, 16)).transpose();
    let after = after.map_err(|_| Problem::bad_request("after: give the `next` of a page"))?;
    let wanted = |json: &str| {
        // Most entries of a long audit are another key's, and are not worth parsing.
        let json = Some(json).filter(|json| key.as_ref().is_none_or(|key| json.contains(key)))?;
        let change: ChangeBody = serde_json::from_str(json).ok()?;
        let is_wanted = (rule.is_none() || rule == change.rule)
            && (key.is_none() || key == change.key)
            && by.as_ref().is_none_or(|by| *by == change.by);
        is_wanted.then_some(change)
    };
    let mut found = node.engine.audit().list(after, count + 1, wanted).await?;
    let next = found.get(count).map(|_| format!("{:032x}", found[count - 1].0));
    found.truncate(count);
    Ok(reply::json(
        StatusCode::OK,
        &AuditBody { changes: found.into_iter().map(|(_, it)| it).collect(), next },
    ))
}
