//! Which primary holds which hash slots. Without a Cluster, one primary holds them all.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::primary::Primary;
use crate::StoreError;
use crate::store::change::Digest;
use crate::store::redis::script::counter_key::SLOTS;

#[derive(Debug)]
pub(crate) struct SlotMap {
    /// In order of their slots.
    ranges: Vec<(RangeInclusive<u16>, Arc<Primary>)>,
    /// Each primary once.
    primaries: Vec<Arc<Primary>>,
    /// Why some slots have no primary, if that is so.
    gap: Option<StoreError>,
}

impl SlotMap {
    pub fn new(owners: Vec<(Arc<Primary>, Vec<RangeInclusive<u16>>)>) -> Self {
        let mut ranges = Vec::new();
        let mut primaries = Vec::new();
        for (primary, owned) in owners {
            ranges.extend(owned.into_iter().map(|range| (range, primary.clone())));
            primaries.push(primary);
        }
        ranges.sort_by_key(|(range, _)| *range.start());
        let served: usize = ranges.iter().map(|(range, _)| range.len()).sum();
        Self { ranges, primaries, gap: (served < SLOTS.into()).then(unserved) }
    }

    pub fn single(primary: Primary) -> Self {
        Self::new(vec![(Arc::new(primary), vec![0..=SLOTS - 1])])
    }

    /// The map of a Cluster that could not be asked.
    pub fn unknown(cause: StoreError) -> Self {
        Self { gap: Some(cause), ..Self::new(Vec::new()) }
    }

    pub fn is_empty(&self) -> bool {
        self.primaries.is_empty()
    }

    pub fn primary_of(&self, digest: Digest) -> Result<&Arc<Primary>, StoreError> {
        if let ([only], None) = (&self.primaries[..], &self.gap) {
            return Ok(only);
        }
        let slot = digest.slot();
        let index = self.ranges.partition_point(|(range, _)| *range.end() < slot);
        match self.ranges.get(index) {
            Some((range, primary)) if range.contains(&slot) => Ok(primary),
            _ => Err(self.gap.clone().unwrap_or_else(unserved)),
        }
    }

    pub fn primaries(&self) -> &[Arc<Primary>] {
        &self.primaries
    }

    /// One error for each part that is down.
    pub fn outages(&self) -> impl Iterator<Item = StoreError> {
        self.primaries.iter().filter_map(|primary| primary.outage()).chain(self.gap.clone())
    }

    pub fn is_partly_up(&self) -> bool {
        self.primaries.iter().any(|primary| primary.outage().is_none())
    }
}

fn unserved() -> StoreError {
    StoreError::Unavailable("the Cluster has hash slots that no primary serves".to_owned())
}
