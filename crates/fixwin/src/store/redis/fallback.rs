//! Redis, with what a node needs to go on without it: the last counts that it saw, and a backlog of
//! what it has counted since.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::RedisStore;
use super::backlog::{Backlog, Change, Delivery};
use super::lease::Leases;
use super::script::counter_key::{Digest, RedisKey};
use super::script::job::capped;
use crate::charge::RefundTarget;
use crate::schedule::Schedule;
use crate::store::Mode;
use crate::store::outage::FallibleStore;
use crate::{Charge, Decision, MemoryStore, PerCharge, Refund, StoreError, Timestamp};

/// How often the backlog is offered to Redis.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct RedisWithFallback {
    pub store: RedisStore,
    /// It runs on Redis's clock, so that its windows are the ones that Redis has.
    pub last_seen: MemoryStore,
    #[cfg(feature = "policy")]
    pub adjustments: Arc<super::adjustments::RedisAdjustments>,
    #[cfg(feature = "policy")]
    pub lister: super::lister::Lister,
    pub(super) leases: Leases,
    /// Each refill of a lease holds this for reading, so that `flush` and `reset` can wait for them all.
    pub(super) refills: Arc<RwLock<()>>,
    /// A local decision holds this lock, so that `last_seen` and the backlog change together.
    backlog: Mutex<Backlog>,
    /// Each delivery holds this for reading, so that `flush` can wait for them all.
    in_flight: RwLock<()>,
}

impl RedisWithFallback {
    pub fn start(store: RedisStore) -> Arc<Self> {
        let this = Arc::new(Self {
            #[cfg(feature = "policy")]
            adjustments: super::adjustments::RedisAdjustments::start(store.clone()),
            #[cfg(feature = "policy")]
            lister: super::lister::Lister::new(store.clone()),
            store,
            last_seen: MemoryStore::ignoring_keep(),
            leases: Leases::default(),
            refills: Arc::default(),
            backlog: Mutex::default(),
            in_flight: RwLock::default(),
        });
        this.store.runtime().spawn(catch_up_forever(Arc::downgrade(&this)));
        this
    }

    pub async fn reset(&self, counter: &Charge<'_>) -> Result<(), StoreError> {
        // A block that arrived after the reset would come on top of the limit.
        let _no_refills = self.refills.write().await;
        self.leases.reset(counter);
        self.last_seen.refund(&[Refund::everything(counter, self.now())]);
        self.backlog.lock().forget(series_of(counter));
        self.store.reset(counter).await
    }

    /// Ends the leases, sends the whole backlog, and waits for the deliveries that are on their way.
    pub async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        self.end_leases().await;
        // A ban that cannot be saved must not keep the counts from Redis.
        #[cfg(feature = "policy")]
        let _ = self.adjustments.save_bans().await;
        loop {
            self.catch_up().await?;
            let _none_in_flight = self.in_flight.write().await;
            if self.backlog.lock().is_empty() {
                break;
            }
            self.store.outage().map_or(Ok(()), Err)?;
        }
        #[cfg(feature = "policy")]
        self.lister.catch_up().await?;
        Ok(())
    }

    /// What Redis does not take at once stays in the backlog, so a settlement is never lost.
    #[cfg(feature = "policy")]
    pub async fn settle(
        &self,
        settlement: &crate::store::settlement::Settlement<'_>,
    ) -> Result<(), StoreError> {
        let link = self.store.link();
        let (reachable, waiting): (Vec<_>, Vec<_>) = super::settle::deliveries(settlement)
            .into_iter()
            .partition(|delivery| delivery.is_reachable(link));
        let mut deliveries = {
            let mut backlog = self.backlog.lock();
            if !waiting.is_empty() && !backlog.has_room_for_settlements() {
                return Err(StoreError::Unavailable("too many settlements are waiting".into()));
            }
            // Redis has the last word, so it does not matter if memory has no room for the receipt.
            let _ = self.last_seen.settle(settlement, Some(self.now()));
            waiting.into_iter().for_each(|delivery| backlog.add_settlement(delivery));
            let changes = reachable.iter().flat_map(|delivery| &delivery.changes);
            backlog.take_for(changes.map(|change| change.key.series()), link)
        };
        deliveries.extend(reachable);
        let _ = self.deliver(deliveries).await;
        Ok(())
    }

    /// Sends the backlog, as far as Redis is up.
    async fn catch_up(&self) -> Result<(), StoreError> {
        loop {
            let deliveries = self.backlog.lock().take_any(self.store.link());
            if deliveries.is_empty() {
                return Ok(());
            }
            self.deliver(deliveries).await?;
        }
    }

    /// Redis must have what this node counted for these counters before it decides on them again.
    async fn catch_up_on<'a, 'c: 'a>(
        &self,
        charges: impl Iterator<Item = &'a Charge<'c>>,
    ) -> Result<(), StoreError> {
        let deliveries = {
            let mut backlog = self.backlog.lock();
            if backlog.is_empty() {
                return Ok(());
            }
            backlog.take_for(charges.map(series_of), self.store.link())
        };
        Box::pin(self.deliver(deliveries)).await
    }

    async fn deliver(&self, deliveries: Vec<Delivery>) -> Result<(), StoreError> {
        let unconfirmed = |delivery| Unconfirmed { delivery: Some(delivery), fallback: self };
        let unconfirmed: Vec<_> = deliveries.into_iter().map(unconfirmed).collect();
        let _in_flight = self.in_flight.read().await;
        join_all(unconfirmed.into_iter().map(Unconfirmed::send)).await.into_iter().collect()
    }
}

