use std::fmt;
use std::str::FromStr;

use crate::window::{DAY, HOUR, MINUTE, SECOND};
use crate::{LimitError, Window};

/// An amount allowed in each window.
///
/// ```
/// use fixwin::Limit;
///
/// assert_eq!("100/1m".parse(), Ok(Limit::per_minute(100)));
/// assert_eq!(Limit::new(5788, "5s".parse()?)?.to_string(), "5788/5s");
/// # Ok::<(), fixwin::LimitError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limit {
    amount: u64,
    window: Window,
}

impl Limit {
    /// The largest amount: the most that both the `RateLimit` header and Redis's Lua hold exactly.
    pub const MAX_AMOUNT: u64 = 999_999_999_999_999;

    pub(crate) fn in_window(&self, window: Window) -> Self {
        Self { amount: self.amount, window }
    }

    /// `amount` units in each `window`. An amount of 0 refuses everything.
    ///
    /// # Errors
    /// If `amount` is above [`Limit::MAX_AMOUNT`].
    pub fn new(amount: u64, window: Window) -> Result<Self, LimitError> {
        if amount > Self::MAX_AMOUNT {
            return Err(LimitError::Amount);
        }
        Ok(Self { amount, window })
    }

    /// `requests` in each second.
    pub const fn per_second(requests: u32) -> Self {
        Self::per(requests, SECOND)
    }

    /// `requests` in each minute.
    pub const fn per_minute(requests: u32) -> Self {
        Self::per(requests, MINUTE)
    }

    /// `requests` in each hour.
    pub const fn per_hour(requests: u32) -> Self {
        Self::per(requests, HOUR)
    }

    /// `requests` in each day, from midnight UTC.
    pub const fn per_day(requests: u32) -> Self {
        Self::per(requests, DAY)
    }

    const fn per(requests: u32, millis: u64) -> Self {
        Self { amount: requests as u64, window: Window::of_millis(millis) }
    }

    /// The units allowed in each window.
    pub const fn amount(&self) -> u64 {
        self.amount
    }

    /// How time is cut up.
    pub const fn window(&self) -> &Window {
        &self.window
    }
}

impl FromStr for Limit {
    type Err = LimitError;

    /// Reads `100/1m`, `5_000/hour` and the like.
    fn from_str(text: &str) -> Result<Self, LimitError> {
        let syntax = || LimitError::LimitSyntax(text.to_owned());
        let (amount, window) = text.split_once('/').ok_or_else(syntax)?;
        Self::new(amount.trim().replace('_', "").parse().map_err(|_| syntax())?, window.parse()?)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.amount, self.window)
    }
}
