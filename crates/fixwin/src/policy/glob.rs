use std::fmt;

use memchr::{memchr, memmem, memrchr};
use smallvec::SmallVec;

use super::anchor::Anchor;

/// A pattern in which `*` is any run of bytes. Matching takes time linear in the text and the pattern.
#[derive(Clone, PartialEq, Eq)]
pub struct Glob {
    pattern: SmallVec<[u8; 24]>,
    /// The positions of the first star and the last.
    stars: Option<(usize, usize)>,
}

impl Glob {
    /// Any bytes are a valid pattern. Only `*` is special, and it cannot be escaped.
    pub fn new(pattern: &[u8]) -> Self {
        let mut pattern = pattern.to_vec();
        pattern.dedup_by(|byte, previous| *byte == b'*' && *previous == b'*');
        let stars = memchr(b'*', &pattern).zip(memrchr(b'*', &pattern));
        Self { pattern: pattern.into(), stars }
    }

    /// Whether the whole of `text` matches. Case counts.
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some((first_star, last_star)) = self.stars else { return *self.pattern == *text };
        let prefix = &self.pattern[..first_star];
        let suffix = &self.pattern[last_star + 1..];
        let Some(mut rest) = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix))
        else {
            return false;
        };
        // The pieces between the stars must follow each other in what is left of the text.
        for piece in self.pattern[first_star..last_star].split(|&byte| byte == b'*').skip(1) {
            let Some(start) = memmem::find(rest, piece) else { return false };
            rest = &rest[start + piece.len()..];
        }
        true
    }

    pub(super) fn anchor(&self) -> Anchor {
        match self.stars {
            Some((first, last)) => Anchor::ends(&self.pattern[..first], &self.pattern[last + 1..]),
            None => Anchor::whole(&self.pattern),
        }
    }
}

/// A pattern may be an API key, so it stays out of logs.
impl fmt::Debug for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Glob(..)")
    }
}
