//! One customer's books, kept by the documented rules and with none of fixwin's code.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::date;
use serde_json::{Value, json};

pub const ZONE: &str = "Europe/Berlin";
pub const FREE_LIMIT: u64 = 500;

/// A start and an end.
pub type Period = (Timestamp, Timestamp);

#[derive(Default)]
pub struct Ledger {
    pub account: String,
    pub is_soft: bool,
    pub billing_day: Option<i8>,
    pub own_limit: Option<u64>,
    /// A limit, and until when.
    pub trial: Option<(u64, Timestamp)>,
    /// Units, and until when.
    pub top_ups: Vec<(u64, Timestamp)>,
    pub now: Timestamp,
    balance: Option<u64>,
    purchases: u64,
    bills: BTreeMap<Period, Bill>,
    thresholds: BTreeSet<(Period, u64)>,
    /// After which purchases the credit ran out.
    spent: BTreeSet<u64>,
}

#[derive(Default, Clone, Copy)]
struct Bill {
    counted: u64,
    from_credit: u64,
    limit: u64,
}

impl Ledger {
    pub fn new(account: String, is_soft: bool) -> Self {
        Self { account, is_soft, ..Self::default() }
    }

    pub fn period(&self) -> Period {
        let today = self.now.in_tz(ZONE).unwrap().date();
        let starts = [-1, 0, 1].map(|months| {
            let month = today.first_of_month() + jiff::Span::new().months(months);
            let day = self.billing_day.unwrap_or(1).min(month.days_in_month());
            date(month.year(), month.month(), day).in_tz(ZONE).unwrap().timestamp()
        });
        if self.now < starts[1] { (starts[0], starts[1]) } else { (starts[1], starts[2]) }
    }

    pub fn limit(&self) -> u64 {
        self.limit_with(self.trial)
    }

    fn limit_with(&self, trial: Option<(u64, Timestamp)>) -> u64 {
        let in_force = |&(units, until): &(u64, Timestamp)| (self.now < until).then_some(units);
        let base = trial.as_ref().and_then(in_force).or(self.own_limit).unwrap_or(FREE_LIMIT);
        base + self.top_ups.iter().filter_map(in_force).sum::<u64>()
    }

    pub fn is_on_soft_trial(&self) -> bool {
        self.is_soft && self.trial.is_some_and(|(_, until)| self.now < until)
    }

    fn bill(&mut self) -> &mut Bill {
        self.bills.entry(self.period()).or_default()
    }

    pub fn has_counted(&mut self) -> bool {
        self.bill().counted > 0
    }

    fn room(&mut self) -> u64 {
        self.limit().saturating_sub(self.bill().counted)
    }

    pub fn buy(&mut self, credit: u64) {
        *self.balance.get_or_insert(0) += credit;
        self.purchases += 1;
    }

    /// What credit paid of `cost`, or `None` if it is refused.
    pub fn check(&mut self, cost: u64) -> Option<u64> {
        let fits = cost <= self.room() + self.balance.unwrap_or(0);
        (fits || self.is_soft).then(|| self.charge(cost))
    }

    /// From the limit, then from credit, and then past the limit. Gives what credit paid.
    pub fn charge(&mut self, units: u64) -> u64 {
        let drawn = units.saturating_sub(self.room()).min(self.balance.unwrap_or(0));
        self.balance = self.balance.map(|balance| balance - drawn);
        self.bill().from_credit += drawn;
        self.bill().counted += units - drawn;
        drawn
    }

    /// Gives back `units` of a check for which credit paid `drawn`.
    pub fn give_back(&mut self, units: u64, drawn: u64) {
        let to_credit = units.min(drawn);
        self.balance = self.balance.map(|balance| balance + to_credit);
        self.bill().from_credit -= to_credit;
        self.bill().counted -= units - to_credit;
    }

    /// Notes the limit that a request has met, and the thresholds that it has reached.
    pub fn note_level(&mut self) {
        let (counted, limit, period) = (self.bill().counted, self.limit(), self.period());
        // Under a soft limit, a trial covers only what is used by its end.
        let covered = if self.is_soft { counted.max(self.limit_with(None)) } else { limit };
        self.bill().limit = self.bill().limit.max(covered.min(limit));
        let reached = [80, 100].into_iter().filter(|it| limit > 0 && counted * 100 >= limit * it);
        self.thresholds.extend(reached.map(|share| (period, share)));
    }

    pub fn note_spent_credit(&mut self) {
        self.spent.extend((self.balance == Some(0)).then_some(self.purchases));
    }

    /// `[limit, used, credit, remaining, reset]`.
    pub fn decision(&mut self) -> Value {
        let (remaining, used) = (self.room() + self.balance.unwrap_or(0), self.bill().counted);
        json!([self.limit(), used, self.balance, remaining, self.period().1.as_second()])
    }

    /// `[account, start, end, used, limit, from_credit, over]` of each period that holds `instant`.
    pub fn rows(&self, instant: Timestamp) -> impl Iterator<Item = Value> {
        self.bills.iter().filter_map(move |(&(start, end), bill)| {
            let Bill { counted, from_credit, limit } = *bill;
            let (used, over) = (counted + from_credit, counted.saturating_sub(limit));
            let is_exported = used > 0 && (start..end).contains(&instant);
            let [start, end] = [start, end].map(|it| it.to_string());
            is_exported.then(|| json!([self.account, start, end, used, limit, from_credit, over]))
        })
    }

    /// All so far: `[account, start, end, threshold]`, or `[account]` where credit ran out.
    pub fn events(&self) -> impl Iterator<Item = Value> {
        let thresholds = self.thresholds.iter().map(|((start, end), share)| {
            json!([self.account, start.to_string(), end.to_string(), share])
        });
        thresholds.chain(self.spent.iter().map(|_| json!([self.account])))
    }
}
