use std::sync::Arc;

use super::batch::TOLERANCE_SECS;
use super::counter_key::{CounterKey, Tag};
use super::job::{Entry, Failure, Job, Operation, PerEntry, Reply, Terms};
use super::link::Link;
use super::refusals::Refusals;
use super::{RedisOptions, cluster};
use crate::steady_clock::Moment;
use crate::usage::Reading;
use crate::{Charge, Decision, Limit, Refund, StoreError, Timestamp};

/// The counts of any number of rules, shared between nodes through Redis or Valkey. Clones share
/// one connection. It needs a Tokio runtime.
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
/// reply was lost may have been spent.
#[derive(Debug, Clone)]
pub struct RedisStore(Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub link: Link,
    refusals: Refusals,
}

impl RedisStore {
    /// Connects. If Redis cannot be reached, the store starts out down and keeps trying.
    ///
    /// # Errors
    /// [`StoreError::Setup`] for what waiting cannot mend, such as a wrong password.
    pub async fn connect(options: RedisOptions) -> Result<Self, StoreError> {
        if options.prefix.contains(['{', '}']) {
            return Err(StoreError::Setup(
                "a brace in the prefix would put every key in one slot".to_owned(),
            ));
        }
        if options.address.is_tls() {
            // This fails only if the program has chosen a provider, which then stands.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        } else if options.ca_certificates.is_some() {
            return Err(StoreError::Setup("a CA certificate needs a rediss URL".to_owned()));
        }
        Ok(Self(Arc::new(Shared {
            link: Link::open(options).await?,
            refusals: Refusals::default(),
        })))
    }

