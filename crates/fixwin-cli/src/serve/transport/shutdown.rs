//! Runs the listeners until a signal, and then drains them.

use std::time::Duration;

use anyhow::bail;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::Drain;
use super::connection::Handler;
use super::listener::Listener;

/// How long requests that were cut off get to settle what they have used.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2);

pub struct Shutdown {
    drain: Drain,
    terminate: Signal,
    interrupt: Signal,
    delay: Duration,
    timeout: Duration,
    listeners: Vec<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Shutdown {
    pub fn listen(drain: Drain, delay: Duration, timeout: Duration) -> anyhow::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        Ok(Self { drain, terminate, interrupt, delay, timeout, listeners: Vec::new() })
    }

    /// The listener that is added last stays open until the others have drained, to answer `/readyz`.
    pub fn serve(&mut self, listener: Listener, handler: impl Handler) {
        let (stop, stopped) = oneshot::channel();
        self.listeners
            .push((stop, tokio::spawn(listener.serve(handler, self.drain.clone(), stopped))));
    }

    /// When no request is left, `last_step` runs. It is told when the drain's time ends.
    pub async fn wait<F: Future<Output = ()>>(
        mut self,
        last_step: impl FnOnce(Instant) -> F,
    ) -> anyhow::Result<()> {
        // The delay is for a load balancer to notice. SIGINT comes from a terminal, which has none.
        let delay = tokio::select! {
            _ = self.terminate.recv() => self.delay,
            _ = self.interrupt.recv() => Duration::ZERO,
        };
        self.drain.begin();
        tracing::info!("draining; a second signal stops at once");
        let drain = async {
            tokio::time::sleep(delay).await;
            self.drain.close();
            let last = self.listeners.pop();
            for group in [self.listeners, Vec::from_iter(last)] {
                let (stops, tasks): (Vec<_>, Vec<_>) = group.into_iter().unzip();
                // A listener stops when its sender is dropped.
                drop(stops);
                futures_util::future::join_all(tasks).await;
            }
            self.drain.released().await;
        };
        let deadline = Instant::now() + delay + self.timeout;
        let finish = async {
            if timeout_at(deadline, drain).await.is_err() {
                tracing::warn!(
                    "cutting off the connections that are still open after {:?}",
                    self.timeout
                );
                self.drain.cut();
                let _ = timeout(TIME_TO_SETTLE, self.drain.released()).await;
            }
            last_step(deadline).await;
        };
        tokio::select! {
            () = finish => tracing::info!("drained"),
            _ = self.terminate.recv() => bail!("stopped before draining"),
            _ = self.interrupt.recv() => bail!("stopped before draining"),
        }
        Ok(())
    }
}
