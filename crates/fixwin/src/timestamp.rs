use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::clock::believed;

/// An instant, in whole milliseconds since the Unix epoch.
///
/// ```
/// use fixwin::Timestamp;
/// use std::time::Duration;
///
/// let later = Timestamp::from_secs(60) + Duration::from_millis(1);
/// assert_eq!(later.as_millis(), 60_001);
/// assert_eq!(later.as_secs_ceil(), 61);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "ledger", derive(serde::Serialize, serde::Deserialize))]
pub struct Timestamp(pub(crate) u64);

impl Timestamp {
    /// The start of the year 9000. Stopping there keeps all sums of instants and windows in range.
    const LAST: u64 = 221_845_392_000_000;

    /// The instant `millis` after the epoch, but no later than the year 9000.
    pub const fn from_millis(millis: u64) -> Self {
        Self(if millis < Self::LAST { millis } else { Self::LAST })
    }

    /// The instant `secs` after the epoch, but no later than the year 9000.
    pub const fn from_secs(secs: u64) -> Self {
        Self::from_millis(secs.saturating_mul(1000))
    }

    /// Reads the system clock. On Linux, a jump of more than 2 seconds shows only once it has lasted
    /// 5 minutes.
    pub fn now() -> Self {
        believed(SystemTime::now().into())
    }

    /// Reads the coarse system clock, which is several times cheaper than [`now`](Self::now) and up
    /// to a few milliseconds behind it.
    #[inline]
    pub(crate) fn coarse() -> Self {
        std::cfg_select! {
            target_os = "linux" => {
                let time = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
                // Linux cannot be set to before the epoch.
                believed(Self(time.tv_sec as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)))
            }
            _ => { Self::now() }
        }
    }

    /// Milliseconds since the epoch.
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// Seconds since the epoch, rounded up: a client that waits until then is never early.
    pub const fn as_secs_ceil(self) -> u64 {
        self.0.div_ceil(1000)
    }

    /// The time from `earlier` to this instant, or zero if it is not earlier.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        Self::from_millis(self.0.saturating_add(millis))
    }
}
