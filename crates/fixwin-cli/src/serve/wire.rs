//! The JSON values that several routes share.

use std::borrow::Cow;
use std::fmt;

use fixwin::http::parse_address;
use fixwin::policy::{Attribute, KeyDigest, Source};
use fixwin::{Timestamp, Usage};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, Schema, SchemaType, Type};
use utoipa::{PartialSchema, ToSchema};

const MAX_ATTRIBUTES: usize = 64;

/// Names and values. It is a list, because a map would hide a name that comes twice.
#[derive(Clone, Default)]
pub struct Attributes(Vec<(Attribute, String)>);

impl Attributes {
    /// The first value under `name`, unless it is empty.
    pub fn value(&self, name: &str) -> Option<&str> {
        let attribute: Attribute = name.parse().ok()?;
        let (_, value) = self.0.iter().find(|(other, _)| *other == attribute)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// Whether `attribute` is named, if only with a null.
    pub fn mentions(&self, attribute: &Attribute) -> bool {
        self.0.iter().any(|(other, _)| other == attribute)
    }

    /// Adds a value, unless `name` has one or a null already.
    pub fn add(&mut self, name: &str, value: &str) {
        if let Some(attribute) = name.parse().ok().filter(|it| !self.mentions(it)) {
            // An IPv6 client is shown as its network, and any address in that has the same key.
            let network = value.split_once('/').filter(|_| attribute == Attribute::Ip);
            self.0.push((attribute, network.map_or(value, |(address, _)| address).to_owned()));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Attribute, String)> {
        self.0.iter()
    }

    pub fn take_if(&mut self, test: impl Fn(&Attribute, &str) -> bool) -> Vec<(Attribute, String)> {
        self.0.extract_if(.., |(attribute, value)| test(attribute, value)).collect()
    }
}

impl Source for Attributes {
    fn each<'a>(&'a self, attribute: &Attribute, found: &mut dyn FnMut(&'a [u8])) {
        self.0.each(attribute, found);
    }
}

impl ToSchema for Attributes {}

impl PartialSchema for Attributes {
    fn schema() -> RefOr<Schema> {
        let types = SchemaType::from_iter([Type::String, Type::Integer, Type::Boolean, Type::Null]);
        ObjectBuilder::new()
            .description(Some("What is known of the request, by name. A null is as if left out."))
            .additional_properties(Some(ObjectBuilder::new().schema_type(types)))
            .max_properties(Some(MAX_ATTRIBUTES))
            .into()
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Attributes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Name(name), value)) = map.next_entry::<Name<'_>, Value>()? {
            if self.0.len() == MAX_ATTRIBUTES {
                return Err(de::Error::custom(format!(
                    "a request has at most {MAX_ATTRIBUTES} attributes"
                )));
            }
            self.0.push(attribute(&name, value).map_err(de::Error::custom)?);
        }
        Ok(self)
    }
}

/// serde borrows a `Cow` from the input only as a field.
#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

fn attribute(name: &str, value: Value) -> Result<(Attribute, String), String> {
    let attribute = name.parse()?;
    let text = match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        // Parsing has rounded a fraction or a huge number, so it might name somebody else's counter.
        Value::Number(number) if !number.is_f64() => number.to_string(),
        Value::Bool(truth) => truth.to_string(),
        _ => return Err(format!("{name} must be a string, a whole number or a boolean")),
    };
    if attribute == Attribute::Ip
        && !text.trim().is_empty()
        && parse_address(text.as_bytes()).is_none()
    {
        return Err("ip must be an IPv4 or IPv6 address".to_owned());
    }
    Ok((attribute, text))
}

/// The state of one counter.
#[derive(Serialize, ToSchema)]
pub struct UsageBody<'a> {
    name: &'a str,
    limit: u64,
    used: u64,
    /// With the key's credit.
    remaining: u64,
    /// What is left of it. Only a key that was granted any has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    credit: Option<u64>,
    /// Epoch seconds, rounded up.
    reset: u64,
    exceeded: bool,
    shadow: bool,
}

impl<'a> UsageBody<'a> {
    pub fn new(name: &'a str, usage: &Usage) -> Self {
        Self {
            name,
            limit: usage.limit(),
            used: usage.used(),
            remaining: usage.remaining(),
            credit: usage.credit(),
            reset: usage.reset().as_secs_ceil(),
            exceeded: usage.is_exceeded(),
            shadow: usage.is_shadow(),
        }
    }
}

pub fn hex(digest: KeyDigest) -> String {
    format!("{:032x}", u128::from_be_bytes(digest))
}

pub fn rfc3339(instant: Timestamp) -> String {
    let millis = instant.as_millis().cast_signed();
    jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX).to_string()
}
