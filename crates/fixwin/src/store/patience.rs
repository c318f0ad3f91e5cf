//! A timeout that counts only the time in which this process was running.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::StoreError;

const TICKS: u32 = 20;

/// Waits for `reply` for `allowance`, or longer if this process is paused or starved meanwhile.
///
/// After a pause, a plain timeout fires before the reply that is waiting in the socket has been
/// read. So the time is counted in ticks, and a tick that comes very late counts as only two. The
/// runtime reads its sockets at every tick.
pub(crate) async fn within<T>(
    allowance: Duration,
    reply: impl Future<Output = T>,
) -> Result<T, StoreError> {
    let mut reply = pin!(reply);
    let tick = (allowance / TICKS).max(Duration::from_micros(100));
    let mut left = allowance;
    while !left.is_zero() {
        let start = Instant::now();
        if let Ok(reply) = timeout(tick, &mut reply).await {
            return Ok(reply);
        }
        left = left.saturating_sub(start.elapsed().min(2 * tick));
    }
    Err(StoreError::Unavailable(format!("no reply within {allowance:?}")))
}
