//! What operators ask of an engine.

use std::sync::Arc;

use super::{Engine, Export, ExportError};
use crate::adjustments::{AdjustError, Adjustment, Change};
use crate::policy::{CounterKey, Plan, PlannedCharge, PolicyRule};
use crate::schedule::Schedule;
use crate::store::change::{Batch, Op};
use crate::store::resilient::IfDown;
use crate::{Rule, StoreError, Timestamp, Usage};

/// Looks up, adjusts, resets and exports. Made by [`Engine::admin`].
///
/// A change fails while the store is down, and has then changed nothing.
#[derive(Debug, Clone, Copy)]
pub struct Admin<'e> {
    pub(super) engine: &'e Engine,
}

impl Admin<'_> {
    /// The limit that `charge` is judged by: its key's own or else the plan's, with its top-ups.
    pub fn limit_of(self, charge: &PlannedCharge) -> u64 {
        let table = self.engine.shared.adjustments.read();
        table.map_or(charge.limit, |table| table.limit_of(charge, self.engine.store().now()))
    }

    /// The counter of `charge` under that limit, whatever ban its key is under. `None` if the store is
    /// down.
    pub async fn usage_of(self, charge: &PlannedCharge) -> Option<Usage> {
        let (counter, mut plan) =
            ([charge.store_charge_under(self.limit_of(charge))], Plan::default());
        plan.push(charge.clone());
        let decision = self.engine.look(&plan, &counter).await;
        decision.usages().first().copied().filter(|_| !decision.is_degraded())
    }

    /// The adjustments of the key of `charge`, and its ban or remembered offences.
    pub fn adjustments_of(self, charge: &PlannedCharge) -> Vec<Arc<Adjustment>> {
        let Some(table) = self.engine.shared.adjustments.read() else { return Vec::new() };
        table.of(charge, self.engine.store().now()).cloned().collect()
    }

    /// The adjustments and bans of the rule with this id.
    pub(super) fn adjustments_under(self, rule: &str) -> Vec<Arc<Adjustment>> {
        let Some(table) = self.engine.shared.adjustments.read() else { return Vec::new() };
        let now = self.engine.store().now();
        table.under(rule).filter(|it| !it.has_expired(now)).cloned().collect()
    }

    /// The rules whose usage can be exported: those with `keep`, and retired ones until it ends.
    pub fn rules_with_usage(self) -> Vec<Arc<PolicyRule>> {
        let policy = self.engine.policy();
        let kept = policy.rules().iter().filter(|rule| rule.rule.keep.is_some()).cloned();
        kept.chain(self.engine.other_kept_rules(&policy)).collect()
    }

    /// Up to `count` of the bans in force, or else of the other adjustments, whose ids follow `after`.
    pub fn list_adjustments(self, bans: bool, after: &str, count: usize) -> Vec<Arc<Adjustment>> {
        let Some(table) = self.engine.shared.adjustments.read() else { return Vec::new() };
        let now = self.engine.store().now();
        let is_in_force = |adjustment: &&Arc<Adjustment>| match adjustment.change {
            Change::Ban { until, .. } => now.as_millis() < until,
            _ => !adjustment.has_expired(now),
        };
        table.after(bans, after).filter(is_in_force).take(count).cloned().collect()
    }

    /// When what the key of `charge` spends now stops counting. A top-up lasts until then.
    pub fn window_end(self, charge: &PlannedCharge) -> Timestamp {
        let schedule = Schedule::of(&charge.store_charge());
        schedule.counts_until(schedule.period_at(self.engine.store().now()))
    }

    /// Once this returns, the adjustment is in force on this node, and reaches the others.
    pub async fn adjust(self, adjustment: &Adjustment) -> Result<(), AdjustError> {
        let store = self.engine.store();
        self.engine.shared.adjustments.write(store.now(), |it| it.require_room_for(adjustment))?;
        let policy = self.engine.policy();
        if let Some(rule) = adjustment.counter().and_then(|it| policy.rule_by_id(&it.rule)) {
            store.submit(self.engine.remember(rule, Timestamp::default()), IfDown::Fail).await?;
        }
        Ok(store.submit(adjustment.batches(), IfDown::Fail).await?)
    }

    /// Ends an adjustment or a ban, and returns it if there was one. The key of a ban is also
    /// [reset](Self::reset), or its next request would earn another.
    pub async fn end_adjustment(self, id: &str) -> Result<Option<Arc<Adjustment>>, StoreError> {
        // Another node may have made it a moment ago.
        self.engine.read_adjustments().await?;
        let now = self.engine.store().now();
        let found = self.engine.shared.adjustments.read().and_then(|table| table.get(id).cloned());
        let Some(found) = found.filter(|found| !found.has_expired(now)) else { return Ok(None) };
        let policy = self.engine.policy();
        let banned = found.counter().filter(|_| found.is_ban());
        match banned.and_then(|it| Some((policy.rule_by_id(&it.rule)?, it.key?))) {
            Some((rule, key)) => {
                self.reset(&PlannedCharge::new(rule, CounterKey::Labelled(key, "".into()))).await?
            }
            None => self.engine.store().submit(found.ended(now).batches(), IfDown::Fail).await?,
        }
        Ok(Some(found))
    }

    /// Gives the key of `charge` its whole limit again, lifts its ban and forgets its offences. What
    /// `keep` holds for billing stays.
    pub async fn reset(self, charge: &PlannedCharge) -> Result<(), StoreError> {
        if !charge.rule.ban.is_empty() {
            self.engine.read_adjustments().await?;
        }
        let store = self.engine.store();
        store.reset(&charge.store_charge()).await?;
        let bans = self.adjustments_of(charge).into_iter().filter(|it| it.is_ban());
        let mut batches = Vec::from_iter(bans.flat_map(|ban| ban.ended(store.now()).batches()));
        for rule in charge.rule.failures.iter().chain(&charge.rule.held) {
            let at = self.engine.steady_time(rule, store.now());
            batches.extend(Batch::own(Op::reset(&charge.key.charge(rule), at)));
        }
        store.submit(batches, IfDown::Queue).await
    }

    /// Begins an export of the window of `rule` that holds `at`.
    pub async fn export(self, rule: &Rule, at: Timestamp) -> Result<Export, ExportError> {
        Export::begin(self.engine.store(), rule, at).await
    }
}
