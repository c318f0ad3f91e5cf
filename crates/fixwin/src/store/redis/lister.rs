//! Sends listings to Redis, and holds those that it does not take until it does.

use std::collections::VecDeque;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::RedisStore;
use crate::StoreError;
use crate::store::kept::{Listing, MAX_WAITING, log_full_queue};
use crate::store::patience::within;

/// Listings share their connection with checks, and every key is new when a window begins.
const MAX_IN_FLIGHT: usize = 256;

#[derive(Debug)]
pub(crate) struct Lister {
    store: RedisStore,
    waiting: Mutex<VecDeque<Listing>>,
    in_flight: Semaphore,
    /// Held while waiting listings are out of the queue, so that an empty queue means all are sent.
    catching_up: tokio::sync::Mutex<()>,
}

impl Lister {
    pub fn new(store: RedisStore) -> Self {
        Self {
            store,
            waiting: Mutex::default(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            catching_up: tokio::sync::Mutex::default(),
        }
    }

    /// Waits for Redis as long as a check does. Says whether the listing is written, or will be.
    pub async fn list(&self, listing: Listing) -> bool {
        let has_room = self.waiting.lock().len() < MAX_WAITING;
        let unsent = Unsent { listing: Some(listing), queue: has_room.then_some(&self.waiting) };
        let timeout = self.store.link().context.options.timeout;
        let is_sent = matches!(within(timeout, self.send(unsent)).await, Ok(Ok(())));
        if !is_sent && !has_room {
            log_full_queue();
        }
        is_sent || has_room
    }

    /// Sends the listings that wait now. It gives up at a round of which Redis takes nothing.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let _only_one = self.catching_up.lock().await;
        let rounds = self.waiting.lock().len().div_ceil(MAX_IN_FLIGHT);
        let mut outcome = Ok(());
        for _ in 0..rounds {
            let outcomes = join_all(self.take_round().into_iter().map(|it| self.send(it))).await;
            let is_stuck = outcomes.iter().all(Result::is_err);
            outcome = outcomes.into_iter().fold(outcome, Result::and);
            if is_stuck {
                break;
            }
        }
        // An outage is logged where it is found, but nothing else would tell of a missing permission.
        if let Err(StoreError::Setup(mistake)) = &outcome {
            tracing::error!("usage cannot be kept: {mistake}");
        }
        outcome
    }

    fn take_round(&self) -> Vec<Unsent<'_>> {
        let mut waiting = self.waiting.lock();
        let count = waiting.len().min(MAX_IN_FLIGHT);
        let unsent = |listing| Unsent { listing: Some(listing), queue: Some(&self.waiting) };
        waiting.drain(..count).map(unsent).collect()
    }

    async fn send(&self, mut unsent: Unsent<'_>) -> Result<(), StoreError> {
        let _permit = self.in_flight.acquire().await;
        if let Some(listing) = &unsent.listing {
            self.store.write_listing(listing).await?;
        }
        unsent.listing = None;
        Ok(())
    }
}

/// A listing on its way. It joins the `queue` if it fails, or if its sender hangs up.
struct Unsent<'a> {
    listing: Option<Listing>,
    queue: Option<&'a Mutex<VecDeque<Listing>>>,
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        if let Some((listing, queue)) = self.listing.take().zip(self.queue) {
            queue.lock().push_back(listing);
        }
    }
}
