//! The lines that `fixwin serve --decision-log` writes.

use fixwin::http::IpNet;
use fixwin::policy::Action;
use fixwin::policy::{Attribute, Plan};
use fixwin::{Limit, Reason};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::time::Clock;
use super::{Format, NoRequest, Outcome, Record};
use crate::log::value_digest;

/// What a line of a decision log has beyond an access log's.
#[derive(Debug)]
pub struct LoggedDecision {
    /// A real refusal, or a shadow rule's.
    pub is_refusal: bool,
    /// The attributes that the line has as they were, and not as digests.
    pub shown: Vec<Attribute>,
    cost: u64,
    meters: Vec<(String, u64)>,
}

impl LoggedDecision {
    /// Gives `plan` the cost and the amounts that the request was charged up front.
    pub fn charge(&self, plan: Plan) -> Plan {
        let mut plan = plan.cost(self.cost);
        // Envoy can ask whether anything is left without spending, which `Plan::cost` cannot say.
        if self.cost == 0 {
            let by_cost = plan.charges_mut().iter_mut().filter(|it| it.rule.meter.is_none());
            by_cost.for_each(|charge| charge.action = Action::Gate);
        }
        self.meters.iter().fold(plan, |plan, (meter, amount)| plan.meter(meter, *amount))
    }
}

pub fn recognises(entry: &Value) -> bool {
    let is_decision = entry["outcome"].is_string() && entry["rules"].is_array();
    let is_message = entry["action"].is_string() || entry["dropped"].is_u64();
    entry["time"].is_string() && (is_decision || is_message)
}

pub fn parse(entry: &Value, clock: &mut Clock) -> Outcome<'static> {
    // A blocked request spent nothing, and no policy would have let it through.
    if entry["action"].is_string() || entry["reason"] == Reason::Block.as_str() {
        return Err(NoRequest::OtherMessage);
    }
    if let Some(count) = entry["dropped"].as_u64() {
        return Err(NoRequest::Dropped(count));
    }
    decision(entry, clock).ok_or(NoRequest::Unreadable("it is not a line of a decision log"))
}

fn decision(entry: &Value, clock: &mut Clock) -> Option<Record<'static>> {
    let mut record = Record::default();
    let mut shown = Vec::new();
    for (name, value) in entry["attributes"].as_object()? {
        // A key of Envoy's rule files may have a name that no policy can use.
        let Ok(attribute) = name.parse::<Attribute>() else { continue };
        let value = value.as_str()?;
        if value_digest::shortened(value.as_bytes()).is_none() {
            shown.push(attribute.clone());
        }
        let value = as_sent(&attribute, value);
        record.listed.push((attribute, value.into_bytes()));
    }
    let meters = entry["meters"].as_object().into_iter().flatten();
    let meters = meters.map(|(name, value)| Some((name.clone(), amount(value)?)));
    let decision = LoggedDecision {
        is_refusal: entry["outcome"].as_str()? != "allowed",
        shown,
        cost: entry.get("cost").map_or(Some(1), amount)?,
        meters: meters.collect::<Option<_>>()?,
    };
    record.format = Format::Decisions;
    record.time = clock.read(entry["time"].as_str()?.as_bytes())?.0;
    record.decision = Some(Box::new(decision));
    Some(record)
}

fn amount(value: &Value) -> Option<u64> {
    value.as_u64().map(|amount| amount.min(Limit::MAX_AMOUNT))
}

/// The log has a key's values in their normal spelling. This gives what a client could have sent, so
/// that a policy arrives at that spelling again.
fn as_sent(attribute: &Attribute, value: &str) -> String {
    const SPECIAL_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');
    match attribute {
        Attribute::Path => utf8_percent_encode(value, SPECIAL_IN_PATH).to_string(),
        Attribute::Ip if let Ok(IpNet::V6(network)) = value.parse() => network.addr().to_string(),
        _ => value.to_owned(),
    }
}
