use crate::Timestamp;

/// Demand is measured over this long, and so a block lasts about this long.
pub(crate) const SPAN_MILLIS: u64 = 250;

/// The units that a node has allowed lately. It is a count and not a rate, so that a short burst is
/// not taken for a flood.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    since: Timestamp,
    current: u64,
    previous: u64,
}

impl Demand {
    #[inline]
    pub fn add(&mut self, units: u64, now: Timestamp) {
        self.advance(now);
        self.current = self.current.saturating_add(units);
    }

    pub fn subtract(&mut self, units: u64) {
        self.current = self.current.saturating_sub(units);
    }

    /// The units that the next span is likely to need.
    pub fn per_span(&mut self, now: Timestamp) -> u64 {
        self.advance(now);
        self.current.max(self.previous)
    }

    #[inline]
    fn advance(&mut self, now: Timestamp) {
        let age = now.0.abs_diff(self.since.0);
        if age >= SPAN_MILLIS {
            // If the span ran long, only its share of the count stands for one span.
            let previous =
                self.current / age * SPAN_MILLIS + self.current % age * SPAN_MILLIS / age;
            *self = Self { since: now, current: 0, previous };
        }
    }
}
