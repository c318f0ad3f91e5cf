//! Events on their way to a receiver.
//!
//! An event waits as a row of the feed, so it goes through the outbox, outlives a restart, and can be
//! sent by any node. The row is JSON, which is a stored format. A node claims the event (`once`) before
//! it sends it, and the claim remembers that it was delivered after the row is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::events::{Event, EventKind};
use super::{Attempt, Claim, Engine};
use crate::Timestamp;
use crate::store::change::Batch;
use crate::store::feed::Follower;
use crate::store::rows::{Row, Table};

/// The key of an event's row is this, and then the event's id.
const ROW_PREFIX: &str = "event:";
const MAX_WAITING: usize = 100_000;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long an event is tried.
const LIFE: Duration = DAY;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Time for every node to read that an event is gone.
const ENDED_LIFE: Duration = Duration::from_secs(60);
/// Credit has no window, so this is how long it is remembered that it was spent.
const CREDIT_MEMORY: Duration = DAY.saturating_mul(400);

#[derive(Serialize, Deserialize)]
struct StoredEvent {
    id: String,
    created: Timestamp,
    expires: Timestamp,
    /// `None` once it is delivered.
    event: Option<Event>,
}

/// A node's copy of the events that wait, and when it next tries each.
#[derive(Debug, Default)]
pub(super) struct WaitingEvents {
    queue: Mutex<Queue>,
    len: AtomicUsize,
    given_up: AtomicU64,
}

#[derive(Debug, Default)]
struct Queue {
    by_id: BTreeMap<String, Waiting>,
    by_turn: BTreeSet<(Timestamp, String)>,
}

#[derive(Debug)]
struct Waiting {
    event: Event,
    turn: Timestamp,
    pause: Duration,
}

impl Queue {
    fn insert(&mut self, waiting: Waiting) {
        self.by_turn.insert((waiting.turn, waiting.event.id.clone()));
        self.by_id.insert(waiting.event.id.clone(), waiting);
    }

    fn remove(&mut self, id: &str) -> Option<Waiting> {
        let waiting = self.by_id.remove(id)?;
        self.by_turn.remove(&(waiting.turn, id.to_owned()));
        Some(waiting)
    }
}

impl WaitingEvents {
    fn edit<T>(&self, now: Timestamp, edit: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = &mut *self.queue.lock();
        // On a node that delivers nothing, the first in turn is the oldest.
        while let Some((_, id)) = queue.by_turn.first().cloned()
            && queue.by_id.get(&id).is_some_and(|it| it.event.at + LIFE <= now)
        {
            queue.remove(&id);
            self.given_up.fetch_add(1, Relaxed);
        }
        let outcome = edit(queue);
        self.len.store(queue.by_id.len(), Relaxed);
        outcome
    }

    /// The event whose turn it is. Its next turn is after a longer pause.
    fn next(&self, now: Timestamp) -> Option<Event> {
        self.edit(now, |queue| {
            let (_, id) = queue.by_turn.first().filter(|(turn, _)| *turn <= now)?.clone();
            let Waiting { event, pause, .. } = queue.remove(&id)?;
            queue.insert(Waiting {
                event: event.clone(),
                turn: now + pause,
                pause: LONGEST_PAUSE.min(2 * pause),
            });
            Some(event)
        })
    }
}

impl Follower for WaitingEvents {
    fn changed(&self, rows: &[Row], now: Timestamp) {
        for row in rows {
            let Some(id) = row.key.strip_prefix(ROW_PREFIX.as_bytes()) else { continue };
            let stored = serde_json::from_str::<StoredEvent>(&row.value).ok();
            let event = stored.and_then(|it| it.event).filter(|_| !row.has_expired(now));
            self.edit(now, |queue| {
                let known = queue.remove(&String::from_utf8_lossy(id));
                if let Some(event) = event {
                    let new = || Waiting { turn: event.at.min(now), pause: FIRST_PAUSE, event };
                    queue.insert(known.unwrap_or_else(new));
                }
            });
        }
    }
}

