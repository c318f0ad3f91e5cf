//! A check whose counters lie in several slots of a Cluster, where no script can reach them all.

use super::counter_key::CounterKey;
use super::job::{Entry, Job, Operation, Outcome, PerEntry, Reply};
use super::store::Shared;
use crate::charge::Role;

/// Charges the slots one after another, shared counters last, so that a user who is over their own
/// limit never spends everybody's. If a later slot refuses, the earlier ones are refunded.
///
/// Run this in a task of its own: a caller that hangs up must not stop it halfway.
pub(super) async fn run_in_steps(store: &Shared, job: Job) -> Reply {
    let mut order: PerEntry<usize> = (0..job.entries.len()).collect();
    let tag = |index: &usize| job.entries[*index].key.tag;
    order.sort_by_key(tag);

    let mut outcomes = PerEntry::from_elem(Outcome::default(), job.entries.len());
    let (mut operation, mut failure) = (job.operation, None);
    for step in order.chunk_by(|a, b| tag(a) == tag(b)) {
        let mut entries: PerEntry<_> =
            step.iter().map(|&index| job.entries[index].clone()).collect();
        // Another slot may hold an alternative that fits, so they are judged below.
        entries
            .iter_mut()
            .filter(|entry| entry.terms.role == Role::Alternative)
            .for_each(|entry| entry.terms.role = Role::Shadow);
        match store.link.submit(Job { operation, entries, ..job }).await {
            Ok(found) => {
                step.iter().zip(found).for_each(|(&index, outcome)| outcomes[index] = outcome)
            }
            Err(cause) => failure = Some(cause),
        }
        if failure.is_some()
            || step.iter().any(|&index| {
                job.entries[index].terms.role == Role::Required && !outcomes[index].spent
            })
        {
            // The remaining counters are still read, for the decision's figures.
            operation = Operation::Peek;
        }
        if failure.is_some() {
            break;
        }
    }

    let alternatives = || {
        job.entries.iter().zip(&outcomes).filter(|(entry, _)| entry.terms.role == Role::Alternative)
    };
    let lacks_alternative =
        alternatives().next().is_some() && !alternatives().any(|(_, outcome)| outcome.spent);
    if operation != job.operation || lacks_alternative {
        let spent = job.entries.iter().zip(&outcomes).filter(|(_, outcome)| outcome.spent);
        // A lost refund costs this one caller one request; the refusal stands either way.
        let _ = store.give_back(spent.map(|(entry, _)| entry.clone()).collect()).await;
    }
    failure.map_or(Ok(outcomes), Err)
}

/// One refund for each slot, marked so that it applies once however often the client sends it.
pub(super) fn refund_steps(mut entries: PerEntry<Entry>) -> Vec<(Operation, PerEntry<Entry>)> {
    entries.sort_by_key(|entry| entry.key.tag);
    let marked = |step: &[Entry]| {
        (Operation::Refund { marker: Some(CounterKey::unique(step[0].key.tag)) }, step.into())
    };
    entries.chunk_by(|a, b| a.key.tag == b.key.tag).map(marked).collect()
}
