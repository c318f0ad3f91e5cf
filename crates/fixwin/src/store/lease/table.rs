//! A node's leases.

use std::collections::hash_map::Entry;
use std::fmt;
use std::hash::{BuildHasher, Hasher};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::Lender;
use super::state::Lease;
use crate::charge::{OwnedCharge, Role};
use crate::store::Mode;
use crate::{Charge, Key, Refund, Timestamp, Usage};

const SHARDS: usize = 16;
/// Redis decides for the counters that find no room.
pub(crate) const MAX_LEASES: usize = 16_384;
const MAX_KEY_BYTES: usize = 256;

/// There is one lease for each counter and limit. So units that were taken under one limit are never
/// spent under a lower one, be that a reload's, an override's or the key's own.
#[derive(Default)]
pub(crate) struct Leases {
    hasher: RandomState,
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
}

/// By hash. Of two counters with one hash, the second gets no lease.
type Shard = HashMap<u64, (OwnedCharge, Lease)>;

/// A gate asks about the whole count, and alternatives are weighed together, so Redis decides those.
#[inline(always)]
fn can_be_leased(charge: &Charge<'_>) -> bool {
    charge.rule.is_leased && !charge.is_gate() && charge.role != Role::Alternative
}

impl Leases {
    /// See [`Lease::take`].
    #[inline(always)]
    pub(crate) fn take(
        &self,
        charge: &Charge<'_>,
        mode: Mode,
        now: Timestamp,
        lender: &impl Lender,
    ) -> Option<Usage> {
        if !can_be_leased(charge) {
            return None;
        }
        self.with_lease(
            charge,
            #[inline(always)]
            |lease| lease.take(charge, mode, now, lender),
        )?
    }

    /// Undoes the [`take`](Self::take) that gave `usage`.
    pub(crate) fn put_back(
        &self,
        charge: &Charge<'_>,
        usage: &Usage,
        now: Timestamp,
        lender: &impl Lender,
    ) {
        if self.with_lease(charge, |lease| lease.put_back(charge, usage, now)) != Some(true) {
            lender.give_back(Refund::new(*charge, usage.counted_at()));
        }
    }

    /// Learns from a charge that Redis decided. The first that it allows starts an empty lease.
    pub(crate) fn observe(
        &self,
        charge: &Charge<'_>,
        usage: &Usage,
        now: Timestamp,
        lender: &impl Lender,
    ) {
        let is_long = |key: Key<'_>| key.as_bytes().len() > MAX_KEY_BYTES;
        if !can_be_leased(charge) || charge.key.is_some_and(is_long) {
            return;
        }
        let hash = self.hash(charge);
        let mut shard = self.shards[hash as usize % SHARDS].lock();
        let may_start = usage.spent() > 0 && shard.len() < MAX_LEASES / SHARDS;
        let (counter, lease) = match shard.entry(hash) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if may_start => {
                entry.insert((OwnedCharge::of(charge), Lease::default()))
            }
            Entry::Vacant(_) => return,
        };
        if counter.is_of(charge) {
            lease.observe(charge, usage, now, lender);
        }
    }

    /// See [`Lease::refilled`].
    pub(crate) fn refilled(&self, block: &Charge<'_>, answer: Option<&Usage>, now: Timestamp) {
        self.with_lease(block, |lease| lease.refilled(block, answer, now));
    }

    /// Ends the leases that are past their term.
    pub(crate) fn sweep(&self, now: Timestamp, lender: &impl Lender) {
        self.end(|_, lease| lease.is_past_term(now), now, lender);
    }

    pub(crate) fn end_all(&self, now: Timestamp, lender: &impl Lender) {
        self.end(|_, _| true, now, lender);
    }

    /// Ends the leases of one counter, under any limit.
    pub fn end_of(&self, counter: &Charge<'_>, now: Timestamp, lender: &impl Lender) {
        self.end(|leased, _| leased.charge().has_same_counter(counter), now, lender);
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    fn end(
        &self,
        is_due: impl Fn(&OwnedCharge, &Lease) -> bool,
        now: Timestamp,
        lender: &impl Lender,
    ) {
        for shard in &self.shards {
            shard.lock().retain(|_, (counter, lease)| {
                if !is_due(counter, lease) {
                    return true;
                }
                lease.give_back(&counter.charge(), now, lender);
                // A block that is on its way must find its lease.
                lease.is_refilling()
            });
        }
    }

    #[inline(always)]
    fn with_lease<T>(&self, charge: &Charge<'_>, work: impl FnOnce(&mut Lease) -> T) -> Option<T> {
        let hash = self.hash(charge);
        let mut shard = self.shards[hash as usize % SHARDS].lock();
        match shard.get_mut(&hash) {
            Some((counter, lease)) if counter.is_of(charge) => Some(work(lease)),
            _ => None,
        }
    }

    #[inline(always)]
    fn hash(&self, charge: &Charge<'_>) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write_u64(charge.rule.id());
        hasher.write_u64(charge.limit);
        if let Some(key) = charge.key {
            hasher.write(key.as_bytes());
        }
        hasher.finish()
    }
}

/// Keys are often tokens, so they stay out of logs.
impl fmt::Debug for Leases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leases").field("len", &self.len()).finish()
    }
}
