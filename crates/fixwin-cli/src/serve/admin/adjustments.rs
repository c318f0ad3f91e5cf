//! Making, listing and ending adjustments and bans.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use fixwin::admin::{Adjustment, Block, Change, Counter, Grant};
use fixwin::policy::PlannedCharge;
use fixwin::{Policy, StartDay, Timestamp};
use http::{HeaderValue, StatusCode};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::audit::{self, ChangeBody};
use super::counters::CounterBody;
use super::gate::Operator;
use super::rules::Rules;

use crate::number;
use crate::serve::api::Amount;
use crate::serve::node::Node;
use crate::serve::openapi::{AdminErrors, BodyErrors, IdempotencyKey};
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::request::{page_size, parse_query};
use crate::serve::wire::{Attributes, hex, rfc3339};

/// How long an `Idempotency-Key` is remembered.
pub const REPEAT_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

const MAX_NOTE_BYTES: usize = 500;

/// Give exactly one of `limit`, `extra`, `credit`, `starts_on` and `block`, or a listed adjustment as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({ "rule": "core", "attributes": { "user": "ann" }, "limit": 500, "for": "30d" }))]
pub struct NewAdjustmentBody {
    /// Except with `block`: the rule.
    rule: Option<String>,
    /// Except with `block`: the attributes of the key.
    attributes: Option<Attributes>,
    /// Instead of the attributes: the digest of a key.
    key: Option<String>,
    /// The key's own limit. It beats `overrides`. With `for`, it lies over the key's lasting one.
    #[schema(value_type = Option<u64>)]
    limit: Option<Amount>,
    /// A top-up, until the key's window ends.
    #[schema(value_type = Option<u64>, minimum = 1)]
    extra: Option<Amount>,
    /// Units that last until they are spent, and are drawn when the limit is used up.
    #[schema(value_type = Option<u64>, minimum = 1)]
    credit: Option<Amount>,
    /// The key's own billing day: from 1 to 31 for a month, and a weekday for a week.
    starts_on: Option<Day>,
    /// Attributes, each with a pattern or a list of them. A request that matches all gets a 403.
    #[schema(value_type = Option<Object>)]
    block: Option<BTreeMap<String, Value>>,
    /// How long it lasts, such as 30d. Without it, until it is deleted.
    #[serde(rename = "for")]
    lasts: Option<String>,
    /// Instead of `for`: when it ends, in epoch seconds.
    until: Option<u64>,
    #[schema(max_length = 500)]
    note: Option<String>,
    /// With `until`: bans the key, as if for this offence.
    offences: Option<u32>,
    /// That of a listed top-up or grant, which is not made again while it is in force.
    id: Option<String>,
    // The other fields of a listed adjustment mean nothing when it is posted again.
    #[serde(default, rename = "kind")]
    #[schema(value_type = Value, rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "label")]
    #[schema(value_type = Value, rename = "label")]
    _label: IgnoredAny,
    #[serde(default, rename = "currency")]
    #[schema(value_type = Value, rename = "currency")]
    _currency: IgnoredAny,
    #[serde(default, rename = "shadow")]
    #[schema(value_type = Value, rename = "shadow")]
    _shadow: IgnoredAny,
    #[serde(default, rename = "created")]
    #[schema(value_type = Value, rename = "created")]
    _created: IgnoredAny,
}

/// A day of the month, or a weekday such as monday.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(untagged, expecting = "give a day of the month from 1 to 31, or a weekday")]
enum Day {
    OfMonth(u8),
    Named(String),
}

impl Day {
    fn of(day: StartDay) -> Self {
        day.to_string().parse().map_or(Self::Named(day.to_string()), Self::OfMonth)
    }

    fn parse(self) -> Result<StartDay, Problem> {
        let text = match self {
            Self::OfMonth(number) => number.to_string(),
            Self::Named(name) => name,
        };
        text.parse().map_err(|cause| Problem::bad_request(format!("starts_on: {cause}")))
    }
}

/// Which field of an adjustment says what it does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Limit,
    Extra,
    Credit,
    StartsOn,
    Block,
    Ban,
}

