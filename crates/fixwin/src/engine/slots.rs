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
use crate::store::Mode;
use crate::store::change::{Batch, Count, Op};
use crate::wait::{Queues, WaitingStore};
use crate::{Charge, Decision, Usage};

/// A dead node's slots are free after this, and at most a tenth more.
pub(crate) const SLOT_LIFE: Duration = Duration::from_secs(20);
pub(super) const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// Nobody knows when a slot will be free, so the first waiter asks this often.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Who will finish a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Process,
    Receipt,
}

/// The engine's store as one plan sees it, with the two counters of each of its slots added up.
pub(super) struct WithSlots<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    holder: Holder,
    /// Is set while the request waits for its turn, and so has spent nothing.
    is_asleep: Option<&'a AtomicBool>,
}

impl<'a> WithSlots<'a> {
    pub fn of(engine: &'a Engine, plan: &'a Plan, holder: Holder) -> Self {
        Self { engine, plan, holder, is_asleep: None }
    }

    pub fn telling(self, is_asleep: Option<&'a AtomicBool>) -> Self {
        Self { is_asleep, ..self }
    }
}

impl WaitingStore for WithSlots<'_> {
    fn queues(&self) -> &Queues {
        self.engine.store().queues()
    }

    async fn sleep(&self, duration: Duration) {
        self.is_asleep.inspect(|it| it.store(true, Relaxed));
        self.engine.store().sleep(duration).await;
    }

    /// The store judges one counter, and reads the other in the same check. So only a key that has
    /// slots in both can be spent and then found over its cap.
    async fn ask(&self, charges: &[Charge<'_>], mode: Mode) -> Decision {
        self.is_asleep.inspect(|it| it.store(false, Relaxed));
        let (mut all, mut positions) = (charges.to_vec(), Vec::new());
        for (position, planned) in self.plan.charges.iter().enumerate() {
            let Some(held) = &planned.rule.held else { continue };
            let mut rules = [planned.rule(), held];
            rules.rotate_left(usize::from(self.holder == Holder::Receipt));
            all[position].rule = rules[0];
            all.push(Charge::new(rules[1], charges[position].key).gate().shadow());
            positions.push(position);
        }
        let found = self.engine.store().ask(&all, mode).await;
        let Some((own, others @ [_, ..])) = found.usages().split_at_checked(charges.len()) else {
            return found;
        };
        let mut usages = own.to_vec();
        for (position, other) in positions.into_iter().zip(others) {
            usages[position].add_slots(
                &charges[position],
                other.used(),
                found.at() + POLL_INTERVAL,
            );
        }
        let is_refused = usages.iter().any(Usage::refuses);
        let mut returns = Vec::new();
        for (charge, usage) in all.iter().zip(&mut usages) {
            if usage.spent() > 0 && (is_refused || usage.is_exceeded()) {
                returns.push(Op::correct(Count::at(charge, usage.counted_at()), usage.spent(), 0));
                usage.unspend();
            }
        }
        self.engine.submit(Batch::own(returns)).await;
        found.with_usages(&usages)
    }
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
            let now = self.steady_time(&line.rule.rule, self.store().now());
            let before = std::mem::replace(&mut line.counted_at, now);
            moves.push(Op::correct(Count::at(&line.counter(), before), line.charged, 0));
            moves.push(Op::correct(Count::at(&line.counter(), now), 0, line.charged));
        }
        Batch::own(moves)
    }
}
