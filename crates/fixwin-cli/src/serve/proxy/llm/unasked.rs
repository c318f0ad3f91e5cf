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
            if let event @ ([.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n']) = &bytes[start..end] {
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
