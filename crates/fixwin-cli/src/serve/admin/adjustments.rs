//! Making, listing and ending adjustments and bans.

use std::collections::BTreeMap;
use std::time::Duration;

use fixwin::admin::{AdjustError, Adjustment, Block, Change, Counter};
use fixwin::{Policy, Timestamp};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::counters::CounterBody;
use super::listed;
use crate::number;
use crate::serve::api::Amount;
use crate::serve::node::Node;
use crate::serve::openapi::{AdminErrors, BodyErrors, IdempotencyKey};
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::request::parse_query;
use crate::serve::wire::Attributes;

/// How long an `Idempotency-Key` is remembered.
pub const REPEAT_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

const MAX_NOTE_BYTES: usize = 500;
const DEFAULT_PAGE: u64 = 100;
const MAX_PAGE: u64 = 1000;

/// A key's own `limit`, an `extra` amount for it, or a `block`. Give exactly one of the three.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({ "rule": "core", "attributes": { "user": "ann" }, "limit": 500, "for": "30d" }))]
pub struct NewAdjustmentBody {
    /// With `limit` or `extra`: the rule.
    rule: Option<String>,
    /// With `limit` or `extra`: the attributes of the key.
    attributes: Option<Attributes>,
    /// Instead of the attributes: the digest of a key.
    key: Option<String>,
    /// The key's own limit. It beats `overrides`, and replaces the key's earlier one.
    #[schema(value_type = Option<u64>)]
    limit: Option<Amount>,
    /// A top-up, until the key's window ends.
    #[schema(value_type = Option<u64>, minimum = 1)]
    extra: Option<Amount>,
    /// Attributes, each with a pattern or a list of them. A request that matches all gets a 403.
    #[schema(value_type = Option<Object>)]
    block: Option<BTreeMap<String, Value>>,
    /// How long it lasts, such as 30d. Without it, until it is deleted.
    #[serde(rename = "for")]
    lasts: Option<String>,
    #[schema(max_length = 500)]
    note: Option<String>,
}

/// An adjustment or a ban. Times are epoch seconds, and what its kind does not have is null.
#[derive(Default, Serialize, ToSchema)]
pub struct AdjustmentBody {
    id: String,
    /// `limit`, `extra`, `block` or `ban`.
    kind: &'static str,
    rule: Option<String>,
    /// The key as the dashboard shows it.
    label: Option<String>,
    /// The key's digest, which the admin routes take instead of attributes.
    key: Option<String>,
    limit: Option<u64>,
    extra: Option<u64>,
    /// That of the rule's meter, such as `USD`. `limit` and `extra` are then millionths of it.
    currency: Option<String>,
    /// A value that may be a secret is a short digest.
    block: Option<BTreeMap<String, Vec<String>>>,
    /// Of a ban: how many offences led to it.
    offences: Option<u32>,
    /// Of a ban: whether its rule only reports it.
    shadow: Option<bool>,
    note: Option<String>,
    created: u64,
    /// When it ends by itself.
    until: Option<u64>,
}

/// One page of a list.
#[derive(Serialize, ToSchema)]
struct PageBody {
    adjustments: Vec<AdjustmentBody>,
    /// The `after` of the next page, or null on the last.
    next: Option<String>,
}

/// Give one key its own limit or a top-up, or block some requests.
#[utoipa::path(post, path = "/v1/adjustments", request_body = NewAdjustmentBody, params(IdempotencyKey), security(("admin" = [])), responses(
    (status = 201, description = "In force on this node, and on the others within 2 s", body = AdjustmentBody, links(
        ("end" = (operation_id = "delete", parameters(("id" = "$response.body#/id")))),
    )),
    (status = 404, description = "There is no such rule", body = Message),
    (status = 409, description = "The first call with this Idempotency-Key is still under way, or there are too many adjustments", body = Message),
    (status = 422, description = "The Idempotency-Key was used with another body", body = Message),
    (status = 503, description = "The store is down, or lacks a permission", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn create(node: &Node, body: NewAdjustmentBody) -> Result<Reply, Problem> {
    let adjustment = body.adjustment(node)?;
    node.engine.admin().adjust(&adjustment).await.map_err(|error| match error {
        AdjustError::Full(cause) => Problem::new(StatusCode::CONFLICT, cause),
        AdjustError::Store(error) => error.into(),
    })?;
    let body = AdjustmentBody::new(node, &adjustment);
    node.log_action("adjust", json!(body));
    Ok(reply::json(StatusCode::CREATED, &body))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PageQuery {
    bans: bool,
    after: String,
    /// Text, so that it may have separators, as in `1_000`.
    count: Option<String>,
}

/// List the adjustments in force, or with `bans=true` the bans, in the order of their ids.
#[utoipa::path(get, path = "/v1/adjustments", security(("admin" = [])), params(
    ("bans" = Option<bool>, Query, description = "List bans instead"),
    ("after" = Option<String>, Query, description = "The `next` of the page before"),
    ("count" = Option<u64>, Query, description = "100 by default", minimum = 1, maximum = 1000),
), responses(
    (status = 200, description = "One page", body = PageBody),
    (status = 400, description = "The message names the bad parameter", body = Message),
    AdminErrors,
))]
pub fn list(node: &Node, query: &str) -> Result<Reply, Problem> {
    let PageQuery { bans, after, count } = parse_query(query)?;
    let count = count.map_or(Ok(DEFAULT_PAGE), |text| number::whole(&text, 1..=MAX_PAGE));
    let count = count.map_err(|cause| Problem::bad_request(format!("count: {cause}")))? as usize;
    let mut page = node.engine.admin().list_adjustments(bans, &after, count + 1);
    let has_more = page.len() > count;
    page.truncate(count);
    let body = PageBody {
        next: page.last().filter(|_| has_more).map(|last| last.id.clone()),
        adjustments: page.iter().map(|adjustment| AdjustmentBody::new(node, adjustment)).collect(),
    };
    Ok(reply::json(StatusCode::OK, &body))
}

