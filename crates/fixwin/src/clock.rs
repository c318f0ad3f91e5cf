//! Which time to believe.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Timestamp;

/// A smaller change of a clock is believed at once.
const MAX_STEP_MILLIS: u64 = 2000;
/// A larger one is believed once it has lasted this long.
const PROBATION_MILLIS: u64 = 5 * 60 * 1000;

/// Sets a clock's jump aside until it has lasted. A wrong date would open windows early and delete
/// history, and neither can be undone when it is put right.
///
/// It works on a clock's *offset*: how many milliseconds it is ahead of a clock that never jumps.
#[derive(Debug, Default)]
pub(crate) struct JumpGuard {
    believed: Option<i64>,
    /// The offset after a jump, and when that was first seen.
    on_probation: Option<(i64, u64)>,
}

impl JumpGuard {
    /// The offset to go by, given the one that is seen at the `steady` time.
    pub fn believe(&mut self, offset: i64, steady: u64) -> i64 {
        let is_near = |other: i64| other.abs_diff(offset) <= MAX_STEP_MILLIS;
        if let Some(believed) = self.believed.filter(|believed| !is_near(*believed)) {
            let known = self.on_probation.filter(|(other, _)| is_near(*other));
            let since = known.map_or(steady, |(_, since)| since);
            if steady.saturating_sub(since) < PROBATION_MILLIS {
                self.on_probation = Some((offset, since));
                return believed;
            }
        }
        *self = Self { believed: Some(offset), on_probation: None };
        offset
    }
}

/// The time to go by, given a `reading` of the system's clock.
#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn believed(reading: Timestamp) -> Timestamp {
    use std::time::SystemTime;

    /// For a second from here, a reading is taken as it is.
    static VERIFIED: AtomicU64 = AtomicU64::new(0);

    #[cold]
    #[inline(never)]
    fn verify(given: Timestamp) -> Timestamp {
        static GUARD: parking_lot::Mutex<JumpGuard> =
            parking_lot::Mutex::new(JumpGuard { believed: None, on_probation: None });
        let mut guard = GUARD.lock();
        let reading = Timestamp::from(SystemTime::now());
        // Unlike `Instant`, this goes on while the system is suspended.
        let boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        let steady = boot.tv_sec as u64 * 1000 + boot.tv_nsec as u64 / 1_000_000;
        let offset = guard.believe(reading.0.cast_signed() - steady.cast_signed(), steady);
        let now = Timestamp::from_millis(steady.saturating_add_signed(offset));
        // A coarse reading is a little behind.
        VERIFIED.store(if now == reading { now.0.saturating_sub(100) } else { 0 }, Relaxed);
        // A precise time among coarse ones would make the next of them go back.
        if now == reading && now.0.wrapping_sub(given.0) < 100 { given } else { now }
    }

    if reading.0.wrapping_sub(VERIFIED.load(Relaxed)) < 1000 { reading } else { verify(reading) }
}

/// Elsewhere a jump cannot be told from a night's sleep.
#[cfg(not(target_os = "linux"))]
pub(crate) fn believed(reading: Timestamp) -> Timestamp {
    reading
}

/// A time that moves only when it is set. Clones agree.
///
/// ```
/// use fixwin::{Backend, Timestamp, VirtualClock};
///
/// let clock = VirtualClock::default();
/// let backend = Backend::on_clock(&clock);
/// clock.set(Timestamp::from_secs(60));
/// assert_eq!(backend.now(), Timestamp::from_secs(60));
/// ```
#[derive(Debug, Clone, Default)]
pub struct VirtualClock(Arc<AtomicU64>);

impl VirtualClock {
    /// Moves the clock to `now`.
    #[inline]
    pub fn set(&self, now: Timestamp) {
        self.0.store(now.0, Relaxed);
    }

    /// The time that was set last, or else the epoch.
    #[inline]
    pub fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;

    #[test]
    fn coarse_time_does_not_go_back_when_the_clock_is_verified() {
        let (start, mut last) = (std::time::Instant::now(), Timestamp::coarse());
        while start.elapsed().as_secs() < 3 {
            let now = Timestamp::coarse();
            assert!(now >= last);
            last = now;
        }
    }

    #[test]
    fn jump_is_believed_only_once_it_has_lasted() {
        for jump in [DAY, -DAY] {
            let mut guard = JumpGuard::default();
            assert_eq!(guard.believe(1500, 0), 1500);
            assert_eq!(guard.believe(jump, 10), 1500);
            assert_eq!(guard.believe(jump, 9 + PROBATION_MILLIS), 1500);
            assert_eq!(guard.believe(jump, 10 + PROBATION_MILLIS), jump);
        }
    }

    #[test]
    fn jump_that_is_put_right_starts_its_probation_again() {
        let mut guard = JumpGuard::default();
        for (offset, steady) in [(0, 0), (DAY, 1), (0, 2), (DAY, 5 + PROBATION_MILLIS)] {
            assert_eq!(guard.believe(offset, steady), 0);
        }
    }
}
