use std::sync::{Arc, Once};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::RedisOptions;
use super::backlog::Delivery;
use super::counts::correction::take_back_late_spends;
use super::counts::refusal_cache::RefusalCache;
use super::link::Link;
use super::link::context::Context;
use super::script::periods::Periods;
use crate::charge::RefundTarget;
use crate::steady_clock::SteadyTime;
use crate::store::Mode;
use crate::{Charge, Decision, MemoryStore, Refund, StoreError, Timestamp};

/// The counts of any number of rules, shared between nodes through Redis or Valkey. Clones share
/// their connections. It needs a Tokio runtime.
///
/// It counts as [`MemoryStore`](crate::MemoryStore) does, by Redis's clock. Checks that wait at the
/// same moment share one script call, and a counter that was just found full is refused without
/// one. While Redis is down every method fails at once, and the store reconnects by itself; wrap it
/// in a [`Backend`](crate::Backend) to get decisions then too.
///
/// ```no_run
/// use fixwin::{Limit, RedisOptions, RedisStore, Rule};
///
/// # async fn example() -> Result<(), fixwin::StoreError> {
/// let redis = RedisStore::connect(RedisOptions::new("redis://127.0.0.1")?).await?;
/// let per_user = Rule::new("user", Limit::per_minute(100));
/// let decision = redis.check(&[per_user.key("ann")]).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Methods fail with [`StoreError::Unavailable`] when Redis is down, slow or full. A check whose
/// connection was lost may have been spent. One that only timed out is taken back if Redis runs it.
#[derive(Debug, Clone)]
pub struct RedisStore(Arc<Shared>);

/// What the clones of a store have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub link: Link,
    pub refusals: RefusalCache,
    pub disagreement_logged: Once,
}

impl RedisStore {
    /// Connects. If Redis cannot be reached, the store starts out down and keeps trying.
    ///
    /// TLS uses the process's rustls provider if the program has installed one, and otherwise
    /// aws-lc-rs. It never installs one.
    ///
    /// # Errors
    /// [`StoreError::Setup`] for what waiting cannot mend, such as a wrong password.
    pub async fn connect(options: RedisOptions) -> Result<Self, StoreError> {
        if options.prefix.contains(['{', '}']) {
            return Err(StoreError::Setup(
                "a brace in the prefix would put every key in one slot".to_owned(),
            ));
        }
        let (late_sender, late_spends) = mpsc::channel(1);
        let shared = Arc::new(Shared {
            link: Link::open(Context::new(options, late_sender)?).boxed().await?,
            refusals: RefusalCache::default(),
            disagreement_logged: Once::new(),
        });
        tokio::spawn(take_back_late_spends(Arc::downgrade(&shared), late_spends));
        Ok(Self(shared))
    }

    /// Spends every charge or none.
    pub async fn check(&self, charges: &[Charge<'_>]) -> Result<Decision, StoreError> {
        self.decide(charges, None, Mode::Spend, None).await
    }

    /// [`check`](Self::check) at a time of your choosing. Counters still expire by Redis's clock.
    pub async fn check_at(
        &self,
        charges: &[Charge<'_>],
        now: Timestamp,
    ) -> Result<Decision, StoreError> {
        self.decide(charges, Some(now), Mode::Spend, None).await
    }

    /// The decision that a check would get, with the counts as they stand. Spends nothing.
    pub async fn peek(&self, charges: &[Charge<'_>]) -> Result<Decision, StoreError> {
        self.decide(charges, None, Mode::Peek, None).await
    }

    /// [`peek`](Self::peek) at a time of your choosing.
    pub async fn peek_at(
        &self,
        charges: &[Charge<'_>],
        now: Timestamp,
    ) -> Result<Decision, StoreError> {
        self.decide(charges, Some(now), Mode::Peek, None).await
    }

    /// Gives units back. A repeat refunds again.
    pub async fn refund(&self, refunds: &[Refund<'_>]) -> Result<(), StoreError> {
        let entry = |Refund { charge, target }: &Refund<'_>| match *target {
            RefundTarget::PeriodAt(at) => {
                Periods::new(charge, SteadyTime::new(at)).refund_current(charge)
            }
            RefundTarget::CountingAt(now) => {
                let at = self.0.link.context.clock.refund_time(charge.rule, now);
                Periods::new(charge, SteadyTime::new(at)).refund_counting(charge)
            }
        };
        self.0.correct(refunds.iter().map(entry).collect(), None).await
    }

    /// Empties the counter that `counter` would be charged to.
    pub async fn reset(&self, counter: &Charge<'_>) -> Result<(), StoreError> {
        self.reset_at(counter, self.now()).await
    }

    /// [`reset`](Self::reset) at a time of your choosing.
    pub async fn reset_at(&self, counter: &Charge<'_>, now: Timestamp) -> Result<(), StoreError> {
        self.refund(&[Refund::everything(counter, now)]).await
    }

    /// The time by Redis's clock.
    pub fn now(&self) -> Timestamp {
        self.0.link.context.clock.now()
    }

    /// Why Redis or a primary of its Cluster is down, or `None` while it is up.
    pub fn outage(&self) -> Option<StoreError> {
        self.0.link.outage()
    }

    pub(super) fn link(&self) -> &Link {
        &self.0.link
    }

    /// The runtime that the store was connected on.
    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.link.context.runtime
    }

    /// Applies the changes of `delivery`, unless an earlier attempt did.
    pub(super) async fn deliver(&self, delivery: &Delivery) -> Result<(), StoreError> {
        self.0.deliver(delivery).await
    }

    /// Decides at `time`, or else now. The counts that Redis reports are copied to `last_seen`.
    pub(super) async fn decide(
        &self,
        charges: &[Charge<'_>],
        time: Option<Timestamp>,
        mode: Mode,
        last_seen: Option<&MemoryStore>,
    ) -> Result<Decision, StoreError> {
        self.0.decide(charges, time, mode, last_seen).await
    }
}
