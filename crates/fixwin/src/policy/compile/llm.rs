//! A meter's `llm`, `prices` and `unread`.

use serde_saphyr::Spanned;

use super::values::{one_of, read, whole};
use crate::Limit;
use crate::policy::file::{MeterEntry, PriceEntry, Text};
use crate::policy::glob::Glob;
use crate::policy::meter::{AmountSource, Llm, Meter, Price, Tokens};
use crate::policy::number;
use crate::policy::yaml::Mistake;

const DEFAULT_OUTPUT_ESTIMATE: u64 = 1000;
/// A call is tried against each pattern.
const MAX_PRICES: usize = 2000;
pub(in crate::policy) const KINDS: &[(&str, bool)] = &[("tokens", false), ("price", true)];
pub(in crate::policy) const UNREAD: &[(&str, bool)] = &[("refuse", false), ("allow", true)];

/// Sets the source and the estimate of a meter that has `llm: kind`.
pub fn apply(entry: &MeterEntry, kind: &Text, meter: &mut Meter) -> Result<(), Mistake> {
    let wrong = |cause: &str| Err(Mistake::new(kind, "llm", cause.to_owned()));
    let has_prices = read(kind, "llm", one_of(KINDS))?;
    let prices = entry.prices.as_ref().map_or(&[][..], |prices| &prices.0);
    if entry.response_json.is_some() || entry.response_header.is_some() {
        return wrong(
            "this reads the response by itself; remove response_json and response_header",
        );
    }
    if has_prices && (meter.currency.is_none() || !(1..=MAX_PRICES).contains(&prices.len())) {
        return wrong("a price needs a `currency`, and `prices` for 1 to 2,000 patterns of models");
    }
    if !has_prices && (meter.currency.is_some() || entry.prices.is_some()) {
        return wrong("tokens have no `currency` and no `prices`; write `llm: price`");
    }
    let priced = |(pattern, written): &(String, Spanned<PriceEntry>)| {
        Ok((Glob::new(pattern.trim().to_lowercase().as_bytes()), price(&written.value)?))
    };
    let estimate = entry.estimate.as_ref().map(|it| whole(it, "estimate", 0..=Limit::MAX_AMOUNT));
    let unread = entry.unread.as_ref().map(|it| read(it, "unread", one_of(UNREAD)));
    let llm = Llm {
        output_estimate: estimate.transpose()?.unwrap_or(DEFAULT_OUTPUT_ESTIMATE),
        allows_unread: unread.transpose()?.unwrap_or(false),
        prices: prices.iter().map(priced).collect::<Result<_, Mistake>>()?,
    };
    // A caller that names no amount names no model either, so the dearest counts.
    let output = Tokens { output: llm.output_estimate, ..Tokens::default() };
    let dearest = llm.prices.iter().map(|(_, price)| Price::total([(*price, output)])).max();
    meter.estimate = dearest.unwrap_or(llm.output_estimate);
    meter.source = Some(AmountSource::Llm(llm));
    Ok(())
}

fn price(entry: &PriceEntry) -> Result<Price, Mistake> {
    let input = read(&entry.input, "input", number::millionths)?;
    let or_input = |written: &Option<Text>, field| {
        written.as_ref().map_or(Ok(input), |it| read(it, field, number::millionths))
    };
    Ok(Price {
        input,
        output: read(&entry.output, "output", number::millionths)?,
        cached_input: or_input(&entry.cached_input, "cached_input")?,
        cache_write: or_input(&entry.cache_write, "cache_write")?,
    })
}
