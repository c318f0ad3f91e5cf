use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Timestamp, Window};

/// A shorter step back than this may be only a thread that was slow to arrive.
const JITTER_MILLIS: u64 = 1000;
const NO_CORRECTION: u64 = 0;

/// One rule's view of a clock that may step back.
///
/// Time stands still during a step back, so an old window does not reopen. A step to before the
/// previous window means that the clock was wrong: the counts then hold until the corrected clock reaches
/// its next boundary, and counting restarts from there.
#[derive(Debug)]
pub(crate) struct SteadyClock {
    latest: AtomicU64,
    restart_at: AtomicU64,
}

/// The instant to count at.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub at: Timestamp,
    restart_at: Option<Timestamp>,
}

impl Moment {
    #[inline]
    pub fn at(at: Timestamp) -> Self {
        Self { at, restart_at: None }
    }

    /// When the counts of a window that ends at `end` will really be gone.
    #[inline]
    pub fn reset(self, end: Timestamp) -> Timestamp {
        self.restart_at.unwrap_or(end)
    }
}

impl SteadyClock {
    pub fn starting_at(latest: Timestamp) -> Self {
        Self { latest: AtomicU64::new(latest.0), restart_at: AtomicU64::new(NO_CORRECTION) }
    }

    #[inline]
    pub fn observe(&self, now: Timestamp, window: &Window) -> Moment {
        if now.0 == self.latest.load(Relaxed) && self.restart_at.load(Relaxed) == NO_CORRECTION {
            return Moment::at(now);
        }
        self.adjust(now, window)
    }

    /// As [`observe`](Self::observe), but a look at the future does not move the clock there.
    pub fn glance(&self, now: Timestamp, window: &Window) -> Moment {
        if now.0 >= self.latest.load(Relaxed) { Moment::at(now) } else { self.adjust(now, window) }
    }

    #[cold]
    fn adjust(&self, now: Timestamp, window: &Window) -> Moment {
        let latest = Timestamp(self.latest.fetch_max(now.0, Relaxed).max(now.0));
        if latest.0 - now.0 > JITTER_MILLIS {
            if (1..=now.0).contains(&self.restart_at.load(Relaxed)) {
                self.latest.store(now.0, Relaxed);
                self.restart_at.store(NO_CORRECTION, Relaxed);
                return Moment::at(now);
            }
            let boundary = window.period_at(now).end;
            if boundary < window.period_at(latest).start {
                self.restart_at.store(boundary.0, Relaxed);
                return Moment { at: latest, restart_at: Some(boundary) };
            }
        }
        self.restart_at.store(NO_CORRECTION, Relaxed);
        Moment::at(latest)
    }
}
