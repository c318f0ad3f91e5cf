//! Finding out that a key has reached a threshold, or has spent its credit.
//!
//! An event is raised by a level, and not by a crossing, which no node may have seen: whichever node
//! finds a key past a threshold says so, once. It posts the event to the feed, and `delivery` sends it.
//! The event's id says what it is about, so all nodes raise the same one.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::listing::listed_attributes;
use super::{Engine, Shared};
use crate::policy::{KeyDigest, KeyValues, Plan, PlannedCharge};
use crate::{Decision, StoreError, Timestamp, Usage};

const MAX_WATCHED_KEYS: usize = 100_000;
/// However many of its requests are settled, a key is looked at no more often than this.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// Something that a customer would want to be told. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// 32 hex digits, which are the same on every node and in every attempt.
    pub id: String,
    /// What happened.
    pub kind: EventKind,
    /// When a node found out.
    pub at: Timestamp,
    /// The rule's name.
    pub rule: String,
    /// `None` for a shared counter.
    pub key: Option<KeyDigest>,
    /// As an export has them.
    pub attributes: BTreeMap<String, String>,
    /// What counted against the limit then.
    pub used: u64,
    /// The key's limit then.
    pub limit: u64,
    /// The start of the key's window.
    pub start: Timestamp,
    /// The end of the key's window.
    pub end: Timestamp,
}

/// What an [`Event`] tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The key has used this percentage of its limit. There is one for each window.
    Threshold(u16),
    /// The key has no credit left. There is one after each grant.
    CreditSpent,
}

/// The keys whose counts this node has changed without seeing the result, as a settlement does, and
/// a check in an outage. `None` while no task is looking at them.
#[derive(Default)]
pub(super) struct Watched(Mutex<Option<ByRuleAndKey>>);

type ByRuleAndKey = BTreeMap<(u64, Option<KeyDigest>), PlannedCharge>;

impl Engine {
    pub(super) fn raise_events(&self, plan: &Plan, decision: &Decision) {
        for (charge, usage) in plan.charges.iter().zip(decision.usages()) {
            if decision.is_degraded() {
                self.watch(charge);
            }
            // A key that came with a request has its values.
            let attributes = || charge.exported_attributes().unwrap_or_default();
            for event in self.new_events(charge, usage, decision.is_degraded()) {
                self.post_event(Event { attributes: attributes(), ..event });
            }
        }
    }

    /// What `usage` shows that this node has not raised yet, without the attributes.
    fn new_events(&self, charge: &PlannedCharge, usage: &Usage, is_degraded: bool) -> Vec<Event> {
        let (used, limit) = (usage.used(), charge.limit_in(usage));
        let mut kinds = levels_reached(charge, usage, is_degraded).peekable();
        if kinds.peek().is_none() || usage.is_overflow() || usage.is_shadow() {
            return Vec::new();
        }
        let (key, counter) = (charge.key.digest(), charge.rule.counting_under(usage.rule));
        let window = counter.limit().window().period_at(usage.counted_at());
        let event = |kind| {
            let (number, share) = match kind {
                EventKind::Threshold(share) => (window.start.0, share),
                EventKind::CreditSpent => (self.terms(charge).granted?, 0),
            };
            let rule = if share == 0 { &charge.rule.books().credit } else { counter };
            let occasion = [rule.id(), number, share.into()];
            if !self.has_room_for_event() || !self.shared.listed.insert(key, occasion) {
                return None;
            }
            let mut name: KeyValues = occasion.map(u64::to_be_bytes).into_iter().collect();
            name.push(&key.unwrap_or_default());
            Some(Event {
                id: format!("{:032x}", u128::from_be_bytes(name.digest())),
                kind,
                at: self.store().now(),
                rule: charge.rule.label().to_owned(),
                key,
                attributes: BTreeMap::new(),
                used,
                limit,
                start: window.start,
                end: window.end,
            })
        };
        kinds.filter_map(event).collect()
    }

