//! Bans: a rule that has refused a key goes on refusing it for a while.
//!
//! Under a rule with `free_statuses`, a counter may be full of requests that will turn out to be free.
//! So those that did not are counted apart, as failures, and only they earn a ban.

use std::sync::Arc;

use http::StatusCode;

use super::Engine;
use super::ticket::Line;
use crate::adjustments::Adjustment;
use crate::policy::plan::Action;
use crate::policy::{Plan, PlannedCharge};
use crate::store::change::{Batch, Count, Op};
use crate::{Decision, Reason, Timestamp, Usage};

impl Engine {
    /// Bans each key that `decision` found over its limit, and says so in the decision. The bans are
    /// in force on this node at once.
    pub(super) async fn ban_offenders(&self, plan: &Plan, decision: &mut Decision) {
        for (charge, usage) in plan.charges.iter().zip(decision.usages_mut()) {
            let mut batches = Vec::new();
            if is_offence(charge, usage)
                && self.has_adjustments()
                && self.has_failed_enough(charge, usage).await
                && let Some(until) = self.ban(charge, &mut batches)
            {
                usage.delay_until(until);
                self.submit(batches).await;
            }
        }
    }

    async fn has_failed_enough(&self, charge: &PlannedCharge, usage: &Usage) -> bool {
        let Some(failures) = &charge.rule.failures else { return true };
        let counter = charge
            .key
            .charge(failures)
            .limit(usage.limit())
            .cost(charge.store_charge().cost.max(1));
        self.store().peek(&[counter]).await.usages().iter().any(Usage::is_exceeded)
    }

    /// Starts the key's next ban, unless a parallel request just has. Says when it ends.
    fn ban(&self, charge: &PlannedCharge, batches: &mut Vec<Batch>) -> Option<Timestamp> {
        let now = self.store().now();
        self.shared.adjustments.write(now, |table| {
            let earlier_offences = match table.last_ban(charge, now) {
                Some((until, _)) if now < until => return Some(until),
                Some((_, offences)) => offences,
                None => 0,
            };
            let steps = &charge.rule.ban;
            let until = now + *steps.get(earlier_offences as usize).or(steps.last())?;
            let ban = Adjustment::ban(charge, until, earlier_offences.saturating_add(1), now)?;
            if let Err(error) = table.require_room_for(&ban) {
                tracing::warn!("a key that is over its limit was not banned: {error}");
                return None;
            }
            batches.extend(ban.batches());
            table.put(Arc::new(ban));
            Some(until)
        })
    }
}

/// What counts the `used` units of `line` towards a ban, if a response of `status` does.
pub(super) fn failure(line: &Line, status: StatusCode, used: u64) -> Option<Op> {
    let failures =
        line.charge.rule.failures.as_ref().filter(|_| !line.charge.rule.is_free(status))?;
    Some(Op::correct(Count::at(&line.charge.key.charge(failures), line.counted_at), 0, used))
}

/// Other keys may have filled an overflow counter, so that is no offence.
fn is_offence(charge: &PlannedCharge, usage: &Usage) -> bool {
    !charge.rule.ban.is_empty()
        && charge.key.digest().is_some()
        && matches!(charge.action, Action::Spend(_) | Action::Gate)
        && usage.retry_at.is_some()
        && usage.reason() == Reason::Limit
        && !usage.is_overflow()
}
