//! A check whose counters lie in several hash slots. With shards, a job can reach only one hash
//! slot, so such a check is made in steps, and undone if a later step refuses it.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;

use super::Counts;
use crate::charge::Role;
use crate::store::redis::script::counter_key::RedisKey;
use crate::store::redis::script::job::{
    Entry, EntryReply, Failure, Job, JobResult, Operation, PerEntry, Reversal,
};

/// Gives the reply that one script would have given for the whole job.
///
/// Run this in a task of its own: a caller that hangs up must not stop it halfway.
pub(crate) async fn run_in_steps(store: &Arc<Counts>, job: Job) -> JobResult {
    let replies = PerEntry::from_elem(EntryReply::default(), job.entries.len());
    let mut steps = Steps { store, replies, newcomer_slots: HashMap::default(), job };
    let result = steps.run().await;
    let is_allowed = result.is_ok() && steps.is_allowed();
    steps.undo_unused(is_allowed).await;
    for reply in &mut steps.replies {
        reply.accepted &= is_allowed;
    }
    result.map(|()| steps.replies)
}

struct Steps<'s> {
    store: &'s Arc<Counts>,
    job: Job,
    replies: PerEntry<EntryReply>,
    /// For the counter of each new key, the charge of 1 that this check made to its rule's allowance.
    newcomer_slots: HashMap<RedisKey, Entry>,
}

impl Steps<'_> {
    async fn run(&mut self) -> Result<(), Failure> {
        self.settle_newcomers().await?;
        self.charge_counters().await
    }

    /// Finds out, for each entry under a rule with `newcomers`, whether there is room for its key.
    /// A slot is taken before the key's counter is written. Otherwise a parallel request with the
    /// same key would find it known, and pass without a slot.
    async fn settle_newcomers(&mut self) -> Result<(), Failure> {
        let mut order: Vec<_> = (0..self.job.entries.len()).collect();
        // Gates go first, so that they see the allowance as it was before the check.
        order.sort_by_key(|&index| !self.job.entries[index].is_gate());
        for index in order {
            let entry = &self.job.entries[index];
            let Some(charge) = entry.allowance_charge() else { continue };
            self.replies[index].admitted =
                if entry.is_gate() || self.job.operation == Operation::Peek {
                    self.submit_one(Operation::Peek, charge).await?.count
                } else {
                    // Other checks move the true count meanwhile, so say only "empty" or "full".
                    let full = charge.params.limit;
                    if self.take_newcomer_slot(index, charge).await? { 0 } else { full }
                };
        }
        Ok(())
    }

    /// Takes a slot if the entry's key needs one and one is left. Says whether the key has a slot.
    async fn take_newcomer_slot(&mut self, index: usize, charge: Entry) -> Result<bool, Failure> {
        let entry = Entry { allowance: None, ..self.job.entries[index].clone() };
        let owner = entry.key;
        if self.newcomer_slots.contains_key(&owner) {
            return Ok(true);
        }
        let can_fit =
            entry.params.is_soft || entry.params.cost.unsigned_abs() <= entry.params.limit;
        let is_taken = can_fit
            && self.submit_one(Operation::Peek, entry).await?.is_new
            && self.submit_one(Operation::Spend, charge.clone()).await?.accepted;
        if is_taken {
            self.newcomer_slots.insert(owner, charge);
        }
        Ok(is_taken)
    }

    /// Charges the hash slots one after another. Shared counters come last, so that a user who is
    /// over their own limit never spends everybody's.
    async fn charge_counters(&mut self) -> Result<(), Failure> {
        let digest_of = |index: usize| self.job.entries[index].key.digest;
        let mut order: Vec<_> = (0..self.job.entries.len()).collect();
        order.sort_by_key(|&index| digest_of(index));
        let steps: Vec<_> = order.chunk_by(|&a, &b| digest_of(a) == digest_of(b)).collect();
        let mut left = &steps[..];
        let mut may_pass = self.job.operation == Operation::Spend;
        while may_pass && let Some(step) = left.split_off_first() {
            let replies = self.submit_step(Operation::Spend, step).await?;
            self.record(step, replies);
            may_pass = step.iter().all(|&index| {
                self.replies[index].accepted
                    || self.job.entries[index].params.role != Role::Required
            });
        }
        // The remaining counters are only read, for the decision's figures, so their order is free.
        let reads: Vec<_> =
            left.iter().map(|step| self.submit_step(Operation::Peek, step)).collect();
        for (step, replies) in left.iter().zip(try_join_all(reads).await?) {
            self.record(step, replies);
        }
        Ok(())
    }

    async fn submit_step(&self, operation: Operation, step: &[usize]) -> JobResult {
        self.submit(operation, step.iter().map(|&index| self.entry_for_step(index)).collect()).await
    }

    fn record(&mut self, step: &[usize], replies: PerEntry<EntryReply>) {
        for (&index, found) in step.iter().zip(replies) {
            self.replies[index] = EntryReply { admitted: self.replies[index].admitted, ..found };
        }
    }

    /// The entry at `index`, changed so that it depends on nothing outside its own hash slot.
    fn entry_for_step(&self, index: usize) -> Entry {
        let mut entry = self.job.entries[index].clone();
        // An alternative in another step may fit, so this one must not refuse its step.
        if entry.params.role == Role::Alternative {
            entry.params.role = Role::Shadow;
        }
        // Without the allowance's key the script counts 0 newcomers, so pass it the room left.
        entry.allowance = None;
        let admitted = self.replies[index].admitted;
        entry.params.newcomers = entry.params.newcomers.map(|most| most.saturating_sub(admitted));
        entry
    }

    /// Whether every required entry was accepted, and one of the alternatives if there are any.
    fn is_allowed(&self) -> bool {
        let accepted = |role| {
            let results = self.job.entries.iter().zip(&self.replies);
            let with_role = results.filter(move |(entry, _)| entry.params.role == role);
            with_role.map(|(_, reply)| reply.accepted)
        };
        accepted(Role::Required).all(|is_accepted| is_accepted)
            && accepted(Role::Alternative).max().unwrap_or(true)
    }

    /// Gives back all that a refused check spent, or the newcomers' slots that an allowed one did
    /// not need.
    async fn undo_unused(&mut self, is_allowed: bool) {
        let mut reversal = Reversal::default();
        for (entry, found) in self.job.entries.iter().zip(&self.replies) {
            if !is_allowed {
                reversal.add(entry, found);
            } else if found.accepted && found.is_new && !entry.is_gate() {
                self.newcomer_slots.remove(&entry.key);
            }
        }
        reversal.to_undo.extend(self.newcomer_slots.values().map(|slot| slot.reversed(1)));
        self.store.take_back(reversal).await;
    }

    async fn submit_one(&self, operation: Operation, entry: Entry) -> Result<EntryReply, Failure> {
        Ok(self.submit(operation, [entry].into()).await?.pop().unwrap_or_default())
    }

    async fn submit(&self, operation: Operation, entries: PerEntry<Entry>) -> JobResult {
        self.store.link.submit(Job { operation, entries, ..self.job }).await
    }
}
