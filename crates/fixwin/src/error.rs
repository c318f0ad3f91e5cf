use crate::Limit;

/// Why a [`Limit`], a [`Window`](crate::Window) or a [`Rule`](crate::Rule) is not valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LimitError {
    /// The text is not of the form `100/1m`.
    #[error("{0:?} is not a limit: write a whole number, a slash and a window, as in 100/1m")]
    LimitSyntax(String),
    /// The text is not of the form `2h30m`.
    #[error(
        "{0:?} is not a length of time: write whole numbers with units, as in 500ms, 5s, 1m, 2h30m or 1d, or a calendar day, week, month or year"
    )]
    WindowSyntax(String),
    /// The window is empty, too long, or has a fraction of a millisecond.
    #[error("a length of time must be a whole number of milliseconds, from 1ms to 3660d")]
    WindowLength,
    /// The system's time zone database has no such name.
    #[error("{0:?} is not a known time zone, such as Europe/Berlin")]
    Timezone(String),
    /// The text is not of the form `17` or `monday`.
    #[error("{0:?} is not a day of the month from 1 to 31, nor a weekday such as monday")]
    StartDay(String),
    /// The options mean nothing together, for this reason.
    #[error("{0}")]
    Combination(&'static str),
    /// The amount is above [`Limit::MAX_AMOUNT`].
    #[error("a limit can be at most {}", Limit::MAX_AMOUNT)]
    Amount,
}

/// Why a store gave no answer. The text never holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Waiting will not help: the URL, a password or a certificate is wrong, or the folder cannot
    /// be opened.
    #[error("{0}")]
    Setup(String),
    /// Redis is down, slow, full or no longer the primary, or the disk is full or failing.
    #[error("{0}")]
    Unavailable(String),
}
