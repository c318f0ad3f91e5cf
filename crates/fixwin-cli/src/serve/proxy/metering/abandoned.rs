use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::serve::transport::Drain;

/// Bounds the work on responses whose clients have hung up. Clones share the bound.
#[derive(Clone)]
pub struct Abandoned {
    places: Arc<Semaphore>,
    patience: Duration,
    drain: Drain,
}

impl Abandoned {
    pub fn new(max_at_once: usize, patience: Duration, drain: Drain) -> Self {
        Self { places: Arc::new(Semaphore::new(max_at_once)), patience, drain }
    }

    /// Runs `work` to its end, unless it takes too long, too much is running already, or the node stops.
    pub async fn finish<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let Ok(_place) = self.places.try_acquire() else {
            tracing::warn!("too many clients have hung up, so a response's amount goes unread");
            return None;
        };
        self.drain.unless_cut_off(tokio::time::timeout(self.patience, work)).await?.ok()
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_past_the_bound_is_given_up_until_a_place_is_free() {
        let abandoned = Abandoned::new(1, Duration::from_secs(3600), Drain::default());
        let mut endless = Box::pin(abandoned.finish(pending::<()>()));
        assert_eq!((&mut endless).now_or_never(), None);
        assert_eq!(abandoned.finish(ready(7)).await, None);
        drop(endless);
        assert_eq!(abandoned.finish(ready(7)).await, Some(7));
    }
}
