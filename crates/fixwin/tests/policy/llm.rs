//! Money, prices and `concurrent`.

use crate::parse;

#[test]
fn mistake_names_its_field() {
    let prices =
        |price: &str| format!("llm: price, currency: USD, prices: {{ big: {{ {price} }} }}");
    let windowed = "limit: 5, window: 1m, meter: m";
    for (rule, meter, cause) in [
        ("limit: 50 USD, window: month", "", "limit: a sum of money needs a `meter`"),
        ("limit: 50 USD, window: month, meter: m", "llm: tokens", "that has a `currency`"),
        (windowed, "currency: USD", "limit: the meter counts money, so write a sum such as 50 USD"),
        ("limit: 5 EUR, window: 1m, meter: m", "currency: USD", "limit: the meter counts money"),
        ("limit: 0.0000001 USD, window: 1m, meter: m", "currency: USD", "limit: "),
        (windowed, "currency: USD, estimate: 5", "estimate: the meter counts money"),
        (windowed, "currency: dollars", "currency: write three letters"),
        (windowed, "llm: words", "llm: "),
        (windowed, "llm: tokens, unread: maybe", "unread: "),
        (windowed, "llm: tokens, response_json: a", "llm: this reads the response by itself"),
        (windowed, "llm: tokens, currency: USD", "llm: tokens have no `currency`"),
        (windowed, "llm: price, currency: USD", "llm: a price needs"),
        (windowed, "llm: price, prices: { big: { input: 1, output: 1 } }", "needs a `currency`"),
        (windowed, "unread: allow", "`prices` and `unread` need `llm`"),
        (windowed, &prices("input: -1, output: 1"), "input: \"-1\" is not a number"),
        (windowed, &prices("input: 1, output: $4"), "output: "),
        (windowed, &prices("input: 1, output: 1, cache_write: 0.0000001"), "cache_write: "),
        (windowed, &prices("input: 1, output: 1, cached: 1"), "cached: unknown field"),
        (windowed, &prices("input: 1"), "output"),
        (
            "concurrent: 4, window: 1m",
            "",
            "concurrent: this caps the requests in flight, so `window`",
        ),
        ("concurrent: 4, limit: 4", "", "so `limit` belongs on another rule"),
        ("concurrent: 4, meter: m", "", "so `meter` belongs on another rule"),
        ("concurrent: 1.5", "", "concurrent: \"1.5\" is not a whole number"),
        ("concurrent: 4, hold: 61m", "", "hold: write a length from 1s to 1h"),
        ("limit: 4, window: 1m, hold: 1m", "", "hold: only a rule with `concurrent`"),
        ("limit: 4", "", "window: this is missing"),
    ] {
        let text = format!("rules: [{{ name: a, {rule} }}]\nmeters: {{ m: {{ {meter} }} }}");
        let error = parse(&text).unwrap_err().quoting_the_file().to_owned();
        assert!(error.starts_with("policy.yaml:") && error.contains(cause), "{text}\n{error}");
    }
}

#[test]
fn money_and_slots_are_described_as_they_are_written() {
    let policy = parse(
        "rules:
  - { name: a, limit: 0.25 usd, window: day, meter: m, overrides: [{ when: { method: GET }, limit: 1_000 USD }] }
  - { name: b, concurrent: 4 }
  - { name: c, concurrent: 4, hold: 1h }
  - { name: d, concurrent: 4, hold: 1001ms }
meters: { m: { currency: USD } }",
    )
    .unwrap();
    assert_eq!(policy.rules()[0].rule.limit().amount(), 250_000);
    let lines = Vec::from_iter(policy.rules().iter().flat_map(|it| policy.describe(it))).join("\n");
    for words in ["0.25 USD per", "1,000 USD instead", "4 at once", "for up to 5m", "for up to 1h"]
    {
        assert!(lines.contains(words), "{lines}");
    }
}
