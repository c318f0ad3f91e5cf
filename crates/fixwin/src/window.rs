use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

#[cfg(feature = "calendar")]
use crate::calendar::{Calendar, StartDay};
use crate::{LimitError, Timestamp};

pub(crate) const SECOND: u64 = 1000;
pub(crate) const MINUTE: u64 = 60 * SECOND;
pub(crate) const HOUR: u64 = 60 * MINUTE;
pub(crate) const DAY: u64 = 24 * HOUR;
const LONGEST: u64 = 3660 * DAY;

/// Each unit's length and spellings. The first spelling is the one printed.
pub(crate) const UNITS: [(u64, &[&str]); 5] = [
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hr", "hour", "hours"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "millisecond", "milliseconds"]),
];

/// How time is cut up. Windows of length `W` are `[n·W, (n+1)·W)`, counted from the Unix epoch.
///
/// With the feature `calendar`, `day`, `week`, `month` and `year` are read as those of the calendar.
/// Weeks start on Monday and months on the 1st, unless they are given another day.
///
/// ```
/// use fixwin::Window;
/// use std::time::Duration;
///
/// let window: Window = "2h30m".parse()?;
/// assert_eq!(window, Window::new(Duration::from_secs(9000))?);
/// assert_eq!(window.to_string(), "2h30m");
/// # Ok::<(), fixwin::LimitError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Window {
    millis: u64,
    #[cfg(feature = "calendar")]
    calendar: Option<Calendar>,
}

impl Window {
    /// One window for all of time.
    pub(crate) const ENDLESS: Self = Self::of_millis(Timestamp::from_millis(u64::MAX).0);

    /// Windows of the given length.
    ///
    /// # Errors
    /// Unless `length` is a whole number of milliseconds, from 1 ms to 3,660 days.
    pub fn new(length: Duration) -> Result<Self, LimitError> {
        let is_whole = length.subsec_nanos().is_multiple_of(1_000_000);
        match u64::try_from(length.as_millis()) {
            Ok(millis @ 1..=LONGEST) if is_whole => Ok(Self::of_millis(millis)),
            _ => Err(LimitError::WindowLength),
        }
    }

    pub(crate) const fn of_millis(millis: u64) -> Self {
        Self {
            millis,
            #[cfg(feature = "calendar")]
            calendar: None,
        }
    }

    /// Moves a calendar window from UTC to the time zone with this IANA name.
    ///
    /// ```
    /// use fixwin::{Limit, Window};
    ///
    /// let quota = Limit::new(100_000, "month".parse::<Window>()?.in_timezone("Europe/Berlin")?)?;
    /// # Ok::<(), fixwin::LimitError>(())
    /// ```
    ///
    /// # Errors
    /// If the name is unknown, or this is not a calendar window.
    #[cfg(feature = "calendar")]
    pub fn in_timezone(self, name: &str) -> Result<Self, LimitError> {
        const FIXED: &str = "a window of fixed length is the same everywhere; a time zone needs day, week, month or year";
        let calendar = self.calendar.ok_or(LimitError::Combination(FIXED))?.in_zone(name)?;
        Ok(Self { calendar: Some(calendar), ..self })
    }

    /// Starts a calendar month or week on `day`. A month that is too short starts on its last day.
    ///
    /// ```
    /// use fixwin::{Timestamp, Window};
    ///
    /// let month = "month".parse::<Window>()?.starting_on("31".parse()?)?;
    /// let day = |number: u64| Timestamp::from_secs((number - 1) * 86_400); // of 1970
    /// assert_eq!(month.bounds(day(40)), day(31)..day(31 + 28));
    /// # Ok::<(), fixwin::LimitError>(())
    /// ```
    ///
    /// # Errors
    /// Unless this is a month and `day` a number, or this is a week and `day` a weekday.
    #[cfg(feature = "calendar")]
    pub fn starting_on(self, day: StartDay) -> Result<Self, LimitError> {
        const MISMATCH: &str = "a `month` starts on a day from 1 to 31, a `week` on a weekday, and no other window on either";
        let calendar = self.calendar.and_then(|calendar| calendar.starting_on(day));
        Ok(Self { calendar: Some(calendar.ok_or(LimitError::Combination(MISMATCH))?), ..self })
    }

    /// The day on which a month or a week starts, unless that is the 1st or Monday.
    #[cfg(feature = "calendar")]
    pub fn start_day(&self) -> Option<StartDay> {
        self.calendar.as_ref()?.start_day()
    }

