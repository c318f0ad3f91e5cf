//! Listeners, connections, timeouts and shutdown. Nothing here knows what a request means.

pub mod budget;
mod connection;
mod listener;
mod shutdown;
pub mod watchdog;

use std::sync::Arc;

use tokio::sync::{SetOnce, watch};

pub use self::budget::BUDGET_BYTES;
pub use self::connection::Inbound;
pub use self::listener::Listener;
pub use self::shutdown::Shutdown;

/// Whether the process has been told to stop, and is finishing its requests. Clones agree.
#[derive(Clone, Default)]
pub struct Drain(Arc<Stages>);

#[derive(Default)]
struct Stages {
    begun: SetOnce<()>,
    closing: SetOnce<()>,
    cut_off: SetOnce<()>,
    /// Nothing is sent. The channel only knows whether any receiver is left.
    holds: watch::Sender<()>,
}

/// The drain does not end while this lives, unless it runs out of time.
pub struct Hold {
    _receiver: watch::Receiver<()>,
}

impl Drain {
    pub fn has_begun(&self) -> bool {
        self.0.begun.initialized()
    }

    /// Waits until the process is told to stop.
    pub async fn begun(&self) {
        self.0.begun.wait().await;
    }

    /// Waits until the listeners close. A response with no end of its own must end then, or it
    /// holds up the exit.
    pub async fn closing(&self) {
        self.0.closing.wait().await;
    }

    /// Runs `work` to its end, unless the drain runs out of time first.
    pub async fn unless_cut_off<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            _ = self.0.cut_off.wait() => None,
        }
    }

    /// For work that may outlive its connection.
    pub fn hold(&self) -> Hold {
        Hold { _receiver: self.0.holds.subscribe() }
    }

    async fn released(&self) {
        self.0.holds.closed().await;
    }

    fn begin(&self) {
        let _ = self.0.begun.set(());
    }

    fn cut(&self) {
        let _ = self.0.cut_off.set(());
    }

    fn close(&self) {
        let _ = self.0.closing.set(());
    }
}
