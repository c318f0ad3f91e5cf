//! What an allowed request was charged, and what it really used.

use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::Engine;
use super::slots::RENEWAL_INTERVAL;
use crate::policy::meter::Meter;

use crate::policy::{Plan, PlannedCharge};
use crate::rule::RuleId;
use crate::store::change::{Batch, BatchId};
use crate::{Charge, Decision, StoreError, Timestamp, Usage};

/// The charges of a request in progress.
#[derive(Debug)]
pub(super) struct Ticket {
    /// Set if it came from a receipt, of which there may be copies.
    pub id: Option<BatchId>,
    pub lines: Vec<Line>,
}

/// What finishes a ticket.
#[derive(Default)]
pub(super) struct Ending {
    pub batches: Vec<Batch>,
    /// The keys that those charge more, and that may then have reached a threshold.
    pub raised: Vec<PlannedCharge>,
}

/// What one rule charged.
#[derive(Debug)]
pub(super) struct Line {
    /// Among the usages of the decision.
    pub position: usize,
    /// The rule and the key, at the limit that the policy gave them.
    pub charge: PlannedCharge,
    /// Which of the rule's counters was charged.
    pub counted_under: RuleId,
    /// The rule's meter and its own `cost`, as they were at the check.
    pub meter: Option<String>,
    pub multiplier: u64,
    pub charged: u64,
    /// The part of `charged` that credit paid for.
    pub drawn: u64,
    pub counted_at: Timestamp,
}

impl Line {
    pub fn counter(&self) -> Charge<'_> {
        self.charge.key.charge(self.charge.rule.counting_under(self.counted_under))
    }

    pub fn is_slot(&self) -> bool {
        self.charge.rule.is_concurrent()
    }
}

/// The charges that counted an allowed request, with their positions. A shadow rule that the request
/// did not fit never counts it, unless the rule keeps a bill.
pub(super) fn counted<'a>(
    plan: &'a Plan,
    decision: &'a Decision,
) -> impl Iterator<Item = (usize, (&'a PlannedCharge, &'a Usage))> {
    plan.charges.iter().zip(decision.usages()).enumerate().filter(|(_, (charge, usage))| {
        decision.is_allowed() && (!usage.is_exceeded() || charge.rule().keep.is_some())
    })
}

/// What a request really used. Whatever is left out stays as it was charged.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Amounts {
    cost: Option<u64>,
    meters: Vec<(String, u64)>,
    pub(super) status: Option<StatusCode>,
    /// The share of every charge to give back, as a fraction.
    refund: Option<(u64, u64)>,
}

impl Amounts {
    /// No amounts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the request's cost, for the rules that have no meter. It may be 0.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Sets the amount of one meter.
    pub fn meter(mut self, name: impl Into<String>, amount: u64) -> Self {
        let name = name.into();
        self.meters.retain(|(other, _)| *other != name);
        self.meters.push((name, amount));
        self
    }

    /// Sets the response's status. A rule whose `free_statuses` hold it charges nothing.
    pub fn status(self, status: StatusCode) -> Self {
        Self { status: Some(status), ..self }
    }

    pub(super) fn refunding(part: u64, whole: u64) -> Self {
        Self { refund: Some((part.min(whole), whole.max(1))), ..Self::default() }
    }

    pub(super) fn meter_names(&self) -> impl Iterator<Item = &str> {
        self.meters.iter().map(|(name, _)| &name[..])
    }

    /// The units that `line` comes to.
    pub(super) fn used(&self, line: &Line) -> u64 {
        if line.is_slot() || self.status.is_some_and(|status| line.charge.rule.is_free(status)) {
            return 0;
        }
        if let Some((part, whole)) = self.refund {
            let share = u128::from(line.charged) * u128::from(part) / u128::from(whole);
            return line.charged - share as u64;
        }
        let amount = match &line.meter {
            Some(meter) => self.meters.iter().find(|(name, _)| name == meter).map(|it| it.1),
            None => self.cost,
        };
        amount.map_or(line.charged, |amount| amount.saturating_mul(line.multiplier))
    }
}

/// Why a receipt was not ended. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettleError {
    /// The check was more than an hour ago.
    #[error("a receipt can be settled or refunded only within an hour of its check")]
    Expired,
    /// No node of this store wrote the receipt.
    #[error("it was altered, or comes from another store")]
    Altered,
    /// Neither the policy nor the receipt has a meter of this name.
    #[error("the policy has no meter named {0:?}")]
    UnknownMeter(String),
    /// The store cannot take the change now. It is safe to try again.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Takes the true amounts of one request's meters. Clones report for the same request.
///
/// The middleware puts one in the extensions of each request that it allows:
///
/// ```
/// use axum::Extension;
/// use fixwin::Meters;
///
/// async fn complete(Extension(meters): Extension<Meters>) -> &'static str {
///     meters.report("tokens", 730);
///     "Hello."
/// }
/// ```
///
/// The amounts are settled when the last clone is dropped. So a handler that streams can keep one and
/// report as it goes, and a client that hangs up still pays for what was reported. A meter that is
/// never reported keeps its estimate. The slot of a rule with `concurrent` is given back then too.
#[derive(Debug, Clone, Default)]
pub struct Meters(Option<Arc<Mutex<OpenTicket>>>);

