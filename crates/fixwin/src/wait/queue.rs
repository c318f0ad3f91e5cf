//! The waiters for one counter, in order of arrival.

use std::collections::VecDeque;
use std::task::Waker;

use crate::rule::Unit;
use crate::schedule::Schedule;
use crate::{Charge, Timestamp, Usage};

/// A request's number in order of arrival. It keeps it when it moves to another queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub u64);

/// Permission to ask the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    /// As the head, which finds out how much room there is.
    Alone,
    /// With the others for whom the head found room.
    Together,
}

#[derive(Debug)]
pub(super) struct Waiter {
    ticket: Ticket,
    need: Need,
    pub call: Option<Call>,
    pub waker: Waker,
}

/// What a waiter wants of the counter. Overrides can give each its own limit.
#[derive(Debug, Clone, Copy)]
struct Need {
    cost: u64,
    /// The highest count at which the charge still fits.
    most_used: u64,
}

impl Need {
    fn of(charge: &Charge<'_>) -> Self {
        Self { cost: charge.cost, most_used: charge.ceiling().saturating_sub(charge.needed()) }
    }

    fn fits(self, used: u64) -> bool {
        used <= self.most_used
    }
}

impl Waiter {
    fn call(&mut self, call: Call) {
        if self.call.is_none() {
            self.call = Some(call);
            self.waker.wake_by_ref();
        }
    }
}

/// The head is always either called, or asleep until the time that the store named. The others sleep
/// until they are called, or until their time is up.
#[derive(Debug, Default)]
pub(super) struct Queue(VecDeque<Waiter>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_waiter_before(&self, ticket: Ticket) -> bool {
        self.0.front().is_some_and(|head| head.ticket < ticket)
    }

    pub fn waiter(&mut self, ticket: Ticket) -> Option<&mut Waiter> {
        let position = self.position(ticket);
        self.0.get_mut(position).filter(|waiter| waiter.ticket == ticket)
    }

    pub fn insert(&mut self, ticket: Ticket, charge: &Charge<'_>) {
        let waker = Waker::noop().clone();
        let waiter = Waiter { ticket, need: Need::of(charge), call: None, waker };
        self.0.insert(self.position(ticket), waiter);
    }

    /// Takes a waiter out. If it was the head, the next is called.
    pub fn remove(&mut self, ticket: Ticket) {
        let position = self.position(ticket);
        self.0.remove(position);
        if let Some(head) = self.0.front_mut().filter(|_| position == 0) {
            head.call(Call::Alone);
        }
    }

    /// Calls the head before its time if the count has fallen enough, as it may after a refund.
    pub fn call_head_if_it_fits(&mut self, used: u64) {
        if let Some(head) = self.0.front_mut().filter(|head| head.need.fits(used)) {
            head.call(Call::Alone);
        }
    }

    /// The head has passed, and left the count at `used`. Those behind it that fit in the rest are
    /// called at once, so that on Redis they share a round trip.
    pub fn call_followers(&mut self, mut used: u64) {
        for waiter in self.0.iter_mut().skip(1) {
            if !waiter.need.fits(used) {
                break;
            }
            used += waiter.need.cost;
            waiter.call(Call::Together);
        }
    }

    pub fn wake_all(&self) {
        self.0.iter().for_each(|waiter| waiter.waker.wake_by_ref());
    }

    /// The earliest that `charge` can fit once those before `ticket` have passed, or `None` if there
    /// is room for them all now.
    pub fn turn(&self, ticket: Ticket, charge: &Charge<'_>, usage: &Usage) -> Option<Timestamp> {
        let schedule = Schedule::of(charge);
        // Those who were called together may be in the count already, and must not count twice.
        let is_uncounted = |waiter: &&Waiter| waiter.call != Some(Call::Together);
        let ahead = self.0.range(..self.position(ticket)).filter(is_uncounted);
        let mut turn = None;
        let mut used = usage.used();
        for need in ahead.map(|waiter| waiter.need).chain([Need::of(charge)]) {
            if !need.fits(used) {
                let reset_after = |start| schedule.counts_until(schedule.period_at(start));
                // A slot may come free at any moment.
                turn = Some(
                    turn.filter(|_| charge.rule.unit != Unit::Slots)
                        .map_or(usage.reset(), reset_after),
                );
                used = 0;
            }
            used += need.cost;
        }
        turn
    }

    fn position(&self, ticket: Ticket) -> usize {
        self.0.partition_point(|waiter| waiter.ticket < ticket)
    }
}
