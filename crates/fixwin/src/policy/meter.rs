use http::HeaderName;

use super::number::grouped;

/// Something that rules count instead of requests, such as tokens.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Meter {
    /// The name that rules and callers know the meter by.
    pub name: String,
    /// What is charged up front when the caller names no amount.
    pub estimate: u64,
    /// Where the proxy finds the true amount.
    pub source: Option<AmountSource>,
}

/// The part of a response that says what the request used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AmountSource {
    /// The number in this header.
    Header(HeaderName),
    /// The sum of the numbers at these paths. `usage.total_tokens` is `["usage", "total_tokens"]`.
    Json(Vec<Vec<String>>),
}

impl Meter {
    pub(super) fn describe(&self) -> String {
        let source = match &self.source {
            None => String::new(),
            Some(AmountSource::Header(name)) => format!("; the proxy reads the header {name}"),
            Some(AmountSource::Json(paths)) => {
                let paths: Vec<_> = paths.iter().map(|path| path.join(".")).collect();
                format!("; the proxy reads {}", paths.join(" + "))
            }
        };
        format!("counts {}, with an estimate of {}{source}", self.name, grouped(self.estimate))
    }
}
