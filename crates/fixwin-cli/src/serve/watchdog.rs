//! Ends idle and slow connections. It looks once a second, so a request costs it no timer, and it
//! covers what hyper's own timeout leaves out: HTTP/2, slow readers, and clients that send nothing.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

pub const TICK: Duration = Duration::from_secs(1);
/// To send a request's head, from its first byte or from connecting.
const HEAD_TICKS: u32 = 10;
/// Between requests. Load balancers commonly wait 60 s, and should be the ones to hang up.
const IDLE_TICKS: u32 = 75;
/// With a request in flight and no byte moving.
const STALL_TICKS: u32 = 120;

/// What has happened on a connection since the last tick.
#[derive(Default)]
pub struct Activity {
    in_flight: AtomicUsize,
    finished_request: AtomicBool,
    received: AtomicBool,
    sent: AtomicBool,
}

pub struct InFlight(Arc<Activity>);

impl Activity {
    pub fn begin_request(self: &Arc<Self>) -> InFlight {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.received.store(false, Relaxed);
        self.0.finished_request.store(true, Relaxed);
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

pub struct Watchdog {
    activity: Arc<Activity>,
    /// Ticks since the connection last did something useful.
    quiet: u32,
    allowance: u32,
}

impl Watchdog {
    pub fn new(activity: Arc<Activity>) -> Self {
        Self { activity, quiet: 0, allowance: HEAD_TICKS }
    }

    /// Call once a tick.
    pub fn has_expired(&mut self) -> bool {
        let busy = self.activity.in_flight.load(Relaxed) > 0;
        let [finished, received, sent] =
            [&self.activity.finished_request, &self.activity.received, &self.activity.sent]
                .map(|flag| flag.swap(false, Relaxed));
        self.quiet = if finished || (busy && (received || sent)) { 0 } else { self.quiet + 1 };
        if busy {
            self.allowance = STALL_TICKS;
        } else if finished {
            self.allowance = IDLE_TICKS;
        }
        if !busy && received {
            self.allowance = self.allowance.min(self.quiet + HEAD_TICKS);
        }
        self.quiet >= self.allowance
    }
}

/// A socket that reports its activity, and holds one of its listener's places while it is open.
pub struct Watched {
    stream: TcpStream,
    activity: Arc<Activity>,
    _place: OwnedSemaphorePermit,
}

impl Watched {
    pub fn new(stream: TcpStream, activity: Arc<Activity>, place: OwnedSemaphorePermit) -> Self {
        Self { stream, activity, _place: place }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        self.activity.received.store(true, Relaxed);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes));
        self.activity.sent.store(true, Relaxed);
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ticks that a connection lasts after one request, if `each_tick` is all that it does.
    fn ticks_until_expiry(in_flight: bool, each_tick: impl Fn(&Activity)) -> Option<u32> {
        let activity = Arc::new(Activity::default());
        let mut watchdog = Watchdog::new(activity.clone());
        drop(activity.begin_request());
        let _request = in_flight.then(|| activity.begin_request());
        (0..1000).find(|_| {
            each_tick(&activity);
            watchdog.has_expired()
        })
    }

    #[test]
    fn each_kind_of_waiting_has_its_own_bound() {
        let trickle = |activity: &Activity| activity.received.store(true, Relaxed);
        assert_eq!(ticks_until_expiry(false, |_| ()), Some(IDLE_TICKS));
        assert_eq!(ticks_until_expiry(false, trickle), Some(HEAD_TICKS));
        assert_eq!(ticks_until_expiry(true, |_| ()), Some(STALL_TICKS));
        assert_eq!(ticks_until_expiry(true, trickle), None);
    }
}
