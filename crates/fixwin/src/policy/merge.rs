//! Joins the plans for several descriptions of one request, such as Envoy's descriptors.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::key::KeyDigest;
use super::plan::Action;
use super::{Plan, PlannedCharge};

/// The address of a rule, and a key's digest.
type CounterId = (usize, Option<KeyDigest>);

/// Joins the plans for several descriptions of one request, such as Envoy's descriptors.
///
/// It remembers where one plan has each counter, so use a new merger for each plan.
#[derive(Debug, Default)]
pub struct Merger {
    /// A counter has a charge for each kind of action.
    positions: HashMap<CounterId, SmallVec<[usize; 2]>>,
    /// How many of the plan's charges are in `positions`.
    known: usize,
}

impl Merger {
    /// Adds `part` to `plan`, and gives the position of each of its charges.
    ///
    /// A counter that both reach is charged once, at the higher cost. Its limit is that of the
    /// first override that either matched, as if the request had been described all at once.
    pub fn merge(&mut self, plan: &mut Plan, part: Plan) -> Vec<usize> {
        // A part names no counter twice, so its charges are noted only when another part comes.
        for (position, charge) in plan.charges.iter().enumerate().skip(self.known) {
            self.positions.entry(counter_id(charge)).or_default().push(position);
        }
        self.known = plan.charges.len();
        plan.skipped.extend(part.skipped);
        plan.is_blocked |= part.is_blocked;
        part.charges.into_iter().map(|charge| self.merge_charge(plan, charge)).collect()
    }

    fn merge_charge(&self, plan: &mut Plan, mut new: PlannedCharge) -> usize {
        let mut merged_at = None;
        for &position in self.positions.get(&counter_id(&new)).into_iter().flatten() {
            let known = &mut plan.charges[position];
            if limit_rank(&new) < limit_rank(known) {
                copy_limit(&new, known);
            } else {
                copy_limit(known, &mut new);
            }
            if let Some(action) = merged(known.action, new.action) {
                known.action = action;
                merged_at = Some(position);
            }
        }
        merged_at.unwrap_or_else(|| {
            plan.charges.push(new);
            plan.charges.len() - 1
        })
    }
}

/// A policy's keys all have digests, but for the shared counter.
fn counter_id(charge: &PlannedCharge) -> CounterId {
    (Arc::as_ptr(&charge.rule).addr(), charge.key.digest())
}

/// An earlier override beats a later one, and any override beats the rule's own limit.
fn limit_rank(charge: &PlannedCharge) -> usize {
    charge.override_index.unwrap_or(usize::MAX)
}

fn copy_limit(from: &PlannedCharge, to: &mut PlannedCharge) {
    to.limit = from.limit;
    to.is_soft = from.is_soft;
    to.override_index = from.override_index;
}

/// One action that stands for both, if they are of the same kind.
fn merged(first: Action, second: Action) -> Option<Action> {
    match (first, second) {
        (Action::Spend(a), Action::Spend(b)) => Some(Action::Spend(a.max(b))),
        (Action::Record(a), Action::Record(b)) => Some(Action::Record(a.max(b))),
        (Action::Refund(a), Action::Refund(b)) => Some(Action::Refund(a.max(b))),
        _ => (first == second).then_some(first),
    }
}
