//! What each bill and each count must be, given only what callers were told.
//!
//! A figure is a range. It is wider than a point only for a cause that docs/outages.md lists under
//! "What is in doubt", or because the model cannot tell on which side of a boundary a call fell.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, AddAssign, RangeInclusive};
use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::date;

use super::streams::{CAP, HOLD_MILLIS};

pub const ACCOUNTS: [&str; 3] = ["ann", "bob", "cy"];
pub const FREE_STATUS: u16 = 503;
pub const PLAN_LIMIT: u64 = 80;
pub const THRESHOLDS: [u16; 2] = [50, 100];
/// For what may be anything.
const ENDLESS: i64 = 1 << 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Tokens,
    Month,
    Shadow,
    Sliding,
    Staggered,
    Leased,
    /// It is soft, and has credit and thresholds.
    Plan,
}

pub fn policy(token_limit: u64) -> String {
    format!(
        "show: account
rules:
  - {{ name: Tokens, limit: {token_limit}, window: 2s, per: account, keep: 30m, meter: tokens, free_statuses: [{FREE_STATUS}] }}
  - {{ name: Month, limit: 100000, window: month, per: account, keep: 62d }}
  - {{ name: Shadow, limit: 3, window: 2s, per: account, keep: 30m, shadow: true }}
  - {{ name: Sliding, limit: 45, window: 10s, per: account, sliding: true, ban: 1s }}
  - {{ name: Staggered, limit: 500, window: 20s, per: account, stagger: true }}
  - {{ name: Leased, limit: 5000, window: 20s, lease: true }}
  - {{ name: Plan, limit: {PLAN_LIMIT}, window: 10s, per: account, keep: 2h, meter: tokens, soft: true, notify: [50%, 100%] }}
  - {{ name: Slots, concurrent: {CAP}, hold: {HOLD_MILLIS}ms, per: stream, missing: skip }}"
    )
}

impl Rule {
    /// In the order of the policy.
    pub const ALL: [Self; 7] = [
        Self::Tokens,
        Self::Month,
        Self::Shadow,
        Self::Sliding,
        Self::Staggered,
        Self::Leased,
        Self::Plan,
    ];

    pub fn is_kept(self) -> bool {
        self <= Self::Shadow || self == Self::Plan
    }

    fn is_metered(self) -> bool {
        matches!(self, Self::Tokens | Self::Plan)
    }

    /// Of a window, or of a slice.
    pub fn millis(self) -> u64 {
        match self {
            Self::Tokens | Self::Shadow => 2000,
            Self::Month => 28 * 86_400_000,
            Self::Sliding => 1000,
            Self::Plan => 10_000,
            Self::Staggered | Self::Leased => 20_000,
        }
    }
}

/// A rule, the start of a window or slice in epoch milliseconds, and an account.
pub type Counter = (Rule, u64, usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub least: i64,
    pub most: i64,
}

impl Span {
    fn exactly(units: i64) -> Self {
        Self { least: units, most: units }
    }

    pub fn holds(self, units: u64) -> bool {
        (self.least.max(0)..=self.most.max(0)).contains(&(units as i64))
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { least: self.least + other.least, most: self.most + other.most }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub account: usize,
    pub cost: u64,
    pub tokens: u64,
}

impl Request {
    pub fn units(self, rule: Rule) -> u64 {
        if rule.is_metered() { self.tokens } else { self.cost }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Ending {
    Settle {
        cost: Option<u64>,
        tokens: u64,
    },
    Status(u16),
    /// The free status, and then the tokens.
    Free(u64),
    Refund(u64),
}

impl Ending {
    fn units(self, request: Request, rule: Rule) -> u64 {
        let charged = request.units(rule);
        match self {
            Self::Settle { tokens, .. } if rule.is_metered() => tokens,
            Self::Settle { cost, .. } => cost.unwrap_or(charged),
            Self::Status(FREE_STATUS) if rule == Rule::Tokens => 0,
            Self::Free(tokens) if rule.is_metered() => tokens * u64::from(rule != Rule::Tokens),
            Self::Status(_) | Self::Free(_) => charged,
            Self::Refund(part) => charged - charged * part / request.cost,
        }
    }
}

/// What one rule charged one request, and the corrections of which exactly one counts.
#[derive(Debug)]
struct Charge {
    counter: Counter,
    corrections: Vec<(Counter, i64)>,
}

/// A counter, but for its corrections.
#[derive(Debug, Default)]
struct Account {
    bill: Span,
    /// Against the limit.
    used: Span,
    /// After a reset, units that come back may come out of what was forgiven.
    was_reset: bool,
    forgiven: i64,
    /// A node that saw it has ended, and took its memory along.
    has_lost_a_witness: bool,
}

#[derive(Debug, Default)]
pub struct Model {
    /// When each account's staggered windows start, modulo their length.
    pub offsets: [u64; 3],
    pub own_limits: [Option<u64>; 3],
    /// The units of each, and when it ends.
    pub top_ups: [Vec<(u64, u64)>; 3],
    billing_days: [Option<i8>; 3],
    pub is_blocked: [bool; 3],
    pub has_lost_data: bool,
    counters: BTreeMap<Counter, Account>,
    tickets: Vec<(Request, Vec<Charge>)>,
}

/// How many bills were compared.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub bills: u64,
    pub exact: u64,
    pub units: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.bills += other.bills;
        self.exact += other.exact;
        self.units += other.units;
    }
}

impl Model {
    /// The account's top-ups end when that day next begins.
    pub fn move_billing_day(&mut self, account: usize, day: i8, at: u64) {
        self.billing_days[account] = Some(day);
        let start = |at| self.counter(Rule::Month, account, at).1;
        let mut midnights = (at / 86_400_000 + 1..).map(|day| day * 86_400_000);
        let end = midnights.find(|midnight| start(*midnight) == *midnight).unwrap();
        self.top_ups[account].iter_mut().for_each(|(_, until)| *until = end.min(*until));
    }

