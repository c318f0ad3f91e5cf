//! The lines of the decision log. `replay/formats/decisions.rs` reads them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fixwin::policy::{Action, CounterKey, Shown};
use fixwin::policy::{Plan, PlannedCharge};
use fixwin::{Decision, Reason, Timestamp, Usage};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::log::value_digest;

/// A longer value is logged as a digest. Cutting it short would merge different keys in a replay.
const MAX_VALUE_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Allowed,
    Refused,
    /// Allowed, but a shadow rule would have refused.
    ShadowRefused,
}

impl Outcome {
    pub fn of(plan: &Plan, decision: &Decision) -> Self {
        if !decision.is_allowed() {
            Self::Refused
        } else if shadow_refusal(plan, decision).is_some() {
            Self::ShadowRefused
        } else {
            Self::Allowed
        }
    }
}

#[derive(Serialize)]
pub struct DecisionLine<'a> {
    time: String,
    outcome: Outcome,
    reason: Option<&'static str>,
    /// Why a token that a rule needs was turned down.
    #[serde(skip_serializing_if = "Option::is_none")]
    jwt_error: Option<&'a str>,
    /// The counter that accounts for the outcome.
    #[serde(flatten)]
    counter: Counter<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_false")]
    degraded: bool,
    attributes: BTreeMap<&'a str, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    meters: BTreeMap<&'a str, u64>,
    rules: Vec<RuleEntry<'a>>,
}

/// What is not known is null, so that every line has the same fields.
#[derive(Default, Serialize)]
struct Counter<'a> {
    rule: Option<&'a str>,
    key: Option<String>,
    used: Option<u64>,
    limit: Option<u64>,
}

#[derive(Serialize)]
struct RuleEntry<'a> {
    #[serde(flatten)]
    counter: Counter<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    exceeded: bool,
    #[serde(skip_serializing_if = "is_false")]
    shadow: bool,
}

impl<'a> DecisionLine<'a> {
    pub fn new(outcome: Outcome, plan: &'a Plan, decision: &'a Decision) -> Self {
        let counted = match outcome {
            Outcome::Allowed => with_least_left(plan, decision),
            Outcome::Refused => refusal(plan, decision),
            Outcome::ShadowRefused => shadow_refusal(plan, decision),
        };
        let reason = match outcome {
            Outcome::ShadowRefused => counted.map(|(charge, usage)| charge.reason(usage)),
            _ => decision.reason(),
        };
        let mut line = Self {
            time: time_text(decision.at()),
            outcome,
            reason: reason.map(Reason::as_str),
            jwt_error: plan.token_error(),
            counter: counted.map(|(it, usage)| Counter::new(it, Some(usage))).unwrap_or_default(),
            retry_after_ms: decision.retry_after().map(|wait| wait.as_millis() as u64),
            degraded: decision.is_degraded(),
            attributes: BTreeMap::new(),
            cost: None,
            meters: BTreeMap::new(),
            rules: Vec::with_capacity(plan.charges().len()),
        };
        for (index, charge) in plan.charges().iter().enumerate() {
            line.add(charge, decision.usages().get(index));
        }
        line
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        json_line(self)
    }

    /// Envoy's descriptors may disagree on an attribute or an amount. The first one then stands.
    fn add(&mut self, charge: &'a PlannedCharge, usage: Option<&Usage>) {
        for (name, value) in attributes(charge) {
            self.attributes.entry(name).or_insert(value);
        }
        if let CounterKey::Address(_, address) = &charge.key {
            // A replay needs an address, and not an IPv6 client's prefix.
            self.attributes
                .entry("ip")
                .or_insert(address.split('/').next().unwrap_or_default().into());
        }
        match &charge.rule.meter {
            Some(meter) => self.meters.entry(&meter.name).or_insert(amount(charge)),
            None => self.cost.get_or_insert(amount(charge)),
        };
        self.rules.push(RuleEntry {
            counter: Counter::new(charge, usage),
            digest: key_digest(charge),
            exceeded: usage.is_some_and(|usage| is_exceeded(charge, usage)),
            shadow: charge.rule().is_shadow(),
        });
    }
}

impl<'a> Counter<'a> {
    fn new(charge: &'a PlannedCharge, usage: Option<&Usage>) -> Self {
        // The store judges these by a limit that is one higher, so that a full counter passes.
        let margin = matches!(charge.action, Action::GatePastLimit | Action::Record(_));
        Self {
            rule: Some(charge.rule.label()),
            key: key_label(charge),
            used: usage.map(Usage::used),
            limit: usage.map(|usage| usage.limit().saturating_sub(margin.into())),
        }
    }
}

