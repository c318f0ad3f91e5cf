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
use redis::{Cmd, FromRedisValue};
use tokio::task::JoinSet;

use self::cluster::Cluster;

use self::context::Context;
use self::primary::Primary;
use self::slot_map::SlotMap;
use super::net::address::Host;
use super::net::error::store_error;
use crate::StoreError;
use crate::store::change::Digest;
use crate::store::redis::script::call::Addressing;
use crate::store::redis::script::job::{Failure, Job, JobResult, Outcome, Redirect};

/// A job whose hash slot is moving waits this long between tries.
const REDIRECT_PAUSE: Duration = Duration::from_millis(2);
/// With that pause, a command follows a moving slot for about a second.
const MAX_QUERY_REDIRECTS: usize = 300;
const SLOT_IS_MOVING: &str = "the counters' hash slot is being moved";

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

    /// One digest for each primary.
    pub fn parts(&self) -> Vec<Digest> {
        self.map.read().primaries().iter().map(|primary| primary.digest()).collect()
    }

    pub fn is_same_part(&self, a: Digest, b: Digest) -> bool {
        let map = self.map.read();
        matches!((map.primary_of(a), map.primary_of(b)), (Ok(a), Ok(b)) if Arc::ptr_eq(a, b))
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

    /// Sends one command to the primary that has the keys of `digest`, and says which that was.
    pub async fn query<T: FromRedisValue>(
        &self,
        digest: Digest,
        command: &Cmd,
    ) -> Result<(Host, T), StoreError> {
        let mut redirect = Redirect::TryAgain;
        for tries in 0..=MAX_QUERY_REDIRECTS {
            let (primary, addressing) = Box::pin(self.target(&redirect, digest)).await?;
            let mut connection = primary.connection()?;
            let reply = connection.server.query_asking(command, addressing == Addressing::Asking);
            let error = match self.context.while_connecting(reply).await? {
                Ok(reply) => return Ok((connection.host, reply)),
                Err(error) => error,
            };
            let next =
                round::redirect_in(&error, &connection).filter(|_| self.context.is_cluster());
            redirect = next.ok_or_else(|| store_error(error))?;
            if tries > 0 {
                tokio::time::sleep(REDIRECT_PAUSE).await;
            }
        }
        Err(StoreError::Unavailable(SLOT_IS_MOVING.to_owned()))
    }

    /// Where `redirect` sends the keys of `digest`, and how to name them there.
    async fn target(
        &self,
        redirect: &Redirect,
        digest: Digest,
    ) -> Result<(Arc<Primary>, Addressing), StoreError> {
        Ok(match redirect {
            Redirect::Moved(host) => {
                self.context.slots_in_doubt.notify_one();
                (self.cluster.primary_at(host, digest).await, Addressing::Declared)
            }
            Redirect::Ask(host) => {
                (self.cluster.primary_at(host, digest).await, Addressing::Asking)
            }
            Redirect::TryAgain => {
                (self.map.read().primary_of(digest)?.clone(), Addressing::Declared)
            }
        })
    }

    /// Follows redirections until the job has run, or its pauses add up to the timeout.
    async fn follow(&self, mut job: Job, mut redirect: Redirect) -> JobResult {
        let digest = job.digest();
        let mut paused = Duration::ZERO;
        let mut is_first_try = true;
        while paused <= self.context.options.timeout {
            let (primary, addressing) =
                self.target(&redirect, digest).await.map_err(Failure::Store)?;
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
        Err(Failure::unavailable(SLOT_IS_MOVING))
    }

    fn primary_of(&self, digest: Digest) -> Result<Arc<Primary>, Failure> {
        self.map.read().primary_of(digest).cloned().map_err(Failure::Store)
    }
}
