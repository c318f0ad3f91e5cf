//! Takes out of a chat stream what is there only because the proxy has asked for its usage: a last
//! event with no choices, which breaks clients that read the first choice, and a null in the others.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memchr_iter;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// A longer event is passed on as it comes.
const MAX_EVENT_BYTES: usize = 64 << 10;

static USAGE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""usage":"#));

#[derive(Default)]
pub struct Filter {
    /// The start of an event whose end has not come.
    pending: Vec<u8>,
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<IgnoredAny>>,
    usage: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

impl Filter {
    /// What to pass on, now that `piece` has come. An event passes when it is whole.
    pub fn pass(&mut self, piece: Bytes, is_last: bool) -> Bytes {
        let mut bytes = piece;
        // Only a line end in this piece can end an event.
        let searched = self.pending.len();
        if searched > 0 {
            self.pending.extend_from_slice(&bytes);
            bytes = std::mem::take(&mut self.pending).into();
        }
        let (mut passed, mut start) = (Vec::with_capacity(bytes.len()), 0);
        for end in memchr_iter(b'\n', &bytes[searched..]).map(|at| searched + at + 1) {
            // A blank line stands alone if the rest of its event has passed already.
            let event = &bytes[start..end];
            if matches!(event, b"\n" | b"\r\n" | [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n']) {
                copy_wanted(event, &mut passed);
                start = end;
            }
        }
        match &bytes[start..] {
            rest if is_last => copy_wanted(rest, &mut passed),
            rest if rest.len() > MAX_EVENT_BYTES => passed.extend_from_slice(rest),
            rest => self.pending.extend_from_slice(rest),
        }
        passed.into()
    }
}

fn copy_wanted(event: &[u8], passed: &mut Vec<u8>) {
    // Inside a string these quotes would be escaped.
    let Some(at) = USAGE.find(event) else { return passed.extend_from_slice(event) };
    let (before, value) = (&event[..at], &event[at + USAGE.needle().len()..]);
    let null = (
        before.trim_ascii_end().strip_suffix(b","),
        value.trim_ascii_start().strip_prefix(b"null"),
    );
    if let (Some(before), Some(after)) = null {
        passed.extend_from_slice(before);
        passed.extend_from_slice(after);
    } else if !is_only_usage(event) {
        passed.extend_from_slice(event);
    }
}

fn is_only_usage(event: &[u8]) -> bool {
    let data = event.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"data:"));
    let chunk = data.and_then(|data| serde_json::from_slice::<Chunk>(data).ok());
    chunk.is_some_and(|it| {
        it.usage.is_some() && it.error.is_none() && it.choices.is_none_or(|it| it.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ONLY_USAGE: &str = r#"data: {"choices":[],"usage":{"total_tokens":9}}"#;
    /// Events, and what the client gets of each.
    const CHANGED: [(&str, &str); 4] = [
        (ONLY_USAGE, ""),
        (r#"data:{"usage": {"total_tokens": 9}}"#, ""),
        (r#"data: {"choices":[{}],"usage":null,"id":1}"#, r#"data: {"choices":[{}],"id":1}"#),
        (r#"data: {"choices": [], "usage": null}"#, r#"data: {"choices": []}"#),
    ];
    const KEPT: [&str; 6] = [
        ": ping",
        "data: [DONE]",
        r#"data: {"choices":[],"prompt_filter_results":[]}"#,
        r#"data: {"choices":[{"finish_reason":"stop"}],"usage":{"total_tokens":9}}"#,
        r#"data: {"choices":[],"error":{},"usage":{"total_tokens":9}}"#,
        r#"data: {"choices":[{"text":"\n\n,\"usage\":null"}]}"#,
    ];

    fn pass(filter: &mut Filter, piece: &[u8]) -> Bytes {
        filter.pass(Bytes::copy_from_slice(piece), false)
    }

    #[test]
    fn long_event_is_not_held_back_and_keeps_its_end() {
        let (mut filter, long) =
            (Filter::default(), format!("data: {}\n", "x".repeat(MAX_EVENT_BYTES)));
        assert_eq!(pass(&mut filter, long.as_bytes()), long);
        assert_eq!(pass(&mut filter, format!("\n{ONLY_USAGE}\n\n").as_bytes()), "\n");
    }

    #[test]
    fn unfinished_event_passes_when_the_stream_ends() {
        let mut filter = Filter::default();
        assert_eq!(pass(&mut filter, b"data: {"), "");
        assert_eq!(filter.pass(Bytes::new(), true), "data: {");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn only_the_usage_goes_however_the_stream_is_cut(
            events in prop::collection::vec(select([&CHANGED[..], &KEPT.map(|it| (it, it))].concat()), 0..6),
            end in select(vec!["\n\n", "\r\n\r\n"]),
            size in 1..90_usize,
        ) {
            let (sent, wanted): (Vec<_>, Vec<_>) = events.into_iter().unzip();
            let [sent, wanted] = [sent, wanted].map(|events| {
                String::from_iter(events.into_iter().filter(|it| !it.is_empty()).flat_map(|it| [it, end]))
            });
            let mut filter = Filter::default();
            let passed = Vec::from_iter(sent.as_bytes().chunks(size).flat_map(|it| pass(&mut filter, it)));
            prop_assert_eq!(String::from_utf8_lossy(&passed), wanted);
        }
    }
}
