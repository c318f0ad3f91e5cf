//! Usage as JSON or CSV, written a page at a time. Programs read both, so they are only added to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use fixwin::Timestamp;
use fixwin::admin::KeyUsage;
use fixwin::policy::PolicyRule;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::serve::wire::{hex, rfc3339};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

/// What each key used in one window.
#[derive(Serialize, ToSchema)]
pub struct UsageExport {
    rule: String,
    /// That of the rule's own window, as RFC 3339 in UTC.
    start: String,
    /// The first instant after the window.
    end: String,
    /// In no particular order, except with `top`. A key that used nothing is left out.
    keys: Vec<UsageRow<'static>>,
}

/// What one key used.
#[derive(Serialize, ToSchema)]
pub struct UsageRow<'a> {
    /// A secret is a digest. They are empty for the units that belong to no known key.
    #[schema(value_type = BTreeMap<String, String>)]
    attributes: &'a BTreeMap<String, String>,
    /// The key's digest, which the admin routes take instead of attributes.
    key: Option<String>,
    used: u64,
    /// The highest that one of the key's requests met, and the room that resets gave. Null if that was not recorded.
    limit: Option<u64>,
    /// The part of `used` that neither the limit nor credit covers.
    over: u64,
    /// The part of `used` that credit paid for.
    from_credit: u64,
    /// That of the key's own window.
    start: String,
    end: String,
}

impl<'a> UsageRow<'a> {
    pub fn of(usage: &'a KeyUsage) -> Self {
        Self {
            attributes: &usage.attributes,
            key: usage.key.map(hex),
            used: usage.used,
            limit: usage.limit,
            over: usage.over(),
            from_credit: usage.from_credit,
            start: rfc3339(usage.window.start),
            end: rfc3339(usage.window.end),
        }
    }
}

/// Closes `keys`, and then the whole.
const JSON_END: &str = "]}";

/// One response. It writes to memory, which cannot fail, so the writers' results are ignored.
pub struct Document {
    format: Format,
    /// Its `keys` stay empty.
    head: UsageExport,
    columns: Vec<String>,
    has_begun: bool,
}

impl Document {
    pub fn new(format: Format, rule: &PolicyRule, window: Range<Timestamp>) -> Self {
        let head = UsageExport {
            rule: rule.name().to_owned(),
            start: rfc3339(window.start),
            end: rfc3339(window.end),
            keys: Vec::new(),
        };
        Self { format, head, columns: rule.key_names(), has_begun: false }
    }

    pub fn content_type(&self) -> &'static str {
        match self.format {
            Format::Json => "application/json",
            Format::Csv => "text/csv; charset=utf-8",
        }
    }

    pub fn file_name(&self) -> String {
        let extension = match self.format {
            Format::Json => "json",
            Format::Csv => "csv",
        };
        format!("usage-{}-{}.{extension}", self.head.rule, self.head.start).replace([':', '/'], "-")
    }

    /// The text of `rows`, after the document's beginning if that is still to be written.
    pub fn rows(&mut self, rows: &[KeyUsage]) -> Vec<u8> {
        let text = match self.format {
            Format::Json => self.json_rows(rows),
            Format::Csv => self.csv_rows(rows),
        };
        self.has_begun = true;
        text
    }

    pub fn end(mut self) -> Vec<u8> {
        let mut text = self.rows(&[]);
        if matches!(self.format, Format::Json) {
            text.extend(format!("\n{JSON_END}\n").bytes());
        }
        text
    }

    fn json_rows(&self, rows: &[KeyUsage]) -> Vec<u8> {
        let mut text = Vec::new();
        if !self.has_begun {
            let _ = serde_json::to_writer(&mut text, &self.head);
            text.truncate(text.len() - JSON_END.len());
        }
        for (index, row) in rows.iter().enumerate() {
            let is_first = index == 0 && !self.has_begun;
            text.extend(if is_first { "\n" } else { ",\n" }.bytes());
            let _ = serde_json::to_writer(&mut text, &UsageRow::of(row));
        }
        text
    }

    fn csv_rows(&self, rows: &[KeyUsage]) -> Vec<u8> {
        let mut writer =
            csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
        if !self.has_begun {
            for column in &self.columns {
                let _ = writer.write_field(as_text(column).as_bytes());
            }
            let _ = writer.write_record(["used", "start", "end", "limit", "over", "from_credit"]);
        }
        for row in rows {
            for column in &self.columns {
                let value = row.attributes.get(column).map_or("", String::as_str);
                let _ = writer.write_field(as_text(value).as_bytes());
            }
            let UsageRow { used, start, end, limit, over, from_credit, .. } = UsageRow::of(row);
            let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
            let _ = writer.write_record([
                used.to_string(),
                start,
                end,
                limit,
                over.to_string(),
                from_credit.to_string(),
            ]);
        }
        writer.into_inner().unwrap_or_default()
    }
}

/// Puts an apostrophe before what a spreadsheet might run as a formula. A value that starts with an
/// apostrophe gets one too, so that a program can always take the first one off again.
fn as_text(value: &str) -> Cow<'_, str> {
    let is_risky = |first: char| {
        "=+-@＝＋－＠'".contains(first) || first.is_whitespace() || first.is_control()
    };
    if value.starts_with(is_risky) { format!("'{value}").into() } else { value.into() }
}