/// The right to send one [`Event`]. Made by [`Engine::next_event`].
///
/// No other node sends the event for 70 seconds, so give up on the receiver before then.
#[derive(Debug)]
#[must_use]
pub struct Delivery {
    engine: Engine,
    event: Event,
    claim: Claim,
}

impl Delivery {
    /// What to send.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Says that the receiver has the event, so that no node sends it again.
    pub async fn done(self) {
        let memory = match self.event.kind {
            EventKind::Threshold(_) => self.event.end.since(self.engine.store().now()) + LIFE + DAY,
            EventKind::CreditSpent => CREDIT_MEMORY,
        };
        self.claim.done(String::new(), memory).await;
        self.engine.end_event(&self.event).await;
    }

    /// Has the event tried again later, for a day from when it was raised.
    pub async fn failed(self) {
        self.claim.give_up().await;
    }
}

impl Engine {
    /// An event that is due to be sent, or `None` if there is none just now. While the store is down
    /// there is none, since a node could not tell what the others have sent.
    ///
    /// ```
    /// use fixwin::{Engine, EventKind, MemoryStore};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = "rules: [{ name: plan, limit: 10, window: 3660d, per: user, notify: 80% }]";
    /// let engine = Engine::new(policy.parse()?, MemoryStore::new());
    /// assert!(engine.decide(&engine.plan(&[("user", "ann")])?.cost(8)).await.is_allowed());
    ///
    /// let delivery = engine.next_event().await.ok_or("no event")?;
    /// assert_eq!(delivery.event().kind, EventKind::Threshold(80));
    /// delivery.done().await;
    /// assert_eq!(engine.waiting_events(), 0);
    /// # Ok(()) }
    /// ```
    pub async fn next_event(&self) -> Option<Delivery> {
        while self.store().outage().is_none() {
            let event = self.shared.events.next(self.store().now())?;
            match self.attempt(format!("{ROW_PREFIX}{}", event.id).as_bytes(), &[]).await.ok()? {
                // The store has just gone down, so the claim is only this node's word.
                Attempt::First(_) if self.store().outage().is_some() => {}
                Attempt::First(claim) => {
                    return Some(Delivery { engine: self.clone(), event, claim });
                }
                Attempt::Done(_) => self.end_event(&event).await,
                Attempt::UnderWay | Attempt::OtherRequest => {}
            }
        }
        None
    }

    /// How many events no node has delivered yet. At 100,000, no more are raised until there is room.
    pub fn waiting_events(&self) -> usize {
        self.shared.events.edit(self.store().now(), |queue| queue.by_id.len())
    }

    /// How many events this node has seen wait for a day, after which they are dropped.
    pub fn dropped_events(&self) -> u64 {
        self.shared.events.given_up.load(Relaxed)
    }

    pub(super) fn has_room_for_event(&self) -> bool {
        self.shared.events.len.load(Relaxed) < MAX_WAITING || self.waiting_events() < MAX_WAITING
    }

    /// Requests that lack their key are nobody to tell.
    pub(super) fn post_event(&self, event: Event) {
        let is_waiting = self.shared.events.queue.lock().by_id.contains_key(&event.id);
        if !is_waiting && (event.key.is_none() || !event.attributes.is_empty()) {
            self.store().post(row_of(&event.id.clone(), event.at, event.at + LIFE, Some(event)));
        }
    }

    async fn end_event(&self, event: &Event) {
        let now = self.store().now().max(event.at);
        self.submit(row_of(&event.id, now, now + ENDED_LIFE, None)).await;
    }
}

fn row_of(id: &str, created: Timestamp, expires: Timestamp, event: Option<Event>) -> Vec<Batch> {
    let stored = StoredEvent { id: format!("{ROW_PREFIX}{id}"), created, expires, event };
    let json = serde_json::to_string(&stored).unwrap_or_default();
    Batch::put(Row::new(Table::Feed, stored.id.as_bytes(), json, Some(expires)))
}