impl Kind {
    /// What has ended is never shown.
    fn of(change: &Change) -> Self {
        match change {
            Change::Limit { .. } | Change::Ended => Self::Limit,
            Change::Extra { .. } => Self::Extra,
            Change::Credit { .. } => Self::Credit,
            Change::StartsOn { .. } => Self::StartsOn,
            Change::Block { .. } => Self::Block,
            Change::Ban { .. } => Self::Ban,
        }
    }
}

/// An adjustment or a ban. Times are epoch seconds, and what its kind does not have is null.
#[derive(Default, Serialize, ToSchema)]
pub struct AdjustmentBody {
    id: String,
    kind: Kind,
    rule: Option<String>,
    /// The key as the dashboard shows it.
    label: Option<String>,
    /// The key's digest, which the admin routes take instead of attributes.
    key: Option<String>,
    /// Those of the key's values that may be shown, exactly.
    attributes: Option<BTreeMap<String, String>>,
    limit: Option<u64>,
    extra: Option<u64>,
    /// What was granted, whether or not it is spent.
    credit: Option<u64>,
    starts_on: Option<Day>,
    /// That of the rule's meter, such as `USD`. The amounts are then millionths of it.
    currency: Option<String>,
    /// A value that may be a secret is a digest.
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
    /// How many there are on all pages.
    total: usize,
    /// The `after` of the next page, or null on the last.
    next: Option<String>,
}

/// Give one key its own limit or billing day, a top-up or credit, or block some requests.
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
pub async fn create(
    node: &Node,
    by: &Operator,
    order: Option<HeaderValue>,
    body: NewAdjustmentBody,
) -> Result<Reply, Problem> {
    let listed = body.id.as_ref().and_then(|id| node.engine.admin().adjustment(id));
    // A node may die before it has saved its reply, and the repeat must still grant nothing.
    let adjustment =
        order.iter().fold(body.adjustment(node).await?, |it, order| it.for_order(order.as_bytes()));
    if let Some(listed) = listed
        .filter(|it| it.is_in_force(node.engine.store().now()) && adds_the_same(it, &adjustment))
    {
        return Ok(reply::json(StatusCode::CREATED, &AdjustmentBody::new(node, &listed)));
    }
    let before = node.engine.admin().adjustment(&adjustment.id);
    node.engine.admin().adjust(&adjustment).await?;
    audit::record(
        node,
        [ChangeBody::of_adjustment(node, by, "adjust", before.as_deref(), Some(&adjustment))],
    )
    .await;
    let body = AdjustmentBody::new(node, &adjustment);
    node.log_action(&by.name, "adjust", json!(body));
    Ok(reply::json(StatusCode::CREATED, &body))
}

