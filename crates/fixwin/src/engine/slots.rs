//! Rules with `concurrent`: a request holds a slot for as long as it is in flight.
//!
//! A slot is a unit of a sliding rule, so it expires by itself, and finishing a ticket gives it back.
//! Each key has two such counters, and the cap is on their sum:
//!
//! - A request that this process sees to its end is in the rule's own, whose window is short. Its
//!   ticket keeps moving the unit to the newest slice, so it expires only if the node dies.
//! - A request that has a receipt is in the `held` one, whose window is the rule's `hold`.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::ticket::Line;
use super::{Admission, Engine};
use crate::policy::Plan;

use crate::store::change::{Batch, Count, Op};

/// A dead node's slots are free after this, and at most a tenth more.
pub(crate) const SLOT_LIFE: Duration = Duration::from_secs(20);
pub(super) const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// Nobody knows when a slot will be free, so the first waiter asks this often.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Who will finish a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Process,
    Receipt,
}

impl Engine {
    /// If the caller hangs up while the store answers, only a task of its own can give a slot back.
    /// A waiter leaves its queue with its caller. `None` if no task is needed.
    pub(super) async fn admit_in_task(&self, plan: &Plan) -> Option<Admission> {
        let runtime = Handle::try_current().ok().filter(|_| self.store().resilient().is_some())?;
        let (engine, plan) = (self.clone(), plan.clone());
        let (mut caller, admission) = oneshot::channel();
        runtime.spawn(async move {
            let is_asleep = AtomicBool::new(false);
            let mut admitting = pin!(engine.admit_here(&plan, Some(&is_asleep)));
            let admitted = poll_fn(|cx| match admitting.as_mut().poll(cx) {
                Poll::Pending if is_asleep.load(Relaxed) => caller.poll_closed(cx).map(|()| None),
                admitted => admitted.map(Some),
            });
            if let Some(admission) = admitted.await {
                drop(caller.send(admission));
            }
        });
        admission.await.ok()
    }

    /// The batches that move the slots among `lines` to the newest slice.
    pub(super) fn renew(&self, lines: &mut [Line]) -> Vec<Batch> {
        let mut moves = Vec::new();
        for line in lines.iter_mut().filter(|line| line.is_slot()) {
            let now = self.steady_time(line.charge.rule(), self.store().now());
            let before = std::mem::replace(&mut line.counted_at, now);
            moves.push(Op::correct(Count::at(&line.counter(), before), line.charged, 0));
            moves.push(Op::correct(Count::at(&line.counter(), now), 0, line.charged));
        }
        Batch::own(moves)
    }
}
