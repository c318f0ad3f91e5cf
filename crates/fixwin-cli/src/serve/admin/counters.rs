//! Reading and emptying one counter.

use fixwin::admin::{Change, Counter};
use fixwin::policy::{CounterKey, Plan, PlannedCharge};
use fixwin::{Reason, Timestamp, Usage};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::adjustments::AdjustmentBody;
use super::audit::{self, ChangeBody};
use super::gate::Operator;
use super::listed;
use super::rules::Rules;
use crate::serve::node::Node;
use crate::serve::observe::counter_fields;
use crate::serve::openapi::{AdminErrors, BodyErrors};
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::wire::{Attributes, UsageBody, hex, rfc3339};

/// One counter: a rule, and the attributes of its key.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CounterBody {
    pub rule: String,
    /// Instead of the attributes: the digest of a key that the dashboard lists.
    #[schema(pattern = "^[0-9a-fA-F]{1,32}$")]
    pub key: Option<String>,
    #[serde(default)]
    pub attributes: Attributes,
}

/// The state of one counter.
#[derive(Serialize, ToSchema)]
struct LookupBody<'a> {
    #[serde(flatten)]
    usage: UsageBody<'a>,
    /// Attributes that were not given, and with which an override might set another limit.
    needs: Vec<String>,
}

/// Read one counter, whether or not its rule's conditions match.
#[utoipa::path(post, path = "/v1/lookup", request_body = CounterBody, security(("admin" = [])), responses(
    (status = 200, description = "The counter", body = LookupBody),
    (status = 404, description = "The policy has no such rule", body = Message),
    (status = 503, description = "The store is down", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn lookup(node: &Node, body: CounterBody) -> Result<Reply, Problem> {
    let counter = body.counter(node).await?;
    let mut needs = Rules::of(node).deciding(&counter, &body.attributes);
    let adjustments = node.engine.admin().adjustments_of(&counter);
    if adjustments.iter().any(|it| matches!(it.change, Change::Limit { .. })) {
        needs.clear();
    }
    let mut plan = Plan::default();
    plan.push(counter.clone());

    let decision = node.engine.peek(&plan).await;
    let down = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable");
    let usage = decision.usages().first().filter(|_| !decision.is_degraded()).ok_or_else(down)?;
    let usage = UsageBody::new(counter.rule.label(), usage);
    Ok(reply::json(StatusCode::OK, &LookupBody { usage, needs }))
}

/// What a key used on each day.
#[derive(Serialize, ToSchema)]
struct HistoryBody {
    /// From the first day on which it used anything, and at most 100 days back, until today.
    days: Vec<DayBody>,
}

/// One day, in the rule's time zone.
#[derive(Serialize, ToSchema)]
struct DayBody {
    /// RFC 3339, in UTC.
    start: String,
    /// As in `2026-12-31`.
    date: String,
    used: u64,
}

/// Read what one key used on each day, under a rule with `keep` and a window longer than a day.
#[utoipa::path(post, path = "/v1/history", request_body = CounterBody, security(("admin" = [])), responses(
    (status = 200, description = "The days", body = HistoryBody),
    (status = 404, description = "The policy has no such rule", body = Message),
    (status = 503, description = "The store is down", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn history(node: &Node, body: CounterBody) -> Result<Reply, Problem> {
    let counter = body.counter(node).await?;
    let days = node.engine.admin().history(&counter).await?;
    let days = days.ok_or_else(|| {
        Problem::bad_request(
            "rule: only one with `keep` and a window longer than a day keeps its days",
        )
    })?;
    let zone = counter.rule().limit().window().timezone().unwrap_or("UTC");
    let date = |start: Timestamp| {
        Some(
            jiff::Timestamp::from_millisecond(start.as_millis().cast_signed())
                .ok()?
                .in_tz(zone)
                .ok()?
                .date()
                .to_string(),
        )
    };
    let days = days.into_iter().map(|(start, used)| DayBody {
        start: rfc3339(start),
        date: date(start).unwrap_or_default(),
        used,
    });
    Ok(reply::json(StatusCode::OK, &HistoryBody { days: days.collect() }))
}

/// Give one key its whole limit again, lift its ban and forget its offences. Its kept usage stays.
#[utoipa::path(post, path = "/v1/reset", request_body = CounterBody, security(("admin" = [])), responses(
    (status = 200, description = "Reset. The message says so if a block or `newcomers` still refuses the key", body = Message),
    (status = 409, description = "The key has no counter of its own, past `max_keys`", body = Message),
    (status = 404, description = "The policy has no such rule", body = Message),
    (status = 503, description = "The store is down", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn reset(node: &Node, by: &Operator, body: CounterBody) -> Result<Reply, Problem> {
    let (admin, counter) = (node.engine.admin(), body.counter(node).await?);
    let usage = admin.usage_of(&counter).await;
    if usage.is_some_and(|usage| usage.is_overflow()) {
        let message = "nothing was reset: the rule is at max_keys, so this key shares a counter \
                       with others; raise max_keys";
        return Err(Problem::new(StatusCode::CONFLICT, message));
    }
    let now = node.engine.store().now();
    let ban =
        admin.adjustments_of(&counter).into_iter().find(|it| it.is_ban() && it.is_in_force(now));
    let before = json!({ "used": usage.map(|it| it.used()), "currency": counter.rule.currency(), "ban": ban.map(|it| AdjustmentBody::new(node, &it)) });
    admin.reset(&counter).await?;
    audit::record(node, [ChangeBody::of_reset(node, by, &counter, before)]).await;
    node.log_action(&by.name, "reset", counter_fields(&counter));
    let mut attributes = body.attributes;
    Counter::of(&counter)
        .attributes
        .iter()
        .flatten()
        .for_each(|(name, value)| attributes.add(name, value));
    let message = if node.engine.planner().block_on(&attributes).is_some() {
        "reset, but the key is still refused: a block matches it"
    } else if admin.usage_of(&counter).await.as_ref().is_some_and(is_held_back) {
        "reset, but the key is still refused: the rule admits no more newcomers in this window"
    } else {
        "reset"
    };
    Ok(reply::json(StatusCode::OK, &Message { message }))
}

pub(super) fn is_held_back(usage: &Usage) -> bool {
    usage.is_exceeded() && usage.reason() == Reason::Newcomers
}

impl CounterBody {
    /// The counter, at the limit that the policy gives it.
    pub async fn counter(&self, node: &Node) -> Result<PlannedCharge, Problem> {
        let rules = Rules::of(node);
        let mut counter = self.unlabelled_counter(&rules)?;
        if let CounterKey::Labelled(digest, _) = counter.key {
            let (under, refused) = (rules.named(&self.rule)?, node.refused_keys().await);
            let known = listed::identify(node, &rules, under, digest, &refused).await;
            counter.key = listed::counter_key(under, &known);
        }
        Ok(counter)
    }

    /// As [`counter`](Self::counter), but with no search for the label of a `key`.
    pub fn unlabelled_counter(&self, rules: &Rules) -> Result<PlannedCharge, Problem> {
        let under = rules.named(&self.rule)?;
        let by_attributes = rules.counter(under, &self.attributes);
        let Some(key) = &self.key else { return by_attributes };
        let digest = listed::parse_digest(key)?;
        // Attributes that name the same key also give it a label, which the node may not know.
        let same = by_attributes.ok().filter(|charge| charge.key.digest() == Some(digest));
        Ok(same.unwrap_or_else(|| {
            let key = CounterKey::Labelled(digest, hex(digest).into());
            rules.counter_of_key(under.rule, key, &self.attributes)
        }))
    }
}