/// End an adjustment or a ban.
#[utoipa::path(delete, path = "/v1/adjustments/{id}", security(("admin" = [])), params(("id" = String, Path)), responses(
    (status = 200, description = "What was ended", body = AdjustmentBody),
    (status = 404, description = "There is no such adjustment", body = Message),
    (status = 503, description = "The store is down, or lacks a permission", body = Message),
    AdminErrors,
))]
pub async fn delete(node: &Node, id: &str) -> Result<Reply, Problem> {
    let ended = node.engine.admin().end_adjustment(id).await?;
    let ended =
        ended.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "id: no adjustment has it"))?;
    let body = AdjustmentBody::new(node, &ended);
    node.log_action("end_adjustment", json!(body));
    Ok(reply::json(StatusCode::OK, &body))
}

impl NewAdjustmentBody {
    fn adjustment(self, node: &Node) -> Result<Adjustment, Problem> {
        let bad = Problem::bad_request;
        let now = node.engine.store().now();
        let lasts = self.lasts.as_deref().map(number::duration).transpose();
        let mut until = lasts.map_err(|cause| bad(format!("for: {cause}")))?.map(|it| now + it);
        if self.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(bad(format!("note: it has at most {MAX_NOTE_BYTES} bytes")));
        }
        let names_a_key = self.rule.is_some() || self.attributes.is_some() || self.key.is_some();
        let charge = || {
            let rule = self.rule.ok_or_else(|| bad("rule: name the rule to adjust".into()))?;
            let attributes = self.attributes.unwrap_or_default();
            CounterBody { rule, key: self.key, attributes }.counter(node)
        };
        let change = match (self.limit, self.extra, self.block) {
            (Some(Amount(limit)), None, None) => {
                Change::Limit { counter: Counter::of(&charge()?), limit }
            }
            (None, Some(Amount(0)), None) => return Err(bad("extra: it is at least 1".into())),
            (None, Some(Amount(extra)), None) => {
                let charge = charge()?;
                if charge.rule.is_concurrent() {
                    return Err(bad("extra: this rule has no window; set a limit instead".into()));
                }
                let window_end = node.engine.admin().window_end(&charge);
                until = Some(until.map_or(window_end, |until| until.min(window_end)));
                Change::Extra { counter: Counter::of(&charge), extra }
            }
            (None, None, Some(_)) if names_a_key => {
                return Err(bad("block: it takes no rule, attributes or key".into()));
            }
            (None, None, Some(written)) => {
                let block = block(&node.engine.policy(), written);
                Change::Block { block: block.map_err(|cause| bad(format!("block: {cause}")))? }
            }
            _ => return Err(bad("limit, extra, block: give exactly one of them".into())),
        };
        let expires = until.map(Timestamp::as_millis);
        Ok(Adjustment { expires, note: self.note, ..Adjustment::new(change, now) })
    }
}

fn block(policy: &Policy, written: BTreeMap<String, Value>) -> Result<Block, String> {
    let clause = |(name, value): (String, Value)| {
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        let text = |value: Value| match value {
            Value::String(text) => Ok(text),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            Value::Bool(truth) => Ok(truth.to_string()),
            _ => Err(format!("{name}: give a string, a whole number, a boolean or a list of them")),
        };
        let texts = values.into_iter().map(text).collect::<Result<_, _>>()?;
        Ok((name, texts))
    };
    Block::new(policy, written.into_iter().map(clause).collect::<Result<_, String>>()?)
}

impl AdjustmentBody {
    pub fn new(node: &Node, adjustment: &Adjustment) -> Self {
        let secs = |millis: u64| Timestamp::from_millis(millis).as_secs_ceil();
        let (policy, counter) = (node.engine.policy(), adjustment.counter());
        let name_of = |id: &str| policy.rule_by_id(id).map_or(id, |rule| rule.name()).to_owned();
        let currency = counter.and_then(|it| policy.rule_by_id(&it.rule)?.currency());
        let body = Self {
            id: adjustment.id.clone(),
            rule: counter.map(|counter| name_of(&counter.rule)),
            label: counter.map(|counter| counter.label.clone()),
            key: counter.and_then(|it| it.key.map(listed::hex)),
            currency: currency.map(str::to_owned),
            note: adjustment.note.clone(),
            created: adjustment.created / 1000,
            until: adjustment.expires.map(secs),
            ..Self::default()
        };
        match adjustment.change {
            Change::Limit { limit, .. } => Self { kind: "limit", limit: Some(limit), ..body },
            Change::Extra { extra, .. } => Self { kind: "extra", extra: Some(extra), ..body },
            Change::Block { ref block } => {
                Self { kind: "block", block: Some(block.describe()), ..body }
            }
            Change::Ban { until, offences, shadow, .. } => Self {
                kind: "ban",
                until: Some(secs(until)),
                offences: Some(offences),
                shadow: Some(shadow),
                ..body
            },
            Change::Ended => Self { kind: "ended", ..body },
        }
    }
}
