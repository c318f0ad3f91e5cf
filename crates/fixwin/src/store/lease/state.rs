//! What one node holds of one counter.

use super::Lender;
use super::demand::{Demand, SPAN_MILLIS};
use crate::schedule::Schedule;
use crate::steady_clock::SteadyTime;
use crate::store::Mode;
use crate::usage::Reading;
use crate::{Charge, Refund, Timestamp, Usage};

/// A lease ends this long after its last refill. That frees the units of an idle node, and bounds
/// how long a node goes by an old count.
const TERM_MILLIS: u64 = 1000;
/// A block is at most what is left of the limit, divided by this.
const SHARES: u64 = 8;
/// A refill for fewer checks than this saves too little.
const MIN_CHECKS_PER_REFILL: u64 = 4;

/// Every method takes a charge that names the lease's counter and its limit.
#[derive(Debug, Default)]
pub(crate) struct Lease {
    /// Units that are in Redis's count, and that no request has had.
    held: u64,
    /// The rest of that count, as far as this node knows.
    used: u64,
    /// An instant in the window that those two belong to.
    counted_at: Timestamp,
    window_end: Timestamp,
    renewed_at: Timestamp,
    /// Half of the last block. A refill is due when no more than this is held.
    low_water: u64,
    is_refilling: bool,
    demand: Demand,
}

impl Lease {
    /// The usage of `charge`, or `None` if the lease cannot cover it and Redis must decide.
    #[inline(always)]
    pub fn take(
        &mut self,
        charge: &Charge<'_>,
        mode: Mode,
        now: Timestamp,
        lender: &impl Lender,
    ) -> Option<Usage> {
        let time = SteadyTime::new(now.max(self.counted_at));
        let reading = Reading::of_window(self.used, time, self.window_end);
        // A settlement can raise the count past the limit, and then held units do not fit either.
        let fits = charge.cost <= self.held.min(charge.limit.saturating_sub(self.used));
        if !fits || !self.is_in_force(now) {
            if mode == Mode::Spend {
                // Redis must not refuse the charge for want of the units that are held here.
                self.give_back(charge, now, lender);
                self.refill(charge, now, lender);
            }
            return None;
        }
        let mut usage = Usage::judge(charge, charge.cost, &reading);
        if mode == Mode::Spend {
            usage.spend(charge.cost, charge.cost);
            self.held -= charge.cost;
            self.used += charge.cost;
            self.demand.add(charge.cost, now);
            if self.held <= self.low_water && !self.is_refilling {
                self.refill(charge, now, lender);
            }
        }
        Some(usage)
    }

    /// Undoes the [`take`](Self::take) that gave `usage`. False if the lease has ended since.
    pub fn put_back(&mut self, charge: &Charge<'_>, usage: &Usage, now: Timestamp) -> bool {
        let is_same_lease = self.is_in_force(now) && self.has_window_of(charge, usage);
        if is_same_lease {
            self.held += usage.spent();
            self.used = self.used.saturating_sub(usage.spent());
            self.demand.subtract(usage.spent());
        }
        is_same_lease
    }

    /// Learns from a charge that Redis decided. Only what it allowed is demand, so that a refused
    /// flood makes no node hold units.
    pub fn observe(
        &mut self,
        charge: &Charge<'_>,
        usage: &Usage,
        now: Timestamp,
        lender: &impl Lender,
    ) {
        self.demand.add(usage.spent(), now);
        if self.move_to_window_of(charge, usage, now) {
            self.used = usage.used().saturating_sub(self.held);
            if self.held == 0 {
                self.renewed_at = now;
            }
            self.refill(charge, now, lender);
        }
    }

    /// Takes in Redis's answer to a refill, which is `None` if Redis failed.
    pub fn refilled(&mut self, block: &Charge<'_>, answer: Option<&Usage>, now: Timestamp) {
        self.is_refilling = false;
        match answer {
            Some(usage) if self.move_to_window_of(block, usage, now) => {
                // A count below what is held shows a reset, which took the rest out of the count.
                self.held = (self.held + usage.spent()).min(usage.used());
                self.used = usage.used() - self.held;
                self.renewed_at = now;
            }
            Some(_) => {}
            // Otherwise every check in an outage would ask again.
            None => self.demand = Demand::default(),
        }
    }

    /// Returns what is held to Redis. The units of a window that has ended are of use to nobody.
    #[cold]
    pub fn give_back(&mut self, counter: &Charge<'_>, now: Timestamp, lender: &impl Lender) {
        let held = std::mem::take(&mut self.held);
        if held > 0 && now < self.window_end {
            lender.give_back(Refund::new(counter.cost(held), self.counted_at));
        }
    }

    pub fn is_refilling(&self) -> bool {
        self.is_refilling
    }

    #[inline]
    pub fn is_past_term(&self, now: Timestamp) -> bool {
        // A clock that steps back ends the term too.
        now.0.abs_diff(self.renewed_at.0) >= TERM_MILLIS
    }

    #[inline]
    fn is_in_force(&self, now: Timestamp) -> bool {
        now < self.window_end && !self.is_past_term(now)
    }

    /// Asks for the rest of a block, if half of one is gone.
    #[cold]
    fn refill(&mut self, charge: &Charge<'_>, now: Timestamp, lender: &impl Lender) {
        let block = self.block(charge, now);
        self.low_water = block / 2;
        let missing = block.saturating_sub(self.held);
        let is_worth_it = missing / MIN_CHECKS_PER_REFILL >= charge.cost;
        if self.held <= self.low_water && is_worth_it && !self.is_refilling {
            self.is_refilling = true;
            lender.ask_for(&charge.cost(missing));
        }
    }

    /// The most to hold: a span's demand, and less as the counter fills or its window runs out.
    fn block(&mut self, charge: &Charge<'_>, now: Timestamp) -> u64 {
        let (used, window_end) = if now < self.window_end {
            (self.used, self.window_end)
        } else {
            let schedule = Schedule::of(charge);
            (0, schedule.counts_until(schedule.period_at(now)))
        };
        // What is held when the window ends is lost, so plan to run out a little sooner.
        let millis = (window_end.0.saturating_sub(now.0) * 3 / 4).min(SPAN_MILLIS);
        let needed = self.demand.per_span(now).saturating_mul(millis) / SPAN_MILLIS;
        needed.min(charge.limit.saturating_sub(used) / SHARES)
    }

    /// Follows Redis into the window of `usage`. False if that window has ended already.
    fn move_to_window_of(&mut self, charge: &Charge<'_>, usage: &Usage, now: Timestamp) -> bool {
        if usage.reset() <= now {
            return false;
        }
        if !self.has_window_of(charge, usage) {
            self.held = 0;
        }
        (self.counted_at, self.window_end) = (usage.counted_at(), usage.reset());
        true
    }

    fn has_window_of(&self, charge: &Charge<'_>, usage: &Usage) -> bool {
        let schedule = Schedule::of(charge);
        schedule.period_at(self.counted_at) == schedule.period_at(usage.counted_at())
    }
}
