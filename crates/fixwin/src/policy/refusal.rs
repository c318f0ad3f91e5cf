//! How a policy words its refusals.

use http::header::{ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, VARY};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::Usage;

/// The `refusal` of a policy or of a rule. What it leaves out is as GitHub's API has it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Refusal {
    pub status: Option<StatusCode>,
    pub content_type: Option<HeaderValue>,
    pub body: Option<Template>,
    pub documentation_url: Option<String>,
    pub allow_origins: Option<Origins>,
}

impl Refusal {
    pub(super) fn describe(&self) -> String {
        let facts = [
            self.status.map(|status| format!("status {}", status.as_u16())),
            self.body.as_ref().map(|_| "its own body".to_owned()),
            self.documentation_url.as_ref().map(|url| format!("a link to {url}")),
            self.allow_origins
                .as_ref()
                .map(|it| format!("CORS headers for {}", it.0.join(" and "))),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        if facts.is_empty() { "GitHub's form".to_owned() } else { facts.join(", ") }
    }
}

/// A body with placeholders. Any other brace is text, so that JSON needs no escapes.
#[derive(Debug, Clone)]
pub(crate) struct Template(pub String);

impl Template {
    pub const PLACEHOLDERS: [&str; 4] = ["{limit}", "{retry_after}", "{reset}", "{rule}"];

    pub fn render(&self, rule: &str, usage: &Usage, retry_after: Option<u64>) -> String {
        self.fill([
            &usage.limit().to_string(),
            &retry_after.map_or("null".to_owned(), |seconds| seconds.to_string()),
            &usage.reset().as_secs_ceil().to_string(),
            rule,
        ])
    }

    /// What the body looks like once it is filled in.
    pub fn sample(&self) -> String {
        self.fill(["1", "1", "1", "rule"])
    }

    fn fill(&self, values: [&str; 4]) -> String {
        let pairs = Self::PLACEHOLDERS.into_iter().zip(values);
        pairs.fold(self.0.clone(), |body, (placeholder, value)| body.replace(placeholder, value))
    }
}

/// The origins whose pages may read a refusal. `*` is any origin, but without cookies.
#[derive(Debug, Clone)]
pub struct Origins(pub(super) Vec<String>);

impl Origins {
    /// Sets the CORS headers of the response to a request from `origin`.
    pub fn write_headers(&self, origin: Option<&HeaderValue>, response: &mut HeaderMap) {
        response.insert(VARY, HeaderValue::from_static("Origin"));
        if let Some(origin) = origin.filter(|origin| self.0.iter().any(|known| known == *origin)) {
            response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            response.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        } else if self.0.iter().any(|known| known == "*") {
            response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        }
    }
}
