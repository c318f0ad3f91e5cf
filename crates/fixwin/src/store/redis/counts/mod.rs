//! Checks and batches, as jobs for the script.

mod change;
mod check;
mod refusal_cache;
mod steps;

use std::sync::{Arc, Once};

use futures_util::FutureExt;
use tokio::sync::mpsc;

use self::refusal_cache::RefusalCache;
use super::link::Link;
use super::link::context::Context;
use crate::{RedisOptions, StoreError};

/// What the clones of a store have in common.
#[derive(Debug)]
pub(crate) struct Counts {
    pub link: Link,
    refusals: RefusalCache,
    disagreement_logged: Once,
}

impl Counts {
    pub async fn connect(options: RedisOptions) -> Result<Arc<Self>, StoreError> {
        let (late_sender, late_spends) = mpsc::channel(1);
        let counts = Arc::new(Self {
            link: Link::open(Context::new(options, late_sender)?).boxed().await?,
            refusals: RefusalCache::default(),
            disagreement_logged: Once::new(),
        });
        tokio::spawn(change::take_back_late_spends(Arc::downgrade(&counts), late_spends));
        Ok(counts)
    }
}
