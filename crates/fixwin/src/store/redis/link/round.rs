//! The jobs that go to one primary together. They are one call of the script, or one for each digest
//! if keys must be declared to a server with shards. A primary has one round out at a time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{ErrorKind, RedisError, ServerErrorKind};

use super::connection::{Connection, part_of_a_cluster};
use super::context::Context;
use crate::store::redis::net::address::Host;
use crate::store::redis::net::error::store_error;
use crate::store::redis::script::batch::{self, Addressing, Batch};
use crate::store::redis::script::job::{Failure, Job, JobResult, Operation, Reversal};

/// A round is full at this much [`Job::work`], which is 512 checks of one plain rule. A script holds
/// up every other client of Redis, so it stays within a few milliseconds.
pub(crate) const FULL_ROUND: usize = 2048;
/// The work of a call besides its jobs.
pub(crate) const WORK_PER_CALL: usize = 4;

/// What became of one job.
#[derive(Debug)]
pub(crate) enum Outcome {
    Done(JobResult),
    /// Nothing was done, and the job is handed back.
    Redirected(Box<Job>, Redirect),
}

#[derive(Debug)]
pub(crate) enum Redirect {
    /// The hash slot belongs to this host.
    Moved(Host),
    /// The hash slot is on its way to this host, which has the job's keys.
    Ask(Host),
    /// The job's keys are not all on this server. Either their hash slot is moving, or they were
    /// undeclared, and declaring them will show where they are.
    TryAgain,
}

pub(crate) struct Round {
    /// With shards, jobs of one digest should be next to each other.
    pub jobs: Vec<Job>,
    pub addressing: Addressing,
}

/// How long Redis may take over `work`. One job can be larger than a full round.
pub(crate) fn allowance(context: &Context, work: usize) -> Duration {
    let rounds = u32::try_from(work / FULL_ROUND).unwrap_or(u32::MAX);
    context.options.timeout.saturating_mul(rounds.max(1))
}

impl Round {
    /// Gives the jobs back, with an outcome for each.
    pub async fn run(
        self,
        connection: Connection,
        context: Arc<Context>,
    ) -> (Vec<Job>, Vec<Outcome>) {
        let Self { jobs, addressing } = self;
        let sent_at = context.clock.now();
        let call = async |jobs: &[Job]| -> Vec<Outcome> {
            let batch = Batch { jobs, sent_at, addressing };
            match batch::run(batch, connection.server.clone(), &context).await {
                Ok(outcomes) => outcomes,
                Err(error) => {
                    jobs.iter().map(|job| outcome_of(&error, job, &connection, &context)).collect()
                }
            }
        };
        let share_call = |a: &Job, b: &Job| {
            addressing == Addressing::Undeclared || context.can_share_job(a.digest(), b.digest())
        };
        let batches: Vec<_> = jobs.chunk_by(share_call).collect();
        let mut outcomes = Vec::with_capacity(jobs.len());
        if addressing == Addressing::Asking {
            for jobs in batches {
                outcomes.extend(call(jobs).await);
            }
        } else {
            let mut calls = Vec::with_capacity(batches.len());
            for jobs in batches {
                calls.push(call(jobs));
            }
            outcomes.extend(join_all(calls).await.into_iter().flatten());
        }
        (jobs, outcomes)
    }
}

/// What it means for `job` that its call ended in `error`.
fn outcome_of(
    error: &RedisError,
    job: &Job,
    connection: &Connection,
    context: &Context,
) -> Outcome {
    let redirected = |redirect| Outcome::Redirected(Box::new(job.clone()), redirect);
    let failed = |failure| Outcome::Done(Err(failure));
    let named_host = error.redirect_node().and_then(|(address, _slot)| {
        let (name, port) = address.rsplit_once(':')?;
        Some(connection.announced_host(name.trim_matches(['[', ']']), port.parse().ok()?))
    });
    match (error.kind(), named_host) {
        (_, Some(_)) if !context.is_cluster() => failed(Failure::Store(part_of_a_cluster(context))),
        (ErrorKind::Server(ServerErrorKind::Ask), Some(host)) => redirected(Redirect::Ask(host)),
        (_, Some(host)) => redirected(Redirect::Moved(host)),
        (ErrorKind::Server(ServerErrorKind::TryAgain), _) => redirected(Redirect::TryAgain),
        (ErrorKind::Server(ServerErrorKind::CrossSlot), _) => {
            context.set_sharded();
            failed(Failure::Outdated)
        }
        _ => failed(Failure::Store(store_error(error.clone()))),
    }
}

/// What takes back all that the checks among `jobs` spent.
pub(crate) fn reversal(jobs: &[Job], outcomes: &[Outcome]) -> Reversal {
    let mut reversal = Reversal::default();
    for (job, outcome) in jobs.iter().zip(outcomes) {
        if let (Operation::Spend, Outcome::Done(Ok(replies))) = (job.operation, outcome) {
            reversal.add_job(job, replies);
        }
    }
    reversal
}
