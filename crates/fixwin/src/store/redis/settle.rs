//! A settlement as deliveries, whose markers are named after its receipt.

use std::time::Duration;

use super::backlog::{Change, Delivery, last_expiry};
use super::fallback::change;
use super::script::counter_key::RedisKey;
use crate::Timestamp;
use crate::store::settlement::{RECEIPT_LIFE, ReceiptId, Settlement};

/// Without a receipt only this node can repeat a settlement, when a reply was lost. Such settlements
/// may be as many as requests, so their markers must go soon.
const RETRY_MARKER_LIFE: Duration = Duration::from_secs(60);

/// One delivery for each key. A marker must lie in the hash slot of its counters, and it must have
/// the same name on every node, whichever rules a reload has left there.
pub(super) fn deliveries(settlement: &Settlement<'_>) -> Vec<Delivery> {
    let marker_life = settlement.receipt.map_or(RETRY_MARKER_LIFE, |_| RECEIPT_LIFE);
    let id = settlement.receipt.unwrap_or_else(ReceiptId::new);
    let corrections = settlement.corrections.iter();
    let mut changes: Vec<_> = corrections.map(|it| change(&it.counter, it.at, it.units)).collect();
    changes.sort_by_key(|change| change.key.digest);
    let delivery = |changes: &[Change]| Delivery {
        marker: RedisKey::new(changes[0].key.digest, id.process, Timestamp(id.serial)),
        marker_life,
        expires: last_expiry(changes),
        changes: changes.to_vec(),
    };
    changes.chunk_by(|a, b| a.key.digest == b.key.digest).map(delivery).collect()
}
