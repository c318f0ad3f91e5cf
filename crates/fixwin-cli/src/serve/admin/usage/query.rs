//! Which usage is asked for.

use fixwin::{Timestamp, Window};
use serde::Deserialize;

use super::format::Format;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub rule: String,
    #[serde(default)]
    pub window: Which,
    #[serde(default)]
    pub format: Format,
}

/// One of a rule's windows.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub enum Which {
    #[default]
    Current,
    Previous,
    Holding(Timestamp),
}

impl TryFrom<String> for Which {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const ADVICE: &str = "write current, previous, epoch seconds, or an instant such as \
                              2026-11-15T00:00:00Z; in a URL, + is written %2B";
        match text.as_str() {
            "current" => Ok(Self::Current),
            "previous" => Ok(Self::Previous),
            _ if let Ok(secs) = text.parse() => Ok(Self::Holding(Timestamp::from_secs(secs))),
            _ => {
                let instant: jiff::Timestamp = text.parse().map_err(|_| ADVICE)?;
                let millis = u64::try_from(instant.as_millisecond()).map_err(|_| ADVICE)?;
                Ok(Self::Holding(Timestamp::from_millis(millis)))
            }
        }
    }
}

impl Which {
    /// An instant in this window.
    pub fn instant(self, window: &Window, now: Timestamp) -> Timestamp {
        match self {
            Self::Current => now,
            Self::Previous => {
                Timestamp::from_millis(window.bounds(now).start.as_millis().saturating_sub(1))
            }
            Self::Holding(instant) => instant,
        }
    }
}