/// A ticket that never left this process. Taking a line out is what finishes it once.
#[derive(Debug)]
struct OpenTicket {
    engine: Engine,
    lines: Vec<Line>,
    amounts: Amounts,
    /// The task that renews its slots.
    renewer: Option<AbortHandle>,
}

impl Meters {
    /// It holds only the lines that a status or a meter could change.
    #[inline]
    pub(super) fn of(engine: &Engine, plan: &Plan, decision: &Decision) -> Self {
        if !plan.charges.iter().any(|charge| charge.rule.is_corrected_later()) {
            return Self(None);
        }
        let open = counted(plan, decision).filter(|(_, (it, _))| it.rule.is_corrected_later());
        let lines = Vec::from_iter(open.map(|(position, (charge, usage))| Line {
            position,
            charge: charge.clone(),
            counted_under: usage.rule,
            meter: charge.rule.meter.as_ref().map(|meter| meter.name.clone()),
            multiplier: charge.units_for(1),
            charged: usage.spent() + usage.from_credit(),
            drawn: usage.from_credit(),
            counted_at: usage.counted_at(),
        }));
        if lines.is_empty() {
            return Self(None);
        }
        let runtime = Handle::try_current().ok().filter(|_| lines.iter().any(Line::is_slot));
        let (engine, amounts) = (engine.clone(), Amounts::new());
        let open = Arc::new(Mutex::new(OpenTicket { engine, lines, amounts, renewer: None }));
        let renewer =
            runtime.map(|it| it.spawn(keep_renewing(Arc::downgrade(&open))).abort_handle());
        open.lock().renewer = renewer;
        Self(Some(open))
    }

    /// Whether the request holds a slot of a rule with `concurrent`, for as long as any clone lives.
    pub fn holds_slot(&self) -> bool {
        self.0.as_ref().is_some_and(|open| open.lock().lines.iter().any(Line::is_slot))
    }

    /// Says that the request has used `amount` of `meter` in all. The last report counts. A meter
    /// that none of the request's rules has is ignored.
    pub fn report(&self, meter: &str, amount: u64) {
        let Some(mut open) = self.0.as_ref().map(|open| open.lock()) else { return };
        if open.lines.iter().any(|line| line.meter.as_deref() == Some(meter)) {
            open.amounts = std::mem::take(&mut open.amounts).meter(meter, amount);
        }
    }

    /// Drops this clone. If it was the last, this waits until the store has the amounts.
    pub async fn finish(self) {
        let last = self.0.and_then(Arc::into_inner);
        if let Some(mut open) = last.map(Mutex::into_inner) {
            let ending = open.finish();
            open.engine.end(ending).await;
        }
    }

    /// The meters that the request's rules have, each once.
    pub fn list(&self) -> Vec<Arc<Meter>> {
        let mut meters = Vec::new();
        let Some(open) = self.0.as_ref().map(|open| open.lock()) else { return meters };
        for meter in open.lines.iter().filter_map(|line| line.charge.rule.meter.as_ref()) {
            if !meters.contains(meter) {
                meters.push(meter.clone());
            }
        }
        meters
    }

    /// Takes out the lines that a response of `status` finishes. The others wait for its end.
    pub(super) fn answered(&self, status: StatusCode) -> Option<(Engine, Ticket)> {
        let mut open = self.0.as_ref()?.lock();
        open.amounts.status = Some(status);
        let waits = |line: &Line| line.meter.is_some() || line.is_slot();
        let is_finished = |line: &mut Line| !waits(line) || line.charge.rule.is_free(status);
        let lines: Vec<_> = open.lines.extract_if(.., is_finished).collect();
        (!lines.is_empty()).then(|| (open.engine.clone(), Ticket { id: None, lines }))
    }
}

async fn keep_renewing(ticket: Weak<Mutex<OpenTicket>>) {
    loop {
        tokio::time::sleep(RENEWAL_INTERVAL).await;
        let Some(ticket) = ticket.upgrade() else { return };
        let open = &mut *ticket.lock();
        let batches = open.engine.renew(&mut open.lines);
        open.send(Ending { batches, ..Ending::default() });
    }
}

impl OpenTicket {
    fn finish(&mut self) -> Ending {
        self.renewer.take().inspect(AbortHandle::abort);
        let ticket = Ticket { id: None, lines: std::mem::take(&mut self.lines) };
        self.engine.finish(&ticket, &self.amounts)
    }

    /// The batches are on their way when this returns, and so ahead of this node's next check.
    fn send(&self, ending: Ending) {
        let Ok(runtime) = Handle::try_current() else {
            return self.engine.store().post(ending.batches);
        };
        let engine = self.engine.clone();
        let mut sending = async move { engine.end(ending).await }.boxed();
        if (&mut sending).now_or_never().is_none() {
            runtime.spawn(sending);
        }
    }
}

impl Drop for OpenTicket {
    fn drop(&mut self) {
        if !self.lines.is_empty() {
            let ending = self.finish();
            self.send(ending);
        }
    }
}
