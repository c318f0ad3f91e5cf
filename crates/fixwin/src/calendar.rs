//! Days, weeks, months and years as a wall calendar has them.

use std::fmt;
use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::window::{DAY, Period};
use crate::{LimitError, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Calendar {
    unit: Unit,
    zone: TimeZone,
    /// The day of the month, or of the week from Monday, on which a period starts.
    first_day: i8,
}

pub(crate) const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The day on which a month or a week starts. It is written `17` or `monday`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "ledger",
    derive(serde::Serialize, serde::Deserialize),
    serde(try_from = "String", into = "String")
)]
pub struct StartDay {
    unit: Unit,
    number: i8,
}

impl StartDay {
    /// From 1 to 31, or from 1 for Monday to 7.
    pub(crate) fn number(self) -> u8 {
        self.number.unsigned_abs()
    }
}

impl FromStr for StartDay {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let text = text.trim();
        let names =
            |day: &&str| day.eq_ignore_ascii_case(text) || day[..3].eq_ignore_ascii_case(text);
        match (text.parse(), WEEKDAYS.iter().position(names)) {
            (Ok(number @ 1..=31), _) => Ok(Self { unit: Unit::Month, number }),
            (_, Some(index)) => Ok(Self { unit: Unit::Week, number: index as i8 + 1 }),
            _ => Err(LimitError::StartDay(text.to_owned())),
        }
    }
}

impl TryFrom<String> for StartDay {
    type Error = LimitError;

    fn try_from(text: String) -> Result<Self, LimitError> {
        text.parse()
    }
}

impl From<StartDay> for String {
    fn from(day: StartDay) -> Self {
        day.to_string()
    }
}

impl fmt::Display for StartDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            Unit::Week => f.write_str(WEEKDAYS[usize::from(self.number() - 1)]),
            _ => self.number.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Unit {
    Day,
    Week,
    Month,
    Year,
}

impl Calendar {
    /// The calendar unit called `name`, such as `month`, in UTC.
    pub fn named(name: &str) -> Option<Self> {
        let mut all = [Unit::Day, Unit::Week, Unit::Month, Unit::Year]
            .map(|unit| Self { unit, zone: TimeZone::UTC, first_day: 1 })
            .into_iter();
        all.find(|calendar| calendar.name().eq_ignore_ascii_case(name))
    }

    pub fn in_zone(self, name: &str) -> Result<Self, LimitError> {
        let zone = TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some());
        Ok(Self { zone: zone.ok_or_else(|| LimitError::Timezone(name.to_owned()))?, ..self })
    }

    pub fn starting_on(self, day: StartDay) -> Option<Self> {
        (day.unit == self.unit).then_some(Self { first_day: day.number, ..self })
    }

    /// `None` if periods start on the 1st, or on Monday.
    pub fn start_day(&self) -> Option<StartDay> {
        (self.first_day != 1).then_some(StartDay { unit: self.unit, number: self.first_day })
    }

    /// Each day that a period could start on, in order.
    pub fn start_days(&self) -> impl Iterator<Item = StartDay> {
        let last = match self.unit {
            Unit::Week => 7,
            Unit::Month => 31,
            Unit::Day | Unit::Year => 0,
        };
        (1..=last).map(|number| StartDay { unit: self.unit, number })
    }

    pub fn name(&self) -> &'static str {
        match self.unit {
            Unit::Day => "day",
            Unit::Week => "week",
            Unit::Month => "month",
            Unit::Year => "year",
        }
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn usual_millis(&self) -> u64 {
        DAY * match self.unit {
            Unit::Day => 1,
            Unit::Week => 7,
            Unit::Month => 30,
            Unit::Year => 365,
        }
    }

    /// `None` only beyond the years that a [`Timestamp`] can hold.
    pub fn period_at(&self, instant: Timestamp) -> Option<Period> {
        let date = self
            .zone
            .to_datetime(jiff::Timestamp::from_millisecond(instant.0.try_into().ok()?).ok()?)
            .date();
        let start = |later: i8| {
            let millis = self.zone.to_timestamp(self.first_date(date, later)?.into()).ok()?;
            Some(Timestamp(millis.as_millisecond().try_into().unwrap_or(0)))
        };
        let this = start(0)?;
        if instant < this {
            return Some(Period { start: start(-1)?, end: this });
        }
        let next = start(1)?;
        // If clocks go back from 00:01 to 23:01, the old date shows again after midnight has passed.
        // That hour belongs to the next period.
        if instant >= next {
            return Some(Period { start: next, end: start(2)? });
        }
        Some(Period { start: this, end: next })
    }

    /// The date on which a period starts, in the day, week, month or year that is so many `later` than
    /// that of `date`.
    fn first_date(&self, date: Date, later: i8) -> Option<Date> {
        match self.unit {
            Unit::Day => date.checked_add(later.days()).ok(),
            Unit::Week => {
                let days = 7 * later + self.first_day - date.weekday().to_monday_one_offset();
                date.checked_add(days.days()).ok()
            }
            Unit::Month => {
                let months = date.month() - 1 + later;
                let year = date.year() + i16::from(months.div_euclid(12));
                let month = Date::new(year, months.rem_euclid(12) + 1, 1).ok()?;
                Date::new(year, month.month(), self.first_day.min(month.days_in_month())).ok()
            }
            Unit::Year => Date::new(date.year() + i16::from(later), 1, 1).ok(),
        }
    }
}
