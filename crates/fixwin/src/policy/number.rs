//! Whole numbers and lengths of time, as people write and read them.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Limit, Window};

const MONEY_DECIMALS: u32 = 6;

/// Drops the separators of `1_000_000` and `1,000,000`. A comma anywhere else, as in `1,5`, is kept
/// so that the text fails to parse: it may be a decimal comma.
pub fn without_separators(text: &str) -> String {
    let text = text.trim().replace('_', "");
    let whole = text.split('.').next().unwrap_or_default();
    let in_threes =
        !whole.starts_with(['0', ',']) && whole.split(',').skip(1).all(|group| group.len() == 3);
    if in_threes { text.replacen(',', "", whole.matches(',').count()) } else { text }
}

/// Reads a whole number within `range`.
pub fn whole(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let number = without_separators(text).parse().ok().filter(|number| range.contains(number));
    let (least, most) = (grouped(*range.start()), grouped(*range.end()));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

/// A number such as `2.75` or `4e-5`, times ten to the power of `decimals`, with no float on the way.
/// It is rounded up, and comes with whether it was whole already. `None` above the highest limit.
pub fn scaled(text: &str, decimals: u32) -> Option<(u64, bool)> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|it| it.is_ascii_digit()) {
        return None;
    }
    let point = i64::from(exponent.parse::<i16>().ok()?) + i64::from(decimals) + whole.len() as i64;
    let point = point.max(0) as usize;
    let mut before = digits.clone().chain(std::iter::repeat(b'0')).take(point);
    let number =
        before.try_fold(0_u64, |sum, it| sum.checked_mul(10)?.checked_add((it - b'0').into()))?;
    let is_whole = digits.skip(point).all(|digit| digit == b'0');
    let number = number.checked_add((!is_whole).into())?;
    (number <= Limit::MAX_AMOUNT).then_some((number, is_whole))
}

/// Reads a sum of money that has no currency beside it.
pub(super) fn millionths(text: &str) -> Result<u64, String> {
    match scaled(&without_separators(text), MONEY_DECIMALS) {
        Some((amount, true)) => Ok(amount),
        _ => Err(format!("{text:?} is not a number below a billion with at most six decimals")),
    }
}

/// Reads the amount of a limit: `0.25 USD` if it has a `currency`, and else a whole number.
pub(super) fn amount(text: &str, currency: Option<&str>) -> Result<u64, String> {
    let Some(currency) = currency.filter(|_| text != "0") else {
        let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        if text.len() - number.len() == 3 && millionths(number).is_ok() {
            return Err("a sum of money needs a `meter` that has a `currency`".to_owned());
        }
        return whole(text, 0..=Limit::MAX_AMOUNT);
    };
    let number = text.to_ascii_uppercase().strip_suffix(currency).map(millionths);
    number.unwrap_or_else(|| {
        Err(format!("the meter counts money, so write a sum such as 50 {currency}"))
    })
}

/// 250,000 millionths as `0.25 USD`.
pub(super) fn money(millionths: u64, currency: &str) -> String {
    let unit = 10_u64.pow(MONEY_DECIMALS);
    let fraction = format!("{:06}", millionths % unit);
    match fraction.trim_end_matches('0') {
        "" => format!("{} {currency}", grouped(millionths / unit)),
        fraction => format!("{}.{fraction:0<2} {currency}", grouped(millionths / unit)),
    }
}

/// A length of time, written as a window is.
pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Window>().map(|window| window.length()).map_err(|error| error.to_string())
}

/// As [`duration`], but it may be 0.
pub fn delay(text: &str) -> Result<Duration, String> {
    if matches!(text.trim(), "0" | "0s" | "0ms") { Ok(Duration::ZERO) } else { duration(text) }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// `1 rule`, `2 rules`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scaled_number_is_exact_or_rounded_up() {
        for (text, decimals, expected) in [
            ("2.75", 6, (2_750_000, true)),
            ("0.29", 2, (29, true)),
            ("40.0", 0, (40, true)),
            ("7.01", 0, (8, false)),
            ("4e-5", 6, (40, true)),
            ("1.5E+3", 0, (1500, true)),
            ("1e-400", 6, (1, false)),
            ("0e400", 6, (0, true)),
            ("999999999.999999", 6, (Limit::MAX_AMOUNT, true)),
        ] {
            assert_eq!(scaled(text, decimals), Some(expected), "{text}");
        }
        let too_high = ["1e9", "999999999.9999991", "1e400", "1e99999"];
        for text in ["", ".", "-1", "+1", "1e", "e1", "1.2.3", "NaN", "٣"].iter().chain(&too_high)
        {
            assert_eq!(scaled(text, 6), None, "{text}");
        }
    }

    #[test]
    fn money_reads_back() {
        for sum in ["0 USD", "0.000001 USD", "0.30 USD", "50 USD", "1,234.567 USD"] {
            assert_eq!(money(amount(sum, Some("USD")).unwrap(), "USD"), sum);
        }
    }
}