    pub fn topped_up(&self, account: usize, at: u64) -> u64 {
        self.top_ups[account].iter().filter(|(_, until)| at < *until).map(|(units, _)| units).sum()
    }

    fn counter(&self, rule: Rule, account: usize, at: u64) -> Counter {
        match rule {
            Rule::Month => {
                let (day, epoch) = (Duration::from_millis(at), date(1970, 1, 1));
                let first = self.billing_days[account].unwrap_or(1);
                let mut dates = (epoch + day).series((-1).day());
                let start = dates.find(|it| it.day() == first.min(it.days_in_month())).unwrap();
                let start = start.duration_since(epoch);
                (rule, start.as_millis() as u64, account)
            }
            Rule::Staggered => (rule, at - (at - self.offsets[account]) % rule.millis(), account),
            Rule::Leased => (rule, at - at % rule.millis(), 0),
            _ => (rule, at - at % rule.millis(), account),
        }
    }

    fn counters(
        &self,
        rule: Rule,
        account: usize,
        time: &RangeInclusive<u64>,
    ) -> BTreeSet<Counter> {
        let instants = time.clone().step_by(1000).chain([*time.end()]);
        instants.map(|at| self.counter(rule, account, at)).collect()
    }

    /// Those that count against a limit at `at`.
    fn counting(&self, rule: Rule, account: usize, at: u64) -> BTreeSet<Counter> {
        self.counters(rule, account, &(if rule == Rule::Sliding { at - 10_000 } else { at }..=at))
    }

    fn add(&mut self, counter: Counter, span: Span) {
        let account = self.counters.entry(counter).or_default();
        (account.bill, account.used) = (account.bill + span, account.used + span);
    }

    /// `request` was allowed, and counted under each rule at one of `times`. Gives its ticket.
    pub fn allowed(&mut self, request: Request, times: impl Iterator<Item = u64>) -> usize {
        let charges = Vec::from_iter(Rule::ALL.into_iter().zip(times).map(|(rule, at)| {
            let counter = self.counter(rule, request.account, at);
            self.add(counter, Span::exactly(request.units(rule) as i64));
            Charge { counter, corrections: Vec::new() }
        }));
        self.tickets.push((request, charges));
        self.tickets.len() - 1
    }

    /// The store may have spent `units` of which the caller never heard.
    pub fn unanswered(
        &mut self,
        rule: Rule,
        account: usize,
        time: &RangeInclusive<u64>,
        units: u64,
    ) {
        for counter in self.counters(rule, account, time) {
            self.add(counter, Span { least: 0, most: units as i64 });
        }
    }