/// A delivery on its way. It returns to the backlog if it fails, or if its sender hangs up.
struct Unconfirmed<'a> {
    delivery: Option<Delivery>,
    fallback: &'a RedisWithFallback,
}

impl Unconfirmed<'_> {
    async fn send(mut self) -> Result<(), StoreError> {
        if let Some(delivery) = &self.delivery {
            self.fallback.store.deliver(delivery).await?;
        }
        self.delivery = None;
        Ok(())
    }
}

impl Drop for Unconfirmed<'_> {
    fn drop(&mut self) {
        if let Some(delivery) = self.delivery.take() {
            self.fallback.backlog.lock().add_failed(delivery);
        }
    }
}

impl FallibleStore for RedisWithFallback {
    fn now(&self) -> Timestamp {
        self.store.now()
    }

    fn is_down_for(&self, charge: &Charge<'_>) -> bool {
        self.store.outage().is_some() && self.store.link().is_down_at(Digest::of(charge))
    }

    async fn decide(&self, charges: &[Charge<'_>], mode: Mode) -> Result<Decision, StoreError> {
        self.catch_up_on(charges.iter()).await?;
        self.store.decide(charges, None, mode, Some(&self.last_seen)).await
    }

    async fn refund(&self, refunds: &[Refund<'_>]) -> Result<(), StoreError> {
        let charges: PerCharge<_> = refunds.iter().map(|refund| refund.charge).collect();
        self.catch_up_on(charges.iter()).await?;
        self.store.refund(refunds).await?;
        self.last_seen.refund(refunds);
        Ok(())
    }

    fn decide_locally(&self, charges: &[Charge<'_>], mode: Mode) -> Decision {
        // This node has not seen the keys that only other nodes served, so it cannot tell who is new.
        let charges: PerCharge<_> =
            charges.iter().map(|&charge| Charge { ignores_newcomers: true, ..charge }).collect();
        let mut backlog = self.backlog.lock();
        let decision = match mode {
            Mode::Spend => self.last_seen.check_at(&charges, self.now()),
            Mode::Peek => self.last_seen.peek_at(&charges, self.now()),
        };
        for (charge, usage) in charges.iter().zip(decision.usages()) {
            if usage.spent() > 0 {
                backlog.add(change(charge, usage.counted_at(), capped(usage.spent())));
            }
        }
        decision
    }

    fn refund_locally(&self, refunds: &[Refund<'_>]) {
        let mut backlog = self.backlog.lock();
        self.last_seen.refund(refunds);
        for Refund { charge, target } in refunds {
            let (RefundTarget::PeriodAt(at) | RefundTarget::CountingAt(at)) = *target;
            backlog.add(change(charge, at, -capped(charge.cost)));
        }
    }
}

fn series_of(charge: &Charge<'_>) -> (Digest, u64) {
    (Digest::of(charge), charge.rule.id())
}

/// A change of `units` to the counter that `charge` met at `at`.
pub(super) fn change(charge: &Charge<'_>, at: Timestamp, units: i64) -> Change {
    let schedule = Schedule::of(charge);
    let period = schedule.period_at(at);
    let key = RedisKey::new(Digest::of(charge), charge.rule.id(), period.start);
    Change { key, units, expires: schedule.kept_until(period) }
}

/// Runs until the last clone of the backend is dropped.
async fn catch_up_forever(fallback: Weak<RedisWithFallback>) {
    const ROUNDS_PER_SWEEP: u64 = 5;
    for round in 0_u64.. {
        tokio::time::sleep(CATCH_UP_INTERVAL).await;
        let Some(fallback) = fallback.upgrade() else { return };
        fallback.sweep_leases();
        // What Redis does not take stays in the backlog for the next round.
        let _ = fallback.catch_up().await;
        #[cfg(feature = "policy")]
        let _ = fallback.lister.catch_up().await;
        if round.is_multiple_of(ROUNDS_PER_SWEEP) {
            // Freeing a million counters takes long enough to hold up other tasks.
            let sweep = move || {
                let now = fallback.now();
                fallback.last_seen.sweep_at(now);
                fallback.backlog.lock().drop_expired(now);
            };
            let _ = tokio::task::spawn_blocking(sweep).await;
        }
    }
}
