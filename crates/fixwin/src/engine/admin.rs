//! What operators ask of an engine.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Export, ExportError};
use crate::adjustments::{AdjustError, Adjustment, Change};
use crate::policy::PlannedCharge;
use crate::schedule::Schedule;
use crate::store::resilient::IfDown;
use crate::{Rule, StoreError, Timestamp, Usage};

/// How long the store goes on telling nodes that an adjustment has ended.
const ENDED_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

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
        let counter = [charge.store_charge_under(self.limit_of(charge))];
        let decision = self.engine.store().peek(&counter).await;
        decision.usages().first().copied().filter(|_| !decision.is_degraded())
    }

    /// The adjustments of the key of `charge`, and its ban or remembered offences.
    pub fn adjustments_of(self, charge: &PlannedCharge) -> Vec<Arc<Adjustment>> {
        let Some(table) = self.engine.shared.adjustments.read() else { return Vec::new() };
        table.of(charge, self.engine.store().now()).cloned().collect()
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
        Ok(store.submit(adjustment.batches()?, IfDown::Fail).await?)
    }

    /// Ends an adjustment or a ban, and returns it if there was one.
    pub async fn end_adjustment(self, id: &str) -> Result<Option<Arc<Adjustment>>, StoreError> {
        // Another node may have made it a moment ago.
        self.engine.read_adjustments().await?;
        let now = self.engine.store().now();
        let found = self.engine.shared.adjustments.read().and_then(|table| table.get(id).cloned());
        let Some(found) = found.filter(|found| !found.has_expired(now)) else { return Ok(None) };
        self.end(&found, IfDown::Fail).await?;
        Ok(Some(found))
    }

    async fn end(self, adjustment: &Adjustment, if_down: IfDown) -> Result<(), StoreError> {
        let now = self.engine.store().now();
        let expires = adjustment.expires.unwrap_or(u64::MAX).min((now + ENDED_LIFE).as_millis());
        let ended = Adjustment {
            id: adjustment.id.clone(),
            expires: Some(expires),
            ..Adjustment::new(Change::Ended, now)
        };
        self.engine.store().submit(ended.batches()?, if_down).await
    }

    /// Gives the key of `charge` its whole limit again, lifts its ban and forgets its offences. What
    /// `keep` holds for billing stays.
    pub async fn reset(self, charge: &PlannedCharge) -> Result<(), StoreError> {
        if !charge.rule.ban.is_empty() {
            self.engine.read_adjustments().await?;
        }
        self.engine.store().reset(&charge.store_charge()).await?;
        for ban in self.adjustments_of(charge).iter().filter(|it| it.is_ban()) {
            self.end(ban, IfDown::Queue).await?;
        }
        Ok(())
    }

    /// Begins an export of the window of `rule` that holds `at`.
    pub async fn export(self, rule: &Rule, at: Timestamp) -> Result<Export, ExportError> {
        Export::begin(self.engine.store(), rule, at).await
    }
}