    /// Spends every charge or none.
    pub async fn check(&self, charges: &[Charge<'_>]) -> Result<Decision, StoreError> {
        self.decide(charges, None, Operation::Spend).await
    }

    /// [`check`](Self::check) at a time of your choosing. Counters still expire by Redis's clock.
    pub async fn check_at(
        &self,
        charges: &[Charge<'_>],
        now: Timestamp,
    ) -> Result<Decision, StoreError> {
        self.decide(charges, Some(now), Operation::Spend).await
    }

    /// The decision that a check would get, with the counts as they stand. Spends nothing.
    pub async fn peek(&self, charges: &[Charge<'_>]) -> Result<Decision, StoreError> {
        self.decide(charges, None, Operation::Peek).await
    }

    /// [`peek`](Self::peek) at a time of your choosing.
    pub async fn peek_at(
        &self,
        charges: &[Charge<'_>],
        now: Timestamp,
    ) -> Result<Decision, StoreError> {
        self.decide(charges, Some(now), Operation::Peek).await
    }

    /// Gives units back. A repeat refunds again.
    pub async fn refund(&self, refunds: &[Refund<'_>]) -> Result<(), StoreError> {
        let entry =
            |refund: &Refund<'_>| place(&refund.charge, refund.counted_at, refund.counted_at).0;
        self.0.give_back(refunds.iter().map(entry).collect()).await
    }

    /// Empties the counter that `counter` would be charged to.
    pub async fn reset(&self, counter: &Charge<'_>) -> Result<(), StoreError> {
        self.reset_at(counter, self.now()).await
    }

    /// [`reset`](Self::reset) at a time of your choosing.
    pub async fn reset_at(&self, counter: &Charge<'_>, now: Timestamp) -> Result<(), StoreError> {
        let moment = self.0.link.state.clock.moment(counter.rule, now);
        self.refund(&[Refund::new(counter.cost(u64::MAX), moment.at)]).await
    }

    /// The time by Redis's clock.
    pub fn now(&self) -> Timestamp {
        self.0.link.state.clock.now()
    }

    /// Why Redis is down, or `None` while it is up.
    pub fn outage(&self) -> Option<StoreError> {
        self.0.link.state.outage.read().clone()
    }

    async fn decide(
        &self,
        charges: &[Charge<'_>],
        time: Option<Timestamp>,
        operation: Operation,
    ) -> Result<Decision, StoreError> {
        let mut attempts = Attempts::default();
        loop {
            match self.attempt(charges, time, operation).await {
                Ok(decision) => return Ok(decision),
                Err(failure) => attempts.allow_another(failure)?,
            }
        }
    }

    async fn attempt(
        &self,
        charges: &[Charge<'_>],
        time: Option<Timestamp>,
        operation: Operation,
    ) -> Result<Decision, Failure> {
        let Shared { link, refusals } = &*self.0;
        let sent_at = self.now();
        let now = time.unwrap_or(sent_at);
        let locate = |charge: &Charge<'_>| {
            let moment = link.state.clock.moment(charge.rule, now);
            let (entry, end) = place(charge, moment.at, now);
            (entry.clone(), (entry.key, moment, end))
        };
        let (entries, places): (PerEntry<_>, PerEntry<_>) = charges.iter().map(locate).unzip();
        let judge = |counts: &[u64]| {
            let readings = places
                .iter()
                .zip(counts)
                .map(|(&(_, moment, end), &used)| reading(used, moment, end));
            Decision::judge(charges, readings, now)
        };

        let recalled: Option<PerEntry<_>> =
            places.iter().map(|(key, ..)| refusals.recall(key, now)).collect();
        if let Some(decision) = recalled.map(|counts| judge(&counts))
            && (charges.is_empty() || (operation == Operation::Spend && !decision.is_allowed()))
        {
            return Ok(decision);
        }

        let ticket = refusals.ticket();
        let outcomes = self.run(Job { operation, entries, sent_at }).await?;
        // If a counter is named twice, only the first entry found it untouched.
        let first_count = |key| {
            places
                .iter()
                .zip(&outcomes)
                .find(|((other, ..), _)| other == key)
                .map_or(0, |(_, found)| found.count)
        };
        let counts: PerEntry<_> = places.iter().map(|(key, ..)| first_count(key)).collect();
        let mut decision = judge(&counts);
        if !decision.is_allowed() {
            refusals.remember(ticket, now, places.iter().map(|(key, ..)| *key).zip(counts));
        } else if operation == Operation::Spend {
            decision.spend(charges);
        }
        Ok(decision)
    }

    async fn run(&self, job: Job) -> Reply {
        if !self.0.link.is_cluster() || job.entries.iter().all(|entry| entry.key.tag == job.tag()) {
            return self.0.link.submit(job).await;
        }
        let store = self.0.clone();
        let steps = tokio::spawn(async move { cluster::run_in_steps(&store, job).await });
        steps.await.map_err(|error| Failure::Store(StoreError::Unavailable(error.to_string())))?
    }
}

impl Shared {
    pub async fn give_back(&self, entries: PerEntry<Entry>) -> Result<(), StoreError> {
        let steps = match entries.is_empty() || self.link.is_cluster() {
            true => cluster::refund_steps(entries),
            false => vec![(Operation::Refund { marker: None }, entries)],
        };
        for (operation, entries) in steps {
            let mut attempts = Attempts::default();
            let job = || Job {
                operation,
                entries: entries.clone(),
                sent_at: self.link.state.clock.now(),
            };
            while let Err(failure) = self.link.submit(job()).await {
                attempts.allow_another(failure)?;
            }
            self.refusals.forget(entries.iter().map(|entry| entry.key));
        }
        Ok(())
    }
}

/// The entry for `charge` in the window that holds `at`, and when that window ends.
fn place(charge: &Charge<'_>, at: Timestamp, now: Timestamp) -> (Entry, Timestamp) {
    let window = charge.rule.limit().window();
    let period = window.period_at(at);
    // After a step back the window lasts longer by Redis's clock, but by no more than its length.
    let lifetime = period.end.since(at) + at.since(now).min(window.length());
    let terms = Terms {
        limit: charge.limit,
        // Any more would be refused alike, and could overflow in Redis.
        cost: charge.cost.min(Limit::MAX + 1),
        ttl_secs: lifetime.as_secs() + 1 + 2 * TOLERANCE_SECS,
        role: charge.role,
    };
    (
        Entry { key: CounterKey::new(Tag::of(charge), charge.rule.id(), period.start), terms },
        period.end,
    )
}

fn reading(used: u64, moment: Moment, end: Timestamp) -> Reading {
    Reading { used, counted_at: moment.at, reset: moment.reset(end), overflow: false }
}

/// A job that was turned back did nothing, so it is safe to send again. No other failure is.
#[derive(Default)]
struct Attempts(u8);

impl Attempts {
    fn allow_another(&mut self, failure: Failure) -> Result<(), StoreError> {
        self.0 += 1;
        match failure {
            Failure::TurnedBack if self.0 < 3 => Ok(()),
            Failure::TurnedBack => Err(StoreError::Unavailable(
                "Redis's clocks are more than a second apart".to_owned(),
            )),
            Failure::Store(error) => Err(error),
        }
    }
}
