//! The policy's JSON Schema. Its fields come from `file.rs`, and the types here stand for their values.
//!
//! The schema checks each value by itself. Only loading the file checks how they combine.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::Policy;
use super::compile::{HEADER_STYLES, ON_STORE_ERROR, llm};
use super::file::PolicyFile;
use crate::Limit;
use crate::calendar::WEEKDAYS;
use crate::window::UNITS;

pub const MAX_AMOUNT: u64 = Limit::MAX_AMOUNT;

impl Policy {
    /// The JSON Schema of a policy file, in draft 7, which editors support best.
    pub fn json_schema() -> serde_json::Value {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<PolicyFile>().into()
    }
}

/// Declares a type whose only job is to have the given schema.
macro_rules! value_type {
    ($name:ident, $schema:expr) => {
        pub struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

value_type!(HeaderStyle, one_of(HEADER_STYLES));
value_type!(OnStoreError, one_of(ON_STORE_ERROR));
value_type!(LlmKind, one_of(llm::KINDS));
value_type!(Unread, one_of(llm::UNREAD));
value_type!(Duration, duration());
value_type!(
    Amount,
    json_schema!({
        "type": ["integer", "string"],
        "minimum": 0,
        "maximum": MAX_AMOUNT,
        "pattern": r"^\s*\+?[0-9_]+(,[0-9]{3})*((\.[0-9]+)?\s*[A-Za-z]{3})?\s*$",
    })
);
value_type!(
    Decimal,
    json_schema!({ "type": ["number", "string"], "minimum": 0, "pattern": r"^[0-9_,.]+$" })
);
value_type!(Condition, condition());
value_type!(StartDay, start_day());
value_type!(
    Share,
    json_schema!({ "type": "string", "pattern": r"^\s*\+?[0-9_,]+\s*%\s*$", "examples": ["80%", "100%"] })
);
value_type!(
    Status,
    json_schema!({
        "type": ["integer", "string"],
        "minimum": 100,
        "maximum": 599,
        "pattern": "^[1-5]([0-9]{2}|[xX]{2})$",
    })
);
value_type!(
    RuleName,
    json_schema!({ "type": ["string", "number", "boolean"], "pattern": "^[A-Za-z0-9_.:/-]{1,64}$" })
);
value_type!(
    AttributeName,
    json_schema!({
        "type": ["string", "integer"],
        "pattern": "^[^,]{1,128}$",
        "examples": ["ip", "method", "host", "path", "auth.token", "header.x-api-key", "query.key", "cookie.id", "body.email"],
    })
);

/// A whole number. YAML takes `100_000` and `100,000` for strings.
pub struct Whole<const MIN: u64, const MAX: u64>;

impl<const MIN: u64, const MAX: u64> JsonSchema for Whole<MIN, MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Whole{MIN}To{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["integer", "string"],
            "minimum": MIN,
            "maximum": MAX,
            "pattern": r"^\s*\+?[0-9_]+(,[0-9]{3})*\s*$",
        })
    }
}

/// One `T`, or a list of them.
pub struct OneOrList<T>(PhantomData<T>);

impl<T: JsonSchema> JsonSchema for OneOrList<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [one, { "type": "array", "items": one }] })
    }
}

fn condition() -> Schema {
    let patterns = |description: &str| {
        json_schema!({
            "description": format!("{description} A list means any of them."),
            "type": ["string", "number", "boolean", "array"],
            "items": { "type": ["string", "number", "boolean"] },
            "minItems": 1,
        })
    };
    json_schema!({
        "description": "Attributes and their patterns, as in { path: /login, method: POST }. All must match.",
        "type": "object",
        "minProperties": 1,
        "properties": {
            "ip": patterns("The client's address, or a CIDR range."),
            "method": patterns("An HTTP method, such as POST."),
            "host": patterns("A host without its port, such as *.example.com."),
            "path": patterns("A path without its query, such as /api/*."),
        },
        "additionalProperties": patterns(
            "The value of header.NAME, query.NAME, cookie.NAME, body.NAME, auth.token or an \
             attribute that the caller supplies. * is any run of characters."
        ),
    })
}

fn start_day() -> Schema {
    let weekday = in_any_case(WEEKDAYS.into_iter().flat_map(|day| [day, &day[..3]]));
    json_schema!({
        "type": ["integer", "string"],
        "minimum": 1,
        "maximum": 31,
        "pattern": format!(r"^\s*(\+?[0-9]+|{weekday})\s*$"),
        "examples": [15, "sunday"],
    })
}

fn duration() -> Schema {
    let unit = in_any_case(UNITS.iter().flat_map(|(_, spellings)| spellings.iter().copied()));
    let calendar = in_any_case(["day", "week", "month", "year"]);
    json_schema!({
        "type": "string",
        "pattern": format!(r"^\s*({calendar}|{unit}|([0-9]+\s*{unit}\s*)+)\s*$"),
        "examples": ["1s", "1m", "1h", "1d", "day", "week", "month", "year"],
    })
}

/// The `enum` is what editors offer, and the pattern admits the same names in another case.
fn one_of<T>(choices: &[(&str, T)]) -> Schema {
    let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
    let pattern = format!("^{}$", in_any_case(names.iter().copied()));
    json_schema!({ "type": "string", "anyOf": [{ "enum": names }, { "pattern": pattern }] })
}

/// `([hH]|[mM][sS])` for `h` and `ms`, because a schema's pattern has no flag to ignore case.
fn in_any_case<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let letter = |letter: char| format!("[{letter}{}]", letter.to_ascii_uppercase());
    let words: Vec<String> = words.into_iter().map(|it| it.chars().map(letter).collect()).collect();
    format!("({})", words.join("|"))
}
