//! The JSON that the check API takes and gives.

use std::collections::BTreeMap;
use std::time::Duration;

use fixwin::policy::text::parse_wait;
use fixwin::{Limit, Receipt};
use http::StatusCode;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use crate::number::grouped;
use crate::serve::wire::{Attributes, UsageBody};

/// A request to decide on.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckBody {
    #[serde(default)]
    pub attributes: Attributes,
    /// The units that the request spends; 1 if left out.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub cost: Option<Cost>,
    /// What to charge up front for each meter, by name; its `estimate` if left out.
    #[schema(value_type = Option<BTreeMap<String, u64>>)]
    pub meters: Option<BTreeMap<String, Amount>>,
    /// Hold a request that would be refused until it fits, for up to this long: from `0s` to `60s`.
    /// It replaces the `wait` of every rule. A peek never waits.
    #[schema(value_type = Option<String>, example = "30s")]
    pub wait: Option<Wait>,
}

/// What a checked request really used. Whatever is left out stays as it was charged.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettleBody {
    /// From an allowed check, less than an hour ago. Only its first settlement or refund counts.
    pub receipt: String,
    /// The request's true cost, for the rules that have no meter.
    #[schema(value_type = Option<u64>, maximum = 999_999_999_999_999_u64)]
    pub cost: Option<Amount>,
    /// The true amount of each meter, by name.
    #[schema(value_type = Option<BTreeMap<String, u64>>)]
    pub meters: Option<BTreeMap<String, Amount>>,
    /// The response's status. A rule whose `free_statuses` hold it charges nothing.
    #[schema(value_type = Option<u16>, minimum = 100, maximum = 599)]
    pub status: Option<Status>,
}

/// What to give back.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RefundBody {
    /// From an allowed check, less than an hour ago. Only its first settlement or refund counts.
    pub receipt: String,
    /// A part of the check's cost; all of it if left out.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub cost: Option<Cost>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Cost(pub u64);

impl TryFrom<Value> for Cost {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        whole(&value).filter(|&cost| cost > 0).map(Self).ok_or("must be a whole number, at least 1")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Amount(pub u64);

impl TryFrom<Value> for Amount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let amount = whole(&value).filter(|&amount| amount <= Limit::MAX_AMOUNT);
        let most = || grouped(Limit::MAX_AMOUNT);
        amount.map(Self).ok_or_else(|| format!("must be a whole number from 0 to {}", most()))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Wait(pub Duration);

impl TryFrom<Value> for Wait {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        parse_wait(value.as_str().unwrap_or_default()).map(Self)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Status(pub StatusCode);

impl TryFrom<Value> for Status {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let code = whole(&value).filter(|code| *code < 600);
        let status = code.and_then(|code| StatusCode::from_u16(code as u16).ok());
        status.map(Self).ok_or("must be an HTTP status, from 100 to 599")
    }
}

/// `3` or `3.0`, which is how some languages write it.
fn whole(value: &Value) -> Option<u64> {
    let is_whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
    value.as_u64().or_else(|| value.as_f64().filter(is_whole).map(|number| number as u64))
}

/// The decision, and the state of each counter that the request met.
#[derive(Serialize, ToSchema)]
pub struct DecisionBody<'a> {
    pub allowed: bool,
    /// Seconds until a refused request fits; null if it is allowed or can never pass.
    pub retry_after: Option<u64>,
    /// The same in milliseconds, for windows that are not whole seconds.
    pub retry_after_ms: Option<u64>,
    /// Whether the store was down, so that `on_store_error` decided.
    pub degraded: bool,
    /// Names what an allowed check spent, to refund or settle it.
    #[schema(value_type = Option<String>)]
    pub receipt: Option<AsText<'a>>,
    /// Why the request was refused, in a sentence for the client.
    pub message: Option<String>,
    /// Why the request was refused, for a program: `limit`, `newcomers`, `cost_above_limit`,
    /// `missing_attribute`, `store_down`, `ban`, `block` or `concurrent`. Later releases may add reasons.
    pub reason: Option<&'static str>,
    pub rules: &'a [UsageBody<'a>],
}

/// A receipt, which is written straight into the reply.
pub struct AsText<'a>(pub &'a Receipt);

impl Serialize for AsText<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_str(self.0)
    }
}
