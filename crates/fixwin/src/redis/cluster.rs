//! A check whose counters lie in several slots of a Cluster, where no script can reach them all.

use super::job::{Entry, Failure, Job, Operation, Outcome, PerEntry, Reply, Terms};
use super::store::Shared;
use crate::charge::Role;

/// Charges the slots one after another, shared counters last, so that a user who is over their own
/// limit never spends everybody's. If a later slot refuses, the earlier ones are undone.
///
/// Run this in a task of its own: a caller that hangs up must not stop it halfway.
pub(super) async fn run_in_steps(store: &Shared, job: Job) -> Reply {
    let outcomes = PerEntry::from_elem(Outcome::default(), job.entries.len());
    let mut steps = Steps { store, outcomes, places: Vec::new(), job };
    let progress = steps.run().await;
    let to_undo = steps.to_undo(matches!(progress, Ok(true)));
    // A lost undo costs this one caller one request; the decision stands either way.
    let _ = store.give_back(Operation::Undo, to_undo).await;
    progress.map(|_| steps.outcomes)
}

struct Steps<'s> {
    store: &'s Shared,
    job: Job,
    outcomes: PerEntry<Outcome>,
    /// What was taken from allowances for newcomers, and for which entry.
    places: Vec<(usize, Entry)>,
}

impl Steps<'_> {
    /// Says whether every required entry was spent.
    async fn run(&mut self) -> Result<bool, Failure> {
        let mut order: Vec<_> =
            self.job.entries.iter().map(|entry| entry.key.tag).zip(0..).collect();
        order.sort_unstable();
        let mut operation = self.job.operation;
        for step in order.chunk_by(|a, b| a.0 == b.0) {
            let mut entries = PerEntry::new();
            for &(_, index) in step {
                entries.push(self.confined(index, operation).await?);
            }
            for (&(_, index), found) in step.iter().zip(self.submit(operation, entries).await?) {
                if self.job.entries[index].terms.role == Role::Required && !found.spent {
                    // The remaining counters are still read, for the decision's figures.
                    operation = Operation::Peek;
                }
                self.outcomes[index] = Outcome { admitted: self.outcomes[index].admitted, ..found };
            }
        }
        Ok(operation == Operation::Spend)
    }

    /// All that was spent if the request is refused, and otherwise the places that it did not need.
    fn to_undo(&self, has_required: bool) -> PerEntry<Entry> {
        let charged = || self.job.entries.iter().zip(&self.outcomes);
        let mut alternatives =
            charged().filter(|(entry, _)| entry.terms.role == Role::Alternative).peekable();
        let stands = has_required
            && (alternatives.peek().is_none() || alternatives.any(|(_, found)| found.spent));
        let spent = charged()
            .filter(|(_, found)| found.spent && !stands)
            .map(|(entry, _)| Entry::plain(entry.key, entry.terms));
        let is_used =
            |index: usize| stands && self.outcomes[index].spent && self.outcomes[index].is_new;
        spent
            .chain(
                self.places
                    .iter()
                    .filter(|(index, _)| !is_used(*index))
                    .map(|(_, place)| place.clone()),
            )
            .collect()
    }

    /// The entry at `index`, changed so that it depends on nothing outside its own slot.
    async fn confined(&mut self, index: usize, operation: Operation) -> Result<Entry, Failure> {
        let mut entry = self.job.entries[index].clone();
        if entry.terms.role == Role::Alternative {
            entry.terms.role = Role::Shadow;
        }
        let (Some(allowance), Some(limit)) = (entry.allowance.take(), entry.terms.newcomers) else {
            return Ok(entry);
        };

        // The place is taken before the key is written, or a twin request would find the key known.
        let mut admission = Outcome { count: limit, ..Outcome::default() };
        let has_place =
            self.places.iter().any(|(other, _)| self.job.entries[*other].key == entry.key);
        if !has_place && self.submit_one(Operation::Peek, &entry).await?.is_new {
            let terms =
                Terms { limit, cost: 1, ttl_secs: entry.terms.allowance_ttl_secs, ..entry.terms };
            let place = Entry::plain(allowance, terms);
            admission = self.submit_one(operation, &place).await?;
            self.places.extend(admission.spent.then_some((index, place)));
        }
        self.outcomes[index].admitted = admission.count;
        entry.terms.newcomers = Some(admission.spent.into());
        Ok(entry)
    }

    async fn submit_one(&self, operation: Operation, entry: &Entry) -> Result<Outcome, Failure> {
        Ok(self.submit(operation, [entry.clone()].into()).await?.pop().unwrap_or_default())
    }

    async fn submit(&self, operation: Operation, entries: PerEntry<Entry>) -> Reply {
        self.store.link.submit(Job { operation, entries, ..self.job }).await
    }
}
