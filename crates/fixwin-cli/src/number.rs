//! Numbers as people write and read them.

use std::ops::RangeInclusive;
use std::time::Duration;

use fixwin::Window;

/// Drops the separators of `1_000_000` and `1,000,000`. A comma anywhere else, as in `1,5`, is kept
/// so that the text fails to parse: it may be a decimal comma.
pub fn without_separators(text: &str) -> String {
    let text = text.trim().replace('_', "");
    let whole = text.split('.').next().unwrap_or_default();
    let in_threes =
        !whole.starts_with(['0', ',']) && whole.split(',').skip(1).all(|group| group.len() == 3);
    if in_threes { text.replacen(',', "", whole.matches(',').count()) } else { text }
}

pub fn whole(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let number = without_separators(text).parse().ok().filter(|number| range.contains(number));
    let (least, most) = (grouped(*range.start()), grouped(*range.end()));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

pub fn decimal(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = without_separators(text).parse().ok().filter(|number| range.contains(number));
    let (least, most) = (rounded(*range.start()), rounded(*range.end()));
    number.ok_or_else(|| format!("{text:?} is not a number from {least} to {most}"))
}

/// As [`duration`], but it may be 0.
pub fn delay(text: &str) -> Result<Duration, String> {
    if matches!(text.trim(), "0" | "0s" | "0ms") { Ok(Duration::ZERO) } else { duration(text) }
}

/// A length of time, written as a window is.
pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Window>().map(|window| window.length()).map_err(|error| error.to_string())
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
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

pub fn percent(part: u64, total: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / total.max(1) as f64)
}

/// `1 rule`, `2 rules`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
