use http::HeaderName;

use super::glob::Glob;
use super::number::{grouped, money};
use crate::Limit;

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
    /// Such as `USD`. The meter then counts millionths of it.
    pub currency: Option<String>,
}

/// The part of a response that says what the request used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AmountSource {
    /// The number in this header.
    Header(HeaderName),
    /// The sum of the numbers at these paths. `usage.total_tokens` is `["usage", "total_tokens"]`.
    Json(Vec<Vec<String>>),
    /// The usage that a language model's API reports.
    Llm(Llm),
}

/// How a meter charges for calls of language models.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Llm {
    /// The tokens of output that are charged up front.
    pub output_estimate: u64,
    /// Whether a call passes although its response will not tell its cost.
    pub allows_unread: bool,
    /// Patterns of models, in lower case. Without any, the meter counts tokens.
    pub(super) prices: Vec<(Glob, Price)>,
}

/// The units of a meter for a million tokens of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Tokens` explains the kinds")]
pub struct Price {
    pub input: u64,
    pub output: u64,
    pub cached_input: u64,
    pub cache_write: u64,
}

/// What a call of a model used. No token is of two kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Of the prompt, but for the two kinds below.
    pub input: u64,
    /// With the model's reasoning.
    pub output: u64,
    /// Read from the provider's cache.
    pub cached_input: u64,
    /// Written to it.
    pub cache_write: u64,
}

const MILLION: u64 = 1_000_000;

impl Llm {
    /// That of the first pattern that matches, in any case. A meter of tokens charges 1 for each.
    pub fn price_of(&self, model: &str) -> Option<Price> {
        if self.prices.is_empty() {
            let [input, output, cached_input, cache_write] = [MILLION; 4];
            return Some(Price { input, output, cached_input, cache_write });
        }
        let model = model.trim().to_lowercase();
        let found = self.prices.iter().find(|(pattern, _)| pattern.matches(model.as_bytes()));
        found.map(|(_, price)| *price)
    }
}

impl Price {
    /// The cost of each of `parts` at its own price. Only the sum is rounded, and upwards.
    pub fn total(parts: impl IntoIterator<Item = (Self, Tokens)>) -> u64 {
        let kinds = parts.into_iter().flat_map(|(price, tokens)| {
            [
                (price.input, tokens.input),
                (price.output, tokens.output),
                (price.cached_input, tokens.cached_input),
                (price.cache_write, tokens.cache_write),
            ]
        });
        let costs = kinds.map(|(price, tokens)| u128::from(price) * u128::from(tokens));
        costs.fold(0, u128::saturating_add).div_ceil(MILLION.into()).min(Limit::MAX_AMOUNT.into())
            as u64
    }
}

impl Meter {
    /// Its settings for language models, if it has `llm`.
    pub fn llm(&self) -> Option<&Llm> {
        if let Some(AmountSource::Llm(llm)) = &self.source { Some(llm) } else { None }
    }

    /// `amount` as a policy writes it: `1,000`, or `0.25 USD`.
    pub fn written(&self, amount: u64) -> String {
        self.currency.as_ref().map_or_else(|| grouped(amount), |currency| money(amount, currency))
    }

    pub(super) fn describe(&self) -> String {
        let (name, estimate) = (&self.name, self.written(self.estimate));
        let source = match &self.source {
            None => String::new(),
            Some(AmountSource::Header(name)) => format!("; the proxy reads the header {name}"),
            Some(AmountSource::Json(paths)) => {
                let paths: Vec<_> = paths.iter().map(|path| path.join(".")).collect();
                format!("; the proxy reads {}", paths.join(" + "))
            }
            Some(AmountSource::Llm(llm)) => {
                let what = if llm.prices.is_empty() { "tokens" } else { "price" };
                let output = grouped(llm.output_estimate);
                return format!(
                    "counts {name}, the {what} of each LLM call; up front, of its prompt and {output} \
                     tokens of output"
                );
            }
        };
        format!("counts {name}, with an estimate of {estimate}{source}")
    }
}
