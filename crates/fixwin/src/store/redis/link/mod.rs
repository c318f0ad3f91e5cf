//! The way to Redis: it sends each job to the primary that holds its counters.

pub(super) mod cluster;
pub(super) mod connection;
pub(super) mod context;
pub(super) mod primary;
pub(super) mod probe;
pub(super) mod round;
pub(super) mod slot_map;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::RwLock;
use tokio::task::JoinSet;

use self::cluster::Cluster;
use self::context::Context;
use self::primary::Primary;
use self::round::{Outcome, Redirect};
use self::slot_map::SlotMap;
use crate::StoreError;
use crate::store::redis::script::batch::Addressing;
use crate::store::redis::script::counter_key::Digest;
use crate::store::redis::script::job::{Failure, Job, JobResult};

/// A job whose hash slot is moving waits this long between tries.
const REDIRECT_PAUSE: Duration = Duration::from_millis(2);

/// Its tasks end when it is dropped.
#[derive(Debug)]
pub(crate) struct Link {
    pub context: Arc<Context>,
    map: Arc<RwLock<SlotMap>>,
    cluster: Arc<Cluster>,
    _map_updater: JoinSet<()>,
}

impl Link {
    /// Fails only if waiting would not help. While Redis is down, the tasks keep trying.
    pub async fn open(context: Context) -> Result<Self, StoreError> {
        let context = Arc::new(context);
        let address = &context.options.address;
        let cluster = Arc::new(Cluster::new(context.clone()));
        let map = if context.is_cluster() {
            cluster.read_map().await.unwrap_or_else(SlotMap::unknown)
        } else {
            SlotMap::single(Primary::connect(context.clone(), None, Digest::SHARED).await)
        };
        if let Some(error) = map.outages().find(|error| matches!(error, StoreError::Setup(_))) {
            return Err(error);
        }
        context.has_started.store(true, Relaxed);
        match map.outages().next() {
            Some(error) if map.is_empty() => tracing::warn!("the store {address} is down: {error}"),
            _ if map.is_partly_up() => tracing::info!("counting in the store {address}"),
            // Each primary has logged its own outage.
            _ => {}
        }

        let map = Arc::new(RwLock::new(map));
        let mut map_updater = JoinSet::new();
        if context.is_cluster() {
            map_updater.spawn(cluster.clone().keep_up_to_date(map.clone()));
        }
        Ok(Self { context, map, cluster, _map_updater: map_updater })
    }

    /// Why some jobs cannot run now, or `None` while all of Redis is up.
    pub fn outage(&self) -> Option<StoreError> {
        self.map.read().outages().next()
    }

    /// Whether the server that holds the counters of `digest` is known to be down.
    pub fn is_down_at(&self, digest: Digest) -> bool {
        !self.map.read().primary_of(digest).is_ok_and(|primary| primary.outage().is_none())
    }

    /// Whether any server is up.
    pub fn is_partly_up(&self) -> bool {
        self.map.read().is_partly_up()
    }

    /// Whether one job may touch the counters of both digests.
    pub fn can_share_job(&self, a: Digest, b: Digest) -> bool {
        self.context.can_share_job(a, b)
    }

    pub async fn submit(&self, job: Job) -> JobResult {
        match self.primary_of(job.digest())?.submit(job, Addressing::Undeclared).await? {
            Outcome::Done(result) => result,
            // Boxed, to keep all of connecting out of the type of a check's future.
            Outcome::Redirected(job, redirect) => self.follow(*job, redirect).boxed().await,
        }
    }

    /// Sends one command to the primary that holds the keys of `digest`.
    #[cfg(feature = "policy")]
    pub async fn query<T: redis::FromRedisValue>(
        &self,
        digest: Digest,
        command: &redis::Cmd,
    ) -> Result<T, StoreError> {
        let primary = self.map.read().primary_of(digest)?.clone();
        primary.query(command, &self.context).await
    }

    /// Follows redirections until the job has run, or its pauses add up to the timeout.
    async fn follow(&self, mut job: Job, mut redirect: Redirect) -> JobResult {
        let digest = job.digest();
        let mut paused = Duration::ZERO;
        let mut is_first_try = true;
        while paused <= self.context.options.timeout {
            let (primary, addressing) = match &redirect {
                Redirect::Moved(host) => {
                    self.context.slots_in_doubt.notify_one();
                    (self.cluster.primary_at(host, digest).await, Addressing::Declared)
                }
                Redirect::Ask(host) => {
                    (self.cluster.primary_at(host, digest).await, Addressing::Asking)
                }
                Redirect::TryAgain => (self.primary_of(digest)?, Addressing::Declared),
            };
            match primary.submit(job, addressing).await? {
                Outcome::Done(result) => return result,
                Outcome::Redirected(returned, next) => {
                    job = *returned;
                    redirect = next;
                }
            }
            if !std::mem::take(&mut is_first_try) {
                tokio::time::sleep(REDIRECT_PAUSE).await;
                paused += REDIRECT_PAUSE;
            }
        }
        Err(Failure::unavailable("the counters' hash slot is being moved"))
    }

    fn primary_of(&self, digest: Digest) -> Result<Arc<Primary>, Failure> {
        self.map.read().primary_of(digest).cloned().map_err(Failure::Store)
    }
}