    /// The calendar day in this window's time zone.
    #[cfg(feature = "calendar")]
    pub(crate) fn day(&self) -> Option<Self> {
        "day".parse::<Self>().and_then(|day| day.in_timezone(self.timezone().unwrap_or("UTC"))).ok()
    }

    /// This month or week, from each day that it could start on.
    #[cfg(feature = "calendar")]
    pub(crate) fn on_each_day(&self) -> impl Iterator<Item = Self> {
        let days = self.calendar.iter().flat_map(Calendar::start_days);
        days.filter_map(|day| self.clone().starting_on(day).ok())
    }

    /// The time zone of a calendar window, or `None` for a window of fixed length.
    pub fn timezone(&self) -> Option<&str> {
        #[cfg(feature = "calendar")]
        if let Some(calendar) = &self.calendar {
            return Some(calendar.zone_name());
        }
        None
    }

    /// The text that stands for this window in a rule's id. Redis keys are named after that id, so
    /// it must never change.
    pub(crate) fn identity(&self) -> String {
        let Some(zone) = self.irregular_zone() else { return self.millis.to_string() };
        #[cfg(feature = "calendar")]
        if let Some(day) = self.start_day() {
            return format!("{self}@{zone}@{day}");
        }
        format!("{self}@{zone}")
    }

    /// The time zone of a calendar window. `None` for a window of fixed length, and for a UTC day,
    /// which is the same as `1d`.
    pub(crate) fn irregular_zone(&self) -> Option<&str> {
        self.timezone().filter(|zone| (self.millis, *zone) != (DAY, "UTC"))
    }

    /// The length of one window. A calendar month counts as 30 days, and a year as 365.
    pub const fn length(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    pub(crate) const fn millis(&self) -> u64 {
        self.millis
    }

    /// The start and end of the window that holds `instant`.
    pub fn bounds(&self, instant: Timestamp) -> Range<Timestamp> {
        let period = self.period_at(instant);
        period.start..period.end
    }

    pub(crate) fn period_at(&self, instant: Timestamp) -> Period {
        #[cfg(feature = "calendar")]
        if let Some(period) =
            self.calendar.as_ref().and_then(|calendar| calendar.period_at(instant))
        {
            return period;
        }
        let start = instant.0 - instant.0 % self.millis;
        Period { start: Timestamp(start), end: Timestamp(start + self.millis) }
    }
}

impl PartialEq for Window {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Window {}

/// A stretch of time with one count for each key: a window, or a slice of a sliding window. The end
/// is not part of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Period {
    #[inline]
    pub fn contains(self, instant: Timestamp) -> bool {
        self.start <= instant && instant < self.end
    }
}

impl FromStr for Window {
    type Err = LimitError;

    /// Reads `500ms`, `1 h` or `2h30m`. A unit alone, such as `minute`, is one of that unit.
    fn from_str(text: &str) -> Result<Self, LimitError> {
        let text = text.trim();
        #[cfg(feature = "calendar")]
        if let Some(calendar) = Calendar::named(text) {
            return Ok(Self { millis: calendar.usual_millis(), calendar: Some(calendar) });
        }
        let millis = unit_millis(text).or_else(|| sum_of_terms(text));
        let millis = millis.ok_or_else(|| LimitError::WindowSyntax(text.to_owned()))?;
        Self::new(Duration::from_millis(millis))
    }
}

fn unit_millis(name: &str) -> Option<u64> {
    // Elsewhere `M` often means a month, so it is not guessed to be a minute.
    let is_spelling = |spelling: &&str| name != "M" && spelling.eq_ignore_ascii_case(name);
    UNITS.iter().find(|(_, spellings)| spellings.iter().any(is_spelling)).map(|unit| unit.0)
}

/// The milliseconds in a text such as `2h30m`.
fn sum_of_terms(mut text: &str) -> Option<u64> {
    let mut total = 0_u64;
    loop {
        let (count, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (unit, rest) = rest.split_at(rest.find(char::is_numeric).unwrap_or(rest.len()));
        let term = count.parse::<u64>().ok()?.saturating_mul(unit_millis(unit.trim())?);
        total = total.saturating_add(term);
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "calendar")]
        if let Some(calendar) = &self.calendar {
            return f.write_str(calendar.name());
        }
        let mut rest = self.millis;
        for (length, spellings) in UNITS {
            if rest >= length {
                write!(f, "{}{}", rest / length, spellings[0])?;
                rest %= length;
            }
        }
        Ok(())
    }
}
