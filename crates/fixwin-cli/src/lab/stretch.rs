use std::collections::VecDeque;

/// Finds the most units in any span of one length, wherever it starts. It holds one entry for each
/// distinct instant of the latest span.
#[derive(Debug, Default)]
pub struct Stretch {
    recent: VecDeque<(u64, u64)>,
    total: u64,
}

impl Stretch {
    /// Adds `units` at `now`, which never goes back, and gives the total of the span that ends there.
    pub fn add(&mut self, now: u64, units: u64, span: u64) -> u64 {
        self.total_at(now, span);
        match self.recent.back_mut() {
            Some((latest, count)) if *latest == now => *count += units,
            _ => self.recent.push_back((now, units)),
        }
        self.total += units;
        self.total
    }

    /// The units in `(now - span, now]`.
    pub fn total_at(&mut self, now: u64, span: u64) -> u64 {
        while let Some((_, units)) = self.recent.pop_front_if(|(at, _)| *at + span <= now) {
            self.total -= units;
        }
        self.total
    }
}
