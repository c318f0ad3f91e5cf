//! Numbers as people write and read them.

use std::ops::RangeInclusive;

pub use fixwin::policy::text::{counted, delay, duration, grouped, whole, without_separators};

pub fn decimal(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = without_separators(text).parse().ok().filter(|number| range.contains(number));
    let least = rounded(*range.start());
    let most = rounded(*range.end());
    number.ok_or_else(|| format!("{text:?} is not a number from {least} to {most}"))
}

/// At most `decimals` decimals, with no zeros at the end.
pub fn with_decimals(number: f64, decimals: usize) -> String {
    let text = format!("{number:.decimals$}");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let whole = whole.parse().map_or(whole.to_owned(), grouped);
    format!("{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
}

/// To three significant digits, or else to a whole number.
pub fn rounded(number: f64) -> String {
    with_decimals(number, (2.0 - number.log10().floor()).clamp(0.0, 12.0) as usize)
}

/// A length of time, in the largest unit of which it has at least two.
pub fn time(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "s"));
    format!("{} {unit}", rounded(seconds / length))
}

pub fn percent(part: u64, total: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / total.max(1) as f64)
}