    /// `ending` was accepted. If the ticket has had another, either of them counts.
    pub fn ended(&mut self, ticket: usize, ending: Ending, time: &RangeInclusive<u64>) {
        let request = self.tickets[ticket].0;
        for (index, rule) in Rule::ALL.into_iter().enumerate() {
            let change = ending.units(request, rule) as i64 - request.units(rule) as i64;
            let counters = match change {
                1.. => self.counters(rule, request.account, time),
                _ => [self.tickets[ticket].1[index].counter].into(),
            };
            // More units are billed to the name that the check has recorded, which may be lost.
            let checked = self.tickets[ticket].1[index].counter;
            let may_lack_name = self.counters[&checked].has_lost_a_witness;
            for counter in counters {
                let least =
                    if may_lack_name && self.has_lost_data && change > 0 { -ENDLESS } else { 0 };
                self.add(counter, Span { least, most: 0 });
                self.counters.entry(counter).or_default().has_lost_a_witness |= may_lack_name;
                self.tickets[ticket].1[index].corrections.push((counter, change));
            }
        }
    }

    /// What the tickets' corrections add to `counter`, if none takes off more than `floor` allows.
    fn corrections(&self, counter: Counter, floor: i64) -> impl Iterator<Item = Span> {
        self.tickets.iter().filter_map(move |(_, charges)| {
            let corrections = charges[counter.0 as usize].corrections.iter();
            let here = corrections.map(|(other, units)| if *other == counter { *units } else { 0 });
            Some(Span { least: here.clone().min()?, most: here.max()?.max(floor) })
        })
    }

    pub fn bill(&self, counter: Counter) -> Span {
        let base = self.counters.get(&counter).map_or(Span::default(), |it| it.bill);
        self.corrections(counter, -ENDLESS).fold(base, Add::add)
    }

    fn used_in(&self, counter: Counter) -> Span {
        let Some(account) = self.counters.get(&counter) else { return Span::default() };
        let floor = if account.was_reset { 0 } else { -ENDLESS };
        self.corrections(counter, floor).fold(account.used, Add::add)
    }

    pub fn used(&self, rule: Rule, account: usize, at: u64) -> Span {
        let spans = self.counting(rule, account, at).into_iter().map(|it| self.used_in(it));
        spans
            .map(|it| Span { least: it.least.max(0), most: it.most.max(0) })
            .fold(Span::default(), Add::add)
    }

    /// The windows that have begun, and whose bills are still kept.
    pub fn billed_windows(&self, now: u64) -> BTreeSet<(Rule, u64)> {
        let kept = self.counters.keys().filter(|(rule, start, _)| {
            let kept_for = if *rule == Rule::Plan { 7_200_000 } else { 1_800_000 };
            rule.is_kept() && *start <= now && (*rule == Rule::Month || now < start + kept_for)
        });
        kept.map(|(rule, start, _)| (*rule, *start)).collect()
    }

    /// Unless all was at rest, changes on their way may arrive before the reset or after it.
    pub fn reset(
        &mut self,
        rule: Rule,
        account: usize,
        time: &RangeInclusive<u64>,
        is_at_rest: bool,
    ) {
        let [first, last] = [time.start(), time.end()].map(|at| self.counting(rule, account, *at));
        for counter in &(&first | &last) | &self.counters(rule, account, time) {
            self.counters.entry(counter).or_default().was_reset = true;
            let (before, account) =
                (self.used_in(counter), self.counters.get_mut(&counter).unwrap());
            account.forgiven += if is_at_rest { before.most.max(0) } else { ENDLESS };
            account.used = account.used
                + match is_at_rest && first == last {
                    true => Span { least: -before.least.max(0), most: -before.most },
                    false => Span { least: -ENDLESS, most: 0 },
                };
        }
    }

    /// What the node held of a lease stays spent.
    pub fn killed(&mut self, time: &RangeInclusive<u64>) {
        self.unanswered(Rule::Leased, 0, time, ENDLESS as u64);

        self.counters.values_mut().for_each(|account| account.has_lost_a_witness = true);
    }

    /// The nodes have put back the highest counts that they saw, of this window and the last.
    pub fn lost_data(&mut self, now: u64, was_noticed_in_time: bool) {
        self.has_lost_data = true;
        for counter @ (rule, start, _) in Vec::from_iter(self.counters.keys().copied()) {
            let lowered: i64 = self.corrections(counter, -ENDLESS).map(|it| -it.least.min(0)).sum();
            let (bill, account) = (self.bill(counter), self.counters.get_mut(&counter).unwrap());
            let is_remembered = now + 1000 < start + 2 * rule.millis() || rule == Rule::Sliding;

            let is_whole = was_noticed_in_time && is_remembered && !account.has_lost_a_witness;
            let doubt = Span {
                least: if is_whole { 0 } else { -bill.least.max(0) - ENDLESS },
                most: if rule == Rule::Leased { ENDLESS } else { lowered + account.forgiven },
            };
            self.add(counter, doubt);
        }
    }
}