    /// Has a task look at the key of `charge`, as soon as the store is up.
    pub(super) fn watch(&self, charge: &PlannedCharge) {
        let terms = self.terms(charge);
        if charge.rule.notify.is_empty() && terms.granted.is_none() && terms.next_limit.is_none() {
            return;
        }
        let Ok(runtime) = Handle::try_current() else { return };
        let mut watched = self.shared.watched.0.lock();
        let is_idle = watched.is_none();
        let keys = watched.get_or_insert_default();
        // A key that is left out has its events raised by its next request.
        if keys.len() < MAX_WATCHED_KEYS {
            keys.insert((charge.rule().id(), charge.key.digest()), charge.clone());
        }
        drop(watched);
        if is_idle {
            runtime.spawn(Watcher(Arc::downgrade(&self.shared)).run());
        }
    }

    /// Says whether the store answered.
    async fn look_for_events(&self, charge: &PlannedCharge) -> bool {
        let Some(usage) = self.admin().usage_of(charge).await else { return false };
        // Under a limit that is raised for a time, the bill too depends on what was used.
        if charge.is_soft && charge.rule.lists_keys() && usage.used() > 0 {
            self.submit(self.list_with(charge, &usage)).await;
        }
        if levels_reached(charge, &usage, false).next().is_none() {
            return true;
        }
        let attributes = match self.attributes_of(charge, &usage).await {
            Err(StoreError::Unavailable(_)) => return false,
            found => found.unwrap_or_default(),
        };
        // If the key's listing still waits on another node, a later look or request raises its events.
        if !attributes.is_empty() || charge.key.digest().is_none() {
            for event in self.new_events(charge, &usage, false) {
                self.post_event(Event { attributes: attributes.clone(), ..event });
            }
        }
        true
    }

    /// A charge from a receipt has only its key's digest. They are empty if nothing else has them.
    async fn attributes_of(
        &self,
        charge: &PlannedCharge,
        usage: &Usage,
    ) -> Result<BTreeMap<String, String>, StoreError> {
        if let Some(attributes) = charge.exported_attributes() {
            return Ok(attributes);
        }
        // After an outage, the key's listing may still be in the outbox.
        self.store().deliver_unsent().await?;
        let under = charge.rule.counting_under(usage.rule);
        let listed = listed_attributes(self.store(), charge, under, usage.counted_at()).await?;
        let adjustments = self.admin().adjustments_of(charge);
        let adjusted = || adjustments.iter().find_map(|it| it.counter()?.attributes.clone());
        Ok(listed.or_else(adjusted).unwrap_or_default())
    }
}

/// All that `usage` shows, whether or not it is news.
fn levels_reached(
    charge: &PlannedCharge,
    usage: &Usage,
    is_degraded: bool,
) -> impl Iterator<Item = EventKind> {
    let (used, limit) = (usage.used(), charge.limit_in(usage));
    let is_reached = move |share: &&u16| {
        limit > 0 && u128::from(used) * 100 >= u128::from(limit) * u128::from(**share)
    };
    let reached = charge.rule.notify.iter().take_while(is_reached);
    let spent = (usage.credit() == Some(0) && !is_degraded).then_some(EventKind::CreditSpent);
    reached.map(|share| EventKind::Threshold(*share)).chain(spent)
}

/// Runs until no key is left to look at, or the engine or the runtime ends.
struct Watcher(Weak<Shared>);

impl Watcher {
    async fn run(mut self) {
        while let Some(shared) = self.0.upgrade() {
            self.look(Engine { shared, observers: Arc::default() }).await;
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    async fn look(&mut self, engine: Engine) {
        // A look at a key comes after the changes to it that wait in the outbox.
        if engine.store().outage().is_some() {
            return;
        }
        let keys = {
            let mut watched = engine.shared.watched.0.lock();
            if watched.take_if(|keys| keys.is_empty()).is_some() {
                self.0 = Weak::new();
            }
            watched.as_mut().map(std::mem::take).unwrap_or_default()
        };
        for charge in keys.into_values() {
            if !engine.look_for_events(&charge).await {
                engine.watch(&charge);
            }
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|shared| *shared.watched.0.lock() = None);
    }
}
