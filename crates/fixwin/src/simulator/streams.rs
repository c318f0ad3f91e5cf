//! Requests that stay in flight under a rule with `concurrent`, and how many slots they must hold.

use std::ops::RangeInclusive;

use crate::{Admission, Receipt};

pub const CAP: u64 = 3;
pub const HOLD_MILLIS: u64 = 8000;
/// A slot that nobody renews or gives back is free after this.
pub const LEAK_MILLIS: u64 = 23_000;

pub enum Stream {
    /// It is seen to its end by the node with this index.
    Served(usize, Admission),
    /// With the time of its check.
    Checked(Receipt, u64),
}

#[derive(Default)]
pub struct Streams {
    pub open: Vec<Stream>,
    /// Until when there may be slots that no stream holds, after a kill or a lost reply.
    leaks_until: u64,
    /// Until when streams may lack their slots, after lost data.
    gaps_until: u64,
}

impl Streams {
    pub fn may_have_leaked(&mut self, at: u64) {
        self.leaks_until = self.leaks_until.max(at + LEAK_MILLIS);
    }

    pub fn lost_data(&mut self, at: u64) {
        self.may_have_leaked(at);
        self.gaps_until = at + LEAK_MILLIS;
    }

    /// Ends the streams of a node that is dead, so that what they give back reaches no store.
    pub fn killed(&mut self, node: usize, at: u64) {
        let is_its = |stream: &mut Stream| matches!(stream, Stream::Served(it, _) if *it == node);
        if self.open.extract_if(.., is_its).count() > 0 {
            self.may_have_leaked(at);
        }
    }

    pub fn slots(&self, now: u64) -> RangeInclusive<u64> {
        let held_for = |millis| {
            let is_held =
                |it: &&Stream| !matches!(it, Stream::Checked(_, at) if at + millis <= now);
            self.open.iter().filter(is_held).count() as u64
        };
        let least = if now < self.gaps_until { 0 } else { held_for(HOLD_MILLIS - 400) };
        least..=if now < self.leaks_until {
            u64::MAX
        } else {
            held_for(HOLD_MILLIS * 11 / 10 + 400)
        }
    }
}
