//! From charges to a job, and from the script's reply to a decision.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Counts;
use super::steps;
use crate::judge;
use crate::rule::{Shape, Unit};
use crate::store::Mode;
use crate::store::change::{Count, CountId};
use crate::store::last_seen::LastSeen;
use crate::store::redis::script::counter_key::RedisKey;
use crate::store::redis::script::job::{
    Attempts, EntryReply, Failure, Job, JobResult, Operation, PerEntry,
};
use crate::store::redis::script::periods::Periods;
use crate::{Charge, Decision, StoreError, Timestamp, Usage};

impl Counts {
    /// Decides at `time`, or else now. The counts that Redis reports are copied to `last_seen`.
    pub async fn decide(
        self: &Arc<Self>,
        charges: &[Charge<'_>],
        time: Option<Timestamp>,
        mode: Mode,
        last_seen: Option<&LastSeen>,
    ) -> Result<Decision, StoreError> {
        let operation = if mode == Mode::Spend { Operation::Spend } else { Operation::Peek };
        let mut attempts = Attempts::default();
        loop {
            match self.attempt(charges, time, operation, last_seen).await {
                Ok(decision) => return Ok(decision),
                Err(failure) => attempts.allow_another(failure)?,
            }
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        charges: &[Charge<'_>],
        time: Option<Timestamp>,
        operation: Operation,
        last_seen: Option<&LastSeen>,
    ) -> Result<Decision, Failure> {
        let Counts { link, refusals, .. } = &**self;
        let made_at = link.context.clock.now();
        let now = time.unwrap_or(made_at);
        if charges.is_empty() {
            return Ok(Decision::uncounted(true, now));
        }
        let steady_times = link.context.clock.steady_times(charges, now, operation);
        let periods: PerEntry<_> =
            charges.iter().zip(steady_times).map(|(charge, at)| Periods::new(charge, at)).collect();
        let entries: PerEntry<_> = periods
            .iter()
            .zip(charges)
            .map(|(periods, charge)| periods.entry(charge, now))
            .collect();
        let keys: PerEntry<_> = entries.iter().map(|entry| entry.key).collect();
        let judge = |replies: &[EntryReply]| {
            let reading = |index: usize| periods[index].reading(&charges[index], &replies[index]);
            Decision::of(&judge::judge(charges, reading), now)
        };

        let recalled = refusals.recall(&keys, now).filter(|_| operation == Operation::Spend);
        let mut expects_refusal = false;
        if let Some(recalled) = &recalled {
            let decision = judge(&recalled.replies);
            if recalled.is_reliable && is_reusable_refusal(charges, &keys, &decision) {
                return Ok(decision);
            }
            expects_refusal = !decision.is_allowed();
        }
        // A check that will probably be refused only reads, which leaves nothing to take back.
        let operation = if expects_refusal { Operation::Peek } else { operation };

        // The script spends what fits, and replies with the counts from before it did.
        let generation = refusals.generation();
        let good_for = periods.iter().map(Periods::time_left).min().unwrap_or_default();
        let job = Job { operation, marker: None, entries, made_at, good_for };
        let mut replies = self.run(job).await?;
        rewind_counts(&keys, &mut replies);
        let mut decision = judge(&replies);
        if expects_refusal && decision.is_allowed() {
            refusals.invalidate(keys.into_iter());
            return Err(Failure::Outdated);
        }
        let used_before: PerEntry<_> = decision.usages().iter().map(Usage::used).collect();
        if operation == Operation::Spend {
            self.require_agreement(&decision, &replies)?;
            if decision.is_allowed() {
                judge::record_spent(charges, decision.usages_mut());
            }
        }
        if let Some(last_seen) = last_seen {
            let times = (made_at, link.context.clock.now());
            for (index, usage) in decision.usages().iter().enumerate() {
                let spent = usage.used() - used_before[index];
                let (charge, periods, found) = (&charges[index], &periods[index], &replies[index]);
                for ((period, before), (_, after)) in
                    periods.counts(found, 0).zip(periods.counts(found, spent))
                {
                    let id = CountId {
                        key: keys[index].digest,
                        rule: charge.rule.id,
                        start: period.start,
                    };
                    last_seen.record(id, (before, after), times, || Count::of(charge, period));
                }
            }
        }
        if !decision.is_allowed() {
            refusals.insert(generation, now, keys.into_iter().zip(replies));
        } else if recalled.is_some_and(|it| it.is_reliable) {
            // The cached counts are now too low.
            refusals.invalidate(keys.into_iter());
        }
        Ok(decision)
    }

    /// Runs a check as one script call, or in steps if its keys lie in several hash slots.
    async fn run(self: &Arc<Self>, job: Job) -> JobResult {
        if !self.link.context.is_sharded() || job.keys().all(|key| key.digest == job.digest()) {
            let allowances: PerEntry<_> = job.entries.iter().map(|entry| entry.allowance).collect();
            let mut replies = self.link.submit(job).await?;
            rewind_admitted(&allowances, &mut replies);
            return Ok(replies);
        }
        let store = self.clone();
        let steps = tokio::spawn(async move { steps::run_in_steps(&store, job).await });
        steps.await.map_err(Failure::unavailable)?
    }

    /// The script decides what to spend, and Rust works out the decision from the counts that the
    /// script found. If they differ, the decision would be a pass that was not counted, or a
    /// refusal that was.
    fn require_agreement(
        &self,
        decision: &Decision,
        replies: &[EntryReply],
    ) -> Result<(), Failure> {
        const DISAGREEMENT: &str =
            "the script in Redis and this node disagree on whether a request fits its limits";
        let expected =
            decision.usages().iter().map(|usage| decision.is_allowed() && !usage.is_exceeded());
        if expected.eq(replies.iter().map(|reply| reply.accepted)) {
            return Ok(());
        }
        // A `Backend` turns the error into a degraded decision, so only the log shows the cause.
        self.disagreement_logged.call_once(|| tracing::error!("{DISAGREEMENT}"));
        Err(Failure::unavailable(DISAGREEMENT))
    }
}

/// Whether a decision made from cached counts is a refusal that Redis would repeat. The true counts
/// may be higher by now, because smaller requests have passed.
fn is_reusable_refusal(charges: &[Charge<'_>], keys: &[RedisKey], decision: &Decision) -> bool {
    let Some(index) = decision.refusing_charge() else { return false };
    // A sliding rule's retry time moves when smaller requests pass, unless there is no room for any.
    let may_wait_longer =
        charges[index].rule.shape == Shape::Sliding && decision.usages()[index].remaining() > 0;
    // If a counter is named twice, a higher count can stop the first charge from fitting, and so
    // leave room for the second.
    let has_repeat = keys.len() > 1 && HashSet::from_iter(keys).len() < keys.len();
    // Any node may give a slot back at any moment.
    !may_wait_longer && !has_repeat && charges[index].rule.unit != Unit::Slots
}

/// When a job names a counter twice, the script's second reading includes what the first entry
/// spent. [`judge::judge`] wants the counts from before the job, so both get the first reading.
fn rewind_counts(keys: &[RedisKey], replies: &mut [EntryReply]) {
    if keys.len() < 2 {
        return;
    }
    let mut first_readings = HashMap::default();
    for (key, found) in keys.iter().zip(replies) {
        (found.count, found.is_new) =
            *first_readings.entry(key).or_insert((found.count, found.is_new));
    }
}

/// The same for a count of newcomers. It only rises during a job, so the lowest reading is the first.
fn rewind_admitted(allowances: &[Option<RedisKey>], replies: &mut [EntryReply]) {
    let mut lowest = HashMap::default();
    for (allowance, found) in allowances.iter().zip(&*replies).filter(|(key, _)| key.is_some()) {
        let least = lowest.entry(allowance).or_insert(u64::MAX);
        *least = found.admitted.min(*least);
    }
    for (allowance, found) in allowances.iter().zip(replies) {
        found.admitted = lowest.get(allowance).copied().unwrap_or(0);
    }
}
