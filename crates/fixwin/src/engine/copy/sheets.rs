//! Where to look for a key's counts. A store cannot be asked what a key has, only for one count.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::listing::listed_until;
use crate::policy::PolicyRule;
use crate::policy::books::Cycle;
use crate::rule::{RuleId, Shape};
use crate::schedule::Schedule;
use crate::store::tally::Sheet;
use crate::window::Period;
use crate::{Rule, Timestamp};

/// Twice as many as `keep` allows. A table outlives its counts by an hour, which can be very many windows.
const MAX_LISTED_WINDOWS: usize = 2000;

/// The rules whose counts are copied, at one instant.
pub(super) struct Rules {
    pub all: Vec<Arc<PolicyRule>>,
    pub now: Timestamp,
}

/// A window that may have a table of its keys.
pub(super) struct ListedWindow<'r> {
    rule: &'r PolicyRule,
    pub cycle: &'r Cycle,
    pub window: Period,
}

impl Rules {
    pub fn listed_windows(&self) -> impl Iterator<Item = ListedWindow<'_>> {
        let rules = self.all.iter().filter(|rule| rule.lists_keys());
        let cycles = rules.flat_map(|rule| rule.books().cycles.iter().map(move |it| (rule, it)));
        cycles.flat_map(move |(rule, cycle)| {
            let windows = self.periods(&cycle.own).take(MAX_LISTED_WINDOWS);
            let listed = windows.take_while(move |it| self.now < listed_until(&cycle.own, *it));
            listed.map(move |window| ListedWindow { rule, cycle, window })
        })
    }

    pub fn of_listed_key(
        &self,
        &ListedWindow { rule, cycle, window }: &ListedWindow<'_>,
    ) -> Vec<Sheet> {
        let mut sheets = self.of_cycle(cycle);
        sheets.extend(rule.days().into_iter().flat_map(|days| self.kept(days, false)));
        sheets.retain(|it| it.period.start < window.end && window.start < it.period.end);
        sheets.extend(self.of_same_key(rule));
        sheets
    }

    /// Windows that have ended are left to the listings.
    pub fn of_adjusted_key(&self, rule: &PolicyRule) -> Vec<Sheet> {
        let mut sheets =
            Vec::from_iter(rule.books().cycles.iter().flat_map(|it| self.of_cycle(it)));
        sheets.retain(|it| self.now < it.period.end);
        sheets.extend(self.kept(&rule.books().credit, false).chain(self.of_same_key(rule)));
        sheets
    }

    pub fn of_shared_counter(&self, rule: &PolicyRule) -> Vec<Sheet> {
        let cycles = rule.books().cycles.iter().flat_map(|it| self.of_cycle(it));
        let others = rule.days().into_iter().chain(&rule.failures).chain([&rule.books().credit]);
        cycles.chain(others.flat_map(|it| self.kept(it, false))).collect()
    }

    /// The name of the rule that each kind of count belongs to.
    pub fn labels(&self) -> BTreeMap<RuleId, &str> {
        let mut labels = BTreeMap::new();
        for rule in self.all.iter().rev() {
            let books = rule.books();
            let cycles = books.cycles.iter().flat_map(|it| [&it.own, &it.drawn, &it.limits]);
            let counters = cycles.chain(&books.days).chain(&rule.failures).chain([&books.credit]);
            let ids = counters.flat_map(|it| [it.id, it.id.aside()]);
            labels.extend(ids.map(|id| (id, rule.label())));
        }
        labels
    }

    /// A key of `rule` is also one of each rule with the same `per`, which may have no listing of its own.
    fn of_same_key(&self, rule: &PolicyRule) -> Vec<Sheet> {
        let mut sheets = Vec::new();
        for other in self.all.iter().filter(|it| it.key_names() == rule.key_names()) {
            sheets.extend(other.failures.iter().flat_map(|it| self.kept(it, false)));
            if !other.lists_keys() {
                sheets.extend(self.kept(&other.rule, true));
            }
        }
        sheets
    }

    fn of_cycle(&self, Cycle { own, drawn, limits }: &Cycle) -> Vec<Sheet> {
        let of_bill = self.kept(drawn, false).chain(self.kept(limits, true));
        self.kept(own, true).chain(of_bill.filter(|_| own.keep.is_some())).collect()
    }

    fn kept(&self, rule: &Rule, has_asides: bool) -> impl Iterator<Item = Sheet> {
        let sheet = move |period| {
            let expires = Schedule::unstaggered(rule).kept_until(period);
            Sheet { rule: rule.id, period, expires, has_asides }
        };
        self.periods(rule).map(sheet).take_while(|it| self.now < it.expires)
    }

    /// From the latest that any key can have reached, backwards.
    fn periods(&self, rule: &Rule) -> impl Iterator<Item = Period> {
        let schedule = Schedule::unstaggered(rule);
        let current = schedule.period_at(self.now);
        let latest =
            if rule.shape == Shape::Staggered { schedule.period_at(current.end) } else { current };
        std::iter::successors(Some(latest), move |period| {
            Some(schedule.period_at(Timestamp(period.start.0.checked_sub(1)?)))
        })
    }
}
