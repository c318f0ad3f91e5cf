//! The counts of a plain or a staggered rule: one table for each window.

use smallvec::SmallVec;

use super::counters::{Place, RuleState};
use super::counts::Fingerprint;
use super::table::{Count, Table};
use crate::schedule::Schedule;
use crate::steady_clock::SteadyTime;
use crate::usage::Reading;
use crate::window::Period;
use crate::{Rule, Timestamp};

/// Oldest first. Most rules have one, which then lies beside the shard's lock in the cache.
#[derive(Default)]
pub(super) struct Windows(SmallVec<[Table; 1]>);

impl Windows {
    #[inline(always)]
    pub fn holding(&self, instant: Timestamp) -> Option<&Table> {
        match &*self.0 {
            [only] => only.period.contains(instant).then_some(only),
            all => all.get(self.position(instant)?),
        }
    }

    #[inline(always)]
    fn position(&self, instant: Timestamp) -> Option<usize> {
        let last = self.0.len().checked_sub(1)?;
        // A staggered key is as likely in either of the last two, so a branch would be mispredicted.
        let likely = last.saturating_sub(usize::from(instant < self.0[last].period.start));
        if self.0[likely].period.contains(instant) {
            return Some(likely);
        }
        self.search(instant).ok()
    }

    /// The position of the table that holds `instant`, or as the error, where it belongs.
    #[cold]
    fn search(&self, instant: Timestamp) -> Result<usize, usize> {
        let index = self.0.partition_point(|table| table.period.end <= instant);
        self.0.get(index).filter(|table| table.period.contains(instant)).map(|_| index).ok_or(index)
    }

    #[inline(always)]
    pub fn read(&self, place: Place<'_>, time: SteadyTime) -> (Reading, Count<'_>) {
        let Place { key, schedule } = place;
        let (period, count) = match self.holding(schedule.key_time(time.at)) {
            Some(table) => (table.period, table.count(key)),
            None => (schedule.period_at(time.at), Count::Absent),
        };
        let mut reading = Reading::of_window(count.units(), time, schedule.real_time(period.end));
        reading.overflow = matches!(count, Count::Overflow(_));
        (reading, count)
    }

    pub fn knows(&self, Place { key, schedule }: Place<'_>, at: Timestamp) -> bool {
        let begun = self.0.iter().rev().skip_while(|it| it.period.start > schedule.key_time(at));
        let mut recent = begun.take_while(|table| at < schedule.expires_at(table.period));
        // An overflow counter does not show that this key was here: others share it.
        recent.any(|table| matches!(table.count(key), Count::Own(_)))
    }

    pub fn count(&self, key: Fingerprint, instant: Timestamp) -> Count<'_> {
        self.holding(instant).map_or(Count::Absent, |table| table.count(key))
    }

    /// The table that holds `instant`, which is made if there is none.
    #[inline]
    pub fn open(&mut self, rule: &Rule, instant: Timestamp, state: &RuleState) -> &mut Table {
        let index = self.position(instant).unwrap_or_else(|| self.insert(rule, instant, state));
        &mut self.0[index]
    }

    #[cold]
    fn insert(&mut self, rule: &Rule, instant: Timestamp, state: &RuleState) -> usize {
        let schedule = Schedule::unstaggered(rule);
        let period = schedule.period_holding(instant);
        let expires = schedule.kept_until(period);
        let (Ok(index) | Err(index)) = self.search(instant);
        self.0.insert(index, Table::new(period, expires, state.key_count(period.start)));
        index
    }

    pub fn periods(&self) -> impl Iterator<Item = (Period, Timestamp)> {
        self.0.iter().map(|table| (table.period, table.expires))
    }

    #[inline]
    pub fn drop_expired(&mut self, now: Timestamp, rule: &Rule) {
        let horizon = Timestamp(now.0 + rule.limit().window().millis());
        let is_live = |table: &Table| now < table.expires && table.period.start <= horizon;
        // A rule with `keep` has up to a thousand tables, so only the ends are looked at.
        if !self.0.first().into_iter().chain(self.0.last()).all(is_live) {
            self.0.retain(|table| is_live(table));
            self.0.shrink_to_fit();
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Table::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
