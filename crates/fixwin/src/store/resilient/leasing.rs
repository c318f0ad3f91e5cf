//! Joins a node's leases to its store.

use std::sync::Arc;

use tokio::sync::RwLock;

use super::{IfDown, Resilient};
use crate::charge::OwnedCharge;
use crate::store::Mode;
use crate::store::change::{Batch, Op};
use crate::store::lease::{Leases, Lender, Split};
use crate::{Charge, Decision, OnStoreError, Refund, StoreError};

#[derive(Debug, Default)]
pub(super) struct Leasing {
    leases: Leases,
    /// Each refill holds this for reading, so that a reset or the end can wait for them all.
    refills: Arc<RwLock<()>>,
}

impl Lender for Resilient {
    fn ask_for(&self, block: &Charge<'_>) {
        let Some((this, runtime)) = self.this.upgrade().zip(self.runtime.as_ref()) else { return };
        let (counter, units) = (OwnedCharge::of(block), block.cost);
        let turn = self.leasing.refills.clone().try_read_owned();
        runtime.spawn(async move {
            let block = counter.charge().cost(units);
            let decision = match &turn {
                Ok(_) => this.ask_store(&[block], Mode::Spend).await.ok(),
                Err(_refills_are_paused) => None,
            };
            let answer = decision.as_ref().and_then(|decision| decision.usages().first());
            this.leasing.leases.refilled(&block, answer, this.store.now());
        });
    }

    /// The outbox delivers it once, before this node's next check of the counter.
    fn give_back(&self, refund: Refund<'_>) {
        Batch::own([Op::refund(&refund, |_, at| at)]).into_iter().for_each(|it| self.post(it));
    }
}

impl Resilient {
    /// The decision on a lone charge that its lease covers. It needs no future and no list.
    #[inline]
    pub fn check_leased(&self, charges: &[Charge<'_>]) -> Option<Decision> {
        let [charge] = charges else { return None };
        let now = charge.rule.is_leased.then(|| self.store.coarse_now())?;
        Some(Decision::of(&[self.leasing.leases.take(charge, Mode::Spend, now, self)?], now))
    }

    /// Decides by the leases as far as they go. The store decides the rest, or else `default`.
    pub async fn check(
        &self,
        charges: &[Charge<'_>],
        mode: Mode,
        default: OnStoreError,
    ) -> Decision {
        if !charges.iter().any(|charge| charge.rule.is_leased) || self.store.remote().is_none() {
            return self.decide(charges, mode, default).await;
        }
        let (leases, now) = (&self.leasing.leases, self.store.coarse_now());
        let split = leases.split(charges, mode, now, self);
        if split.rest.is_empty() {
            return leases.join(charges, &split, Decision::uncounted(true, now), now, self);
        }
        let undecided = Undecided { owner: self, charges, split: &split };
        let rest = Box::pin(self.decide(&split.rest, mode, default)).await;
        std::mem::forget(undecided);
        leases.join(charges, &split, rest, self.store.now(), self)
    }

    /// Submits the `batches` that empty `counter`, and with it what this node holds of it.
    pub async fn reset(&self, counter: &Charge<'_>, batches: Vec<Batch>) -> Result<(), StoreError> {
        // A block that arrived after the reset would come on top of the limit.
        let _no_refills = self.leasing.refills.write().await;
        self.leasing.leases.end_of(counter, self.store.now(), self);
        self.submit(batches, IfDown::Fail).await
    }

    pub(super) fn sweep_leases(&self) {
        self.leasing.leases.sweep(self.store.now(), self);
    }

    /// Waits for the blocks that are on their way, and puts all that is held in the outbox.
    pub async fn end_leases(&self) {
        let _no_refills = self.leasing.refills.write().await;
        self.leasing.leases.end_all(self.store.now(), self);
    }
}

/// A check that waits for the store. If its caller hangs up, the leases get their units back.
/// Otherwise a client that is over its own limit could use up everybody's.
struct Undecided<'a> {
    owner: &'a Resilient,
    charges: &'a [Charge<'a>],
    split: &'a Split<'a>,
}

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        let Self { owner, charges, split } = *self;
        owner.leasing.leases.abandon(charges, split, owner.store.now(), owner);
    }
}