fn adds_the_same(a: &Adjustment, b: &Adjustment) -> bool {
    let addition = |it: &Adjustment| match &it.change {
        Change::Extra { counter, extra: units }
        | Change::Credit { counter, grant: Grant { credit: units, .. } } => {
            Some((Kind::of(&it.change), counter.rule.clone(), counter.key, *units))
        }
        _ => None,
    };
    addition(a).is_some() && addition(a) == addition(b)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PageQuery {
    bans: bool,
    rule: Option<String>,
    kind: Option<Kind>,
    search: String,
    after: Option<String>,

    count: Option<String>,
}

/// List the adjustments in force, or with `bans=true` the bans, newest first.
#[utoipa::path(get, path = "/v1/adjustments", security(("admin" = [])), params(
    ("bans" = Option<bool>, Query, description = "List bans instead"),
    ("rule" = Option<String>, Query, description = "Only those of this rule"),
    ("kind" = Option<Kind>, Query, description = "Only those of this kind"),
    ("search" = Option<String>, Query, description = "Only those whose key, block or note holds this text, in any case"),
    ("after" = Option<String>, Query, description = "The `next` of the page before"),
    ("count" = Option<u64>, Query, description = "100 by default", minimum = 1, maximum = 1000),
), responses(
    (status = 200, description = "One page", body = PageBody),
    (status = 400, description = "The message names the bad parameter", body = Message),
    (status = 404, description = "There is no such rule", body = Message),
    AdminErrors,
))]
pub fn list(node: &Node, query: &str) -> Result<Reply, Problem> {
    let PageQuery { bans, rule, kind, search, after, count } = parse_query(query)?;
    let count = page_size(count)?;
    let rule = rule
        .map(|name| Rules::of(node).named(&name).map(|it| it.rule.id().to_owned()))
        .transpose()?;
    let search = search.trim().to_lowercase();
    let mut page = node.engine.admin().list_adjustments(bans || kind == Some(Kind::Ban));
    page.retain(|it| {
        kind.is_none_or(|kind| kind == Kind::of(&it.change))
            && rule.as_ref().is_none_or(|id| it.counter().is_some_and(|it| it.rule == *id))
            && (search.is_empty() || mentions(it, &search))
    });
    let total = page.len();
    if let Some(after) = after.filter(|after| !after.is_empty()) {
        let place = after
            .split_once('-')
            .and_then(|(created, id)| Some((Reverse(created.parse().ok()?), id)));
        let place =
            place.ok_or_else(|| Problem::bad_request("after: give the `next` of a page"))?;
        page.retain(|it| place_of(it) > place);
    }
    let has_more = page.len() > count;
    if has_more {
        page.select_nth_unstable_by(count, |a, b| place_of(a).cmp(&place_of(b)));
        page.truncate(count);
    }
    page.sort_unstable_by(|a, b| place_of(a).cmp(&place_of(b)));
    let body = PageBody {
        total,
        next: page.last().filter(|_| has_more).map(|last| format!("{}-{}", last.created, last.id)),
        adjustments: page.iter().map(|adjustment| AdjustmentBody::new(node, adjustment)).collect(),
    };
    Ok(reply::json(StatusCode::OK, &body))
}

fn place_of(adjustment: &Adjustment) -> (Reverse<u64>, &str) {
    (Reverse(adjustment.created), &adjustment.id)
}

/// `text` is in lower case.
fn mentions(adjustment: &Adjustment, text: &str) -> bool {
    let holds = |other: &String| other.to_lowercase().contains(text);
    let in_key = |key: &Counter| {
        holds(&key.label) || key.attributes.iter().flat_map(BTreeMap::values).any(holds)
    };
    adjustment.note.iter().any(holds)
        || adjustment.counter().is_some_and(in_key)
        || matches!(&adjustment.change, Change::Block { block } if block.describe().values().flatten().any(holds))
}

/// End an adjustment or a ban. Of a grant of credit, this takes away what is not spent yet.
#[utoipa::path(delete, path = "/v1/adjustments/{id}", security(("admin" = [])), params(("id" = String, Path)), responses(
    (status = 200, description = "What was ended", body = AdjustmentBody),
    (status = 404, description = "There is no such adjustment", body = Message),
    (status = 503, description = "The store is down, or lacks a permission", body = Message),
    AdminErrors,
))]
pub async fn delete(node: &Node, by: &Operator, id: &str) -> Result<Reply, Problem> {
    let ended = node.engine.admin().end_adjustment(id).await?;
    let ended =
        ended.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "id: no adjustment has it"))?;
    audit::record(
        node,
        [ChangeBody::of_adjustment(node, by, "end_adjustment", Some(&ended), None)],
    )
    .await;
    let body = AdjustmentBody::new(node, &ended);
    node.log_action(&by.name, "end_adjustment", json!(body));
    Ok(reply::json(StatusCode::OK, &body))
}

