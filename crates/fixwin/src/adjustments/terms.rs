//! What a key's adjustments add up to.

use std::sync::Arc;

use super::credit::Grants;
use super::{Adjustment, Change};
use crate::{Limit, StartDay, Timestamp};

/// What one key is judged by under one rule, at one time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Terms {
    /// With top-ups.
    pub limit: u64,
    /// If an own limit is in force for a time: the limit afterwards, and from when.
    pub next_limit: Option<(u64, Timestamp)>,
    pub starts_on: Option<StartDay>,
    /// All the credit that was ever granted.
    pub granted: Option<u64>,
}

impl Terms {
    /// The terms of a key whose limit by the policy is `limit`.
    pub fn of(adjustments: &[Arc<Adjustment>], limit: u64, now: Timestamp) -> Self {
        let (mut lasting, mut timed, mut top_ups, mut starts_on) = (limit, None, 0_u64, None);
        for adjustment in adjustments.iter().filter(|it| !it.has_expired(now)) {
            match (&adjustment.change, adjustment.expires) {
                (Change::Limit { limit, .. }, None) => lasting = *limit,
                (Change::Limit { limit, .. }, Some(until)) => {
                    timed = timed.max(Some((adjustment.created, *limit, until)));
                }
                (Change::Extra { extra, .. }, _) => top_ups = top_ups.saturating_add(*extra),
                (Change::StartsOn { starts_on: day, .. }, _) => starts_on = Some(*day),
                _ => {}
            }
        }
        let topped_up = |limit: u64| limit.saturating_add(top_ups).min(Limit::MAX_AMOUNT);
        Self {
            limit: topped_up(timed.map_or(lasting, |(_, limit, _)| limit)),
            next_limit: timed
                .map(|(.., until)| (topped_up(lasting), Timestamp::from_millis(until))),
            starts_on,
            granted: Grants(adjustments).total(),
        }
    }
}
