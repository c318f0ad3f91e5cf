//! What a node has decided, for Prometheus and the dashboard.

mod metrics;
mod most_refused;
mod rule_stats;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub use metrics::{Metrics, exposition};
pub use rule_stats::RuleStats;

use super::node::Node;

#[derive(Debug, Default)]
pub struct Tally(AtomicU64);

impl Tally {
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub async fn sample_forever(node: Arc<Node>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        seconds.tick().await;
        node.for_each_rule(|_, stats| stats.sample());
    }
}
