//! From a charge to its keys in Redis, and from their counts back to a reading.

use std::iter::{once, successors};
use std::time::Duration;

use super::counter_key::RedisKey;
use super::job::{Entry, EntryReply, Params, TOLERANCE_SECS, ttl_secs};
use crate::rule::Shape;
use crate::schedule::{SLICES, Schedule};
use crate::steady_clock::SteadyTime;
use crate::store::change::{Digest, signed};
use crate::usage::{Allowance, Reading};
use crate::window::Period;
use crate::{Charge, Timestamp};

/// The periods that one charge reads.
pub(crate) struct Periods<'r> {
    schedule: Schedule<'r>,
    time: SteadyTime,
    current: Period,
    /// The other periods that count, oldest first.
    counted: Vec<Period>,
}

impl<'r> Periods<'r> {
    pub fn new(charge: &Charge<'r>, time: SteadyTime) -> Self {
        let schedule = Schedule::of(charge);
        let current = schedule.period_at(time.at);
        let mut periods = Self { schedule, time, current, counted: Vec::new() };
        if charge.rule.shape == Shape::Sliding {
            let still_counts = |period: &Period| time.at < schedule.counts_until(*period);
            let mut counted: Vec<_> = periods.earlier().take_while(still_counts).collect();
            counted.reverse();
            // Another node's clock may be a little ahead, so it may have spent in a later slice.
            let horizon = current.end + Duration::from_secs(2 * TOLERANCE_SECS);
            let later = periods.later().take(SLICES as usize);
            counted.extend(later.take_while(|period| period.start <= horizon));
            periods.counted = counted;
        }
        periods
    }

    /// The periods before the current one, newest first.
    fn earlier(&self) -> impl Iterator<Item = Period> + use<'r> {
        let schedule = self.schedule;
        let before = move |period: &Period| {
            Some(schedule.period_holding(Timestamp(period.start.0.checked_sub(1)?)))
        };
        successors(before(&self.current), before)
    }

    /// The periods after the current one, oldest first.
    fn later(&self) -> impl Iterator<Item = Period> + use<'r> {
        let schedule = self.schedule;
        let after = move |period: &Period| Some(schedule.period_holding(period.end));
        successors(after(&self.current), after)
    }

    /// How long the current period lasts from here.
    pub fn time_left(&self) -> Duration {
        self.current.end.since(self.time.at)
    }

    /// The entry that checks `charge`.
    pub fn entry(&self, charge: &Charge<'_>, now: Timestamp) -> Entry {
        let Self { schedule, time, .. } = *self;
        let rule = charge.rule;
        let digest = Digest::of(charge);
        let key = |period: Period| RedisKey::new(digest, rule.id(), period.start);
        // If the clock has stepped back, the period ends that much later by Redis's clock, so its
        // keys must live longer. Counting restarts within one window, which bounds the delay.
        let delay = time.at.since(now).min(rule.limit().window().length());
        let ttl_secs = |end: Timestamp| ttl_secs(end.since(time.at) + delay);
        let params = Params {
            limit: charge.limit,
            cost: signed(charge.cost),
            ttl_secs: ttl_secs(schedule.kept_until(self.current)),
            role: charge.role,
            is_soft: charge.is_soft,
            link: charge.link,
            change: None,
            counted_periods: self.counted.len(),
            newcomers: charge.newcomers(),
            allowance_ttl_secs: 0,
        };
        let mut entry = Entry {
            key: key(self.current),
            others: self.counted.iter().copied().map(key).collect(),
            allowance: None,
            params,
        };
        if params.newcomers.is_some() {
            let earlier =
                self.earlier().skip_while(|period| time.at < schedule.counts_until(*period));
            entry.others.extend(
                earlier.take_while(|period| time.at < schedule.expires_at(*period)).map(key),
            );
            let window = rule.limit().window().period_at(time.at);
            entry.allowance = Some(RedisKey::new(Digest::NEWCOMERS, rule.id(), window.start));
            entry.params.allowance_ttl_secs = ttl_secs(window.end);
        }
        entry
    }

    /// Each period that counts and what was found in it, oldest first, with `spent` added to the
    /// current one.
    pub fn counts(
        &self,
        found: &EntryReply,
        spent: u64,
    ) -> impl Iterator<Item = (Period, u64)> + Clone {
        let others = self.counted.iter().copied().zip(found.others.iter().copied());
        let earlier = self.counted.partition_point(|period| period.start < self.current.start);
        let current = (self.current, found.count + spent);
        others.clone().take(earlier).chain(once(current)).chain(others.skip(earlier))
    }

    pub fn reading(&self, charge: &Charge<'_>, found: &EntryReply) -> Reading {
        let counts = self.counts(found, 0);
        let mut reading =
            self.schedule.reading(charge.limit, charge.needed(), self.time, self.current, counts);
        reading.allowance = Allowance::full(charge, self.time).filter(|_| found.is_new);
        reading.deduct_admitted(found.admitted);
        reading
    }
}
