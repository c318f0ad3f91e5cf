//! The top-level fields that say who the client is.

use http::HeaderName;

use super::Compiler;
use super::values::{each, read, whole};
use crate::http::TrustedProxies;
use crate::policy::Attribute;
use crate::policy::condition::parse_range;
use crate::policy::file::PolicyFile;
use crate::policy::yaml::Mistake;

const MAX_TOKEN_HEADERS: usize = 8;

/// Where OpenAI, Anthropic, Azure and Gemini take their keys.
const LLM_TOKEN_PLACES: [&str; 5] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key", "query.key"];

impl Compiler {
    /// This comes before the conditions, whose patterns depend on `ignore_case`.
    pub(super) fn client_fields(&mut self, file: &PolicyFile) -> Result<(), Mistake> {
        let policy = &mut self.policy;
        let mut proxies = TrustedProxies::default();
        if let Some(ranges) = &file.trusted_proxies {
            proxies = TrustedProxies::new(each(ranges, "trusted_proxies", parse_range)?);
        }
        if let Some(name) = &file.client_ip_header {
            proxies = proxies.with_header(read(name, "client_ip_header", header_name)?);
        }
        policy.trusted_proxies = proxies;
        if let Some(prefix) = &file.ipv6_prefix {
            policy.ipv6_prefix = whole(prefix, "ipv6_prefix", 1..=128)? as u8;
        }
        if let Some(names) = &file.token_headers {
            policy.token_headers = each(names, "token_headers", token_place)?;
            if !(1..=MAX_TOKEN_HEADERS).contains(&policy.token_headers.len()) {
                let cause = format!("name 1 to {MAX_TOKEN_HEADERS} headers");
                return Err(Mistake::new(names, "token_headers", cause));
            }
        } else if file.meters.iter().flatten().any(|(_, meter)| meter.value.llm.is_some()) {
            policy.token_headers = LLM_TOKEN_PLACES.into_iter().flat_map(token_place).collect();
        }
        if let Some(names) = &file.ignore_case {
            policy.ignore_case = each(names, "ignore_case", with_case)?.into_iter().collect();
        }
        Ok(())
    }

    /// Most likely the name is misspelled, and each case of a value still gets its own counter.
    pub(super) fn warn_of_idle_ignore_case(&mut self, file: &PolicyFile) {
        let Some(written) = &file.ignore_case else { return };
        let idle = self.policy.ignore_case.iter();
        let idle = idle.filter(|attribute| !self.attribute_indexes.contains_key(attribute));
        if let Some(name) = idle.map(Attribute::to_string).min() {
            let cause = format!("no rule or exemption looks at `{name}`");
            self.warnings.push(Mistake::new(written, "ignore_case", cause));
        }
    }
}

fn token_place(name: &str) -> Result<Attribute, &'static str> {
    match name.parse() {
        Ok(query @ Attribute::Query(_)) => Ok(query),
        _ => header_name(name).map(Attribute::Header),
    }
}

fn header_name(name: &str) -> Result<HeaderName, &'static str> {
    let is_attribute = matches!(name.parse(), Ok(Attribute::Header(_)));
    let header = name.parse().ok().filter(|_| !is_attribute);
    header.ok_or("write a header's name alone, as in X-Name")
}

fn with_case(name: &str) -> Result<Attribute, String> {
    match name.parse()? {
        it @ (Attribute::Ip | Attribute::Method | Attribute::Host | Attribute::Path) => {
            Err(format!("{it} already counts without regard to case; leave it out"))
        }
        attribute => Ok(attribute),
    }
}
