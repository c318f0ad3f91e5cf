//! Which usage is asked for.

use fixwin::Timestamp;
use fixwin::admin::WhichWindow;
use serde::Deserialize;

use super::format::Format;
use super::top::By;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub rule: String,
    #[serde(default)]
    pub window: Which,
    #[serde(default)]
    pub format: Format,
    pub top: Option<usize>,
    pub by: Option<By>,
}

/// One of each key's windows.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Which(pub WhichWindow);

impl TryFrom<String> for Which {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const ADVICE: &str = "write current, previous, epoch seconds, or an instant such as \
                              2026-11-15T00:00:00Z; in a URL, + is written %2B";
        match text.as_str() {
            "current" => Ok(Self(WhichWindow::Current)),
            "previous" => Ok(Self(WhichWindow::Previous)),
            _ if let Ok(secs) = text.parse() => {
                Ok(Self(WhichWindow::Holding(Timestamp::from_secs(secs))))
            }
            _ => {
                let instant: jiff::Timestamp = text.parse().map_err(|_| ADVICE)?;
                let millis = u64::try_from(instant.as_millisecond()).map_err(|_| ADVICE)?;
                Ok(Self(WhichWindow::Holding(Timestamp::from_millis(millis))))
            }
        }
    }
}
