//! Credit. A store counts all that a key has ever spent of it, against a limit of all that the key was
//! granted. So that count only rises, as others do, and two grants at once cannot undo each other.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Adjustment, Change};
use crate::Timestamp;

/// No grant is still on its way to the store after this long.
const SETTLED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// One grant of credit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The units that were granted.
    pub credit: u64,
    /// Grants are spent in this order.
    granted: Timestamp,
    /// Once it is ended, `credit` is only what had been spent of it.
    pub(crate) is_ended: bool,
    carried: Carried,
}

/// The sum of all the grants up to a time. Of a key's grants, the one that carries the latest time
/// stands for all those, so their rows can go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Carried {
    through: Timestamp,
    units: u64,
}

impl Grant {
    /// A grant of `credit` units at `now`.
    pub fn new(credit: u64, now: Timestamp) -> Self {
        Self { credit, granted: now, is_ended: false, carried: Carried::default() }
    }
}

/// The grants among the adjustments of one key.
#[derive(Clone, Copy)]
pub(crate) struct Grants<'a>(pub &'a [Arc<Adjustment>]);

impl<'a> Grants<'a> {
    fn all(self) -> impl Iterator<Item = (&'a Adjustment, &'a Grant)> {
        self.0.iter().filter_map(|it| match &it.change {
            Change::Credit { grant, .. } => Some((&**it, grant)),
            _ => None,
        })
    }

    fn carried(self) -> Option<Carried> {
        self.all().map(|(_, grant)| grant.carried).max()
    }

    /// All that was granted, but for what `is_left_out`. `None` if the key has no grant.
    fn sum(self, is_left_out: impl Fn(&Adjustment, &Grant) -> bool) -> Option<u64> {
        let carried = self.carried()?;
        let later = self
            .all()
            .filter(|(it, grant)| grant.granted > carried.through && !is_left_out(it, grant));
        Some(later.fold(carried.units, |sum, (_, grant)| sum.saturating_add(grant.credit)))
    }

    pub fn total(self) -> Option<u64> {
        self.sum(|_, _| false)
    }

    /// Has `new` carry the old grants that `spent` has used up, and gives their rows.
    pub fn hand_over(self, new: &mut Grant, spent: u64) -> Vec<&'a Adjustment> {
        let settled = self.all().map(|(_, grant)| grant.granted);
        let settled = settled.filter(|at| {
            *at + SETTLED_AFTER < new.granted && Some(*at) > self.carried().map(|it| it.through)
        });
        let sums = settled.filter_map(|through| {
            Some(Carried { through, units: self.sum(|_, grant| grant.granted > through)? })
        });
        new.carried =
            sums.filter(|it| it.units <= spent).max().or(self.carried()).unwrap_or_default();
        self.all()
            .filter(|(_, grant)| grant.granted <= new.carried.through)
            .map(|(it, _)| it)
            .collect()
    }

    /// What `grant`, whose row has this `id`, becomes when it is ended.
    pub fn cut_short(self, id: &str, grant: Grant, spent: u64) -> Grant {
        let earlier = self.sum(|it, other| (other.granted, &*it.id) >= (grant.granted, id));
        let credit = spent.saturating_sub(earlier.unwrap_or(0)).min(grant.credit);
        Grant { credit, is_ended: true, ..grant }
    }
}