/// A line about what an operator did. `fields` is an object.
pub fn action(action: &str, fields: &Value) -> Vec<u8> {
    #[derive(Serialize)]
    struct ActionLine<'a> {
        time: String,
        action: &'a str,
        #[serde(flatten)]
        fields: Option<&'a Map<String, Value>>,
    }
    json_line(&ActionLine { time: time_text(Timestamp::now()), action, fields: fields.as_object() })
}

/// The fields with which an action names a counter.
pub fn counter_fields(counter: &PlannedCharge) -> Value {
    json!({
        "rule": counter.rule.label(),
        "key": key_label(counter),
        "digest": key_digest(counter),
    })
}

/// The line that stands for `count` dropped ones.
pub fn dropped(count: u64) -> Vec<u8> {
    #[derive(Serialize)]
    struct DroppedLine {
        time: String,
        dropped: u64,
    }
    json_line(&DroppedLine { time: time_text(Timestamp::now()), dropped: count })
}

type Counted<'a> = (&'a PlannedCharge, &'a Usage);

fn counted<'a>(plan: &'a Plan, decision: &'a Decision) -> impl Iterator<Item = Counted<'a>> {
    plan.charges().iter().zip(decision.usages())
}

fn refusal<'a>(plan: &'a Plan, decision: &'a Decision) -> Option<Counted<'a>> {
    counted(plan, decision).nth(decision.refusing_charge()?)
}

fn shadow_refusal<'a>(plan: &'a Plan, decision: &'a Decision) -> Option<Counted<'a>> {
    counted(plan, decision).find(|(charge, usage)| usage.is_shadow() && is_exceeded(charge, usage))
}

fn with_least_left<'a>(plan: &'a Plan, decision: &'a Decision) -> Option<Counted<'a>> {
    counted(plan, decision).min_by_key(|(_, usage)| (usage.is_shadow(), usage.remaining()))
}

/// A refund reads its counter as a shadow rule would, but asks for nothing.
fn is_exceeded(charge: &PlannedCharge, usage: &Usage) -> bool {
    usage.is_exceeded() && !matches!(charge.action, Action::Refund(_))
}

/// The request's cost or its meter's amount, before the rule's own `cost` multiplied it.
fn amount(charge: &PlannedCharge) -> u64 {
    match charge.action {
        Action::Spend(units) | Action::Record(units) => units / charge.units_for(1).max(1),
        Action::Gate | Action::GatePastLimit | Action::Refund(_) => 0,
    }
}

/// The name of each attribute of the key, with its value or, if that may be a secret, its digest.
fn attributes(charge: &PlannedCharge) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    let values = match &charge.key {
        CounterKey::Digest(_, values) => Some(values.iter()),
        _ => None,
    };
    let parts = charge.rule.key_parts.iter().zip(values.into_iter().flatten());
    parts.filter(|(part, _)| part.shown != Shown::Not).map(|(part, value)| {
        let may_show = part.shown == Shown::AsText && value.len() <= MAX_VALUE_BYTES;
        let text = str::from_utf8(value).ok().filter(|_| may_show);
        (part.name.as_str(), text.map_or_else(|| value_digest::of(value).into(), Cow::from))
    })
}

/// A key that is known only by its digest has no label, nor has one for lack of which a rule refuses.
fn key_label(charge: &PlannedCharge) -> Option<String> {
    Some(charge.key_label())
        .filter(|label| !label.is_empty() && charge.required_attribute().is_none())
}

/// As `/v1/lookup` and `/v1/reset` take it.
fn key_digest(charge: &PlannedCharge) -> Option<String> {
    charge.key.digest().map(|digest| format!("{:032x}", u128::from_be_bytes(digest)))
}

/// Always with milliseconds, so that times sort as text.
fn time_text(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_millisecond(time.as_millis() as i64).unwrap_or_default();
    format!("{time:.3}")
}

fn json_line(line: &impl Serialize) -> Vec<u8> {
    // Only a map whose keys are not text can fail to serialise, and no line has one.
    let mut bytes = serde_json::to_vec(line).unwrap_or_default();
    bytes.push(b'\n');
    bytes
}

fn is_false(flag: &bool) -> bool {
    !flag
}