impl NewAdjustmentBody {
    async fn adjustment(self, node: &Node) -> Result<Adjustment, Problem> {
        let bad = Problem::bad_request;
        let now = node.engine.store().now();
        let (end_field, mut until) = match (&self.lasts, self.until.map(Timestamp::from_secs)) {
            (Some(_), Some(_)) => return Err(bad("for, until: give at most one of them".into())),
            (Some(lasts), None) => {
                let lasts =
                    number::duration(lasts).map_err(|cause| bad(format!("for: {cause}")))?;
                ("for", Some(now + lasts))
            }
            (None, Some(until)) if until <= now => return Err(bad("until: it has passed".into())),
            (None, until) => ("until", until),
        };
        if self.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(bad(format!("note: it has at most {MAX_NOTE_BYTES} bytes")));
        }
        let given = [
            self.limit.is_some(),
            self.extra.is_some(),
            self.credit.is_some(),
            self.starts_on.is_some(),
            self.block.is_some(),
            self.offences.is_some(),
        ];
        if given.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(bad(
                "limit, extra, credit, starts_on, block: give exactly one of them".into()
            ));
        }
        let change = if let Some(written) = self.block {
            if self.rule.is_some() || self.attributes.is_some() || self.key.is_some() {
                return Err(bad("block: it takes no rule, attributes or key".into()));
            }
            let block = block(&node.engine.policy(), written);
            Change::Block { block: block.map_err(|cause| bad(format!("block: {cause}")))? }
        } else {
            let rule = self.rule.ok_or_else(|| bad("rule: name the rule to adjust".into()))?;
            let attributes = self.attributes.unwrap_or_default();
            let charge = CounterBody { rule, key: self.key, attributes }.counter(node).await?;
            let counter = Counter::of(&charge);
            let at_least_1 = |Amount(units), field| {
                (units > 0)
                    .then_some(units)
                    .ok_or_else(|| bad(format!("{field}: it is at least 1")))
            };
            if let Some(Amount(limit)) = self.limit {
                Change::Limit { counter, limit }
            } else if let Some(extra) = self.extra {
                until = Some(end_of_top_up(node, &charge, until, end_field)?);
                Change::Extra { counter, extra: at_least_1(extra, "extra")? }
            } else if let Some(credit) = self.credit {
                Change::Credit { counter, grant: Grant::new(at_least_1(credit, "credit")?, now) }
            } else if let Some(day) = self.starts_on {
                Change::StartsOn { counter, starts_on: day.parse()? }
            } else {
                let until = until.ok_or_else(|| bad("until: a ban needs an end".into()))?;
                let ban = Adjustment::ban(&charge, until, self.offences.unwrap_or(1), now);
                return ban.ok_or_else(|| bad("offences: this rule has no `ban`".into()));
            }
        };
        let adjustment = Adjustment { note: self.note, ..Adjustment::new(change, now) };
        Ok(until.into_iter().fold(adjustment, Adjustment::until))
    }
}

fn end_of_top_up(
    node: &Node,
    charge: &PlannedCharge,
    wanted: Option<Timestamp>,
    field: &str,
) -> Result<Timestamp, Problem> {
    if charge.rule.is_concurrent() {
        return Err(Problem::bad_request("extra: this rule has no window; set a limit instead"));
    }
    let end = node.engine.admin().window_of(charge).end;
    // A listed `until` is rounded up.
    if wanted.is_some_and(|wanted| wanted.as_secs_ceil() > end.as_secs_ceil()) {
        return Err(Problem::bad_request(format!(
            "{field}: a top-up ends with its window, at {}; for units that last until they are spent, give `credit`",
            rfc3339(end)
        )));
    }
    Ok(wanted.map_or(end, |wanted| wanted.min(end)))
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
            kind: Kind::of(&adjustment.change),
            attributes: counter.and_then(|counter| counter.attributes.clone()),
            rule: counter.map(|counter| name_of(&counter.rule)),
            label: counter.map(|counter| counter.label.clone()),
            key: counter.and_then(|it| it.key.map(hex)),
            currency: currency.map(str::to_owned),
            note: adjustment.note.clone(),
            created: adjustment.created / 1000,
            until: adjustment.expires.map(secs),
            ..Self::default()
        };
        match adjustment.change {
            Change::Limit { limit, .. } => Self { limit: Some(limit), ..body },
            Change::Extra { extra, .. } => Self { extra: Some(extra), ..body },
            Change::Block { ref block } => Self { block: Some(block.describe()), ..body },
            Change::Ban { until, offences, shadow, .. } => Self {
                until: Some(secs(until)),
                offences: Some(offences),
                shadow: Some(shadow),
                ..body
            },
            Change::Credit { grant, .. } => Self { credit: Some(grant.credit), ..body },
            Change::StartsOn { starts_on, .. } => {
                Self { starts_on: Some(Day::of(starts_on)), ..body }
            }
            Change::Ended => body,
        }
    }
}
