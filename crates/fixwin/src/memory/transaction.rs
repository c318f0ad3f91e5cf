use super::counters::{Counters, shard_of};
use crate::charge::Role;
use crate::{Charge, Decision, PerCharge, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Spend,
    Peek,
}

/// Spends every charge or none. `counters` holds the rule's counters for each charge.
#[inline]
pub(crate) fn transact(
    charges: &[Charge<'_>],
    counters: &[&Counters],
    now: Timestamp,
    action: Action,
) -> Decision {
    if let ([charge], [counters], Action::Spend) = (charges, counters, action)
        && charge.role != Role::Alternative
        && let Some(usage) = counters.check_known_key(charge, now)
    {
        return Decision::of_one(usage, now);
    }
    under_all_locks(charges, counters, now, action)
}

/// Holds every lock from the first reading to the last write. Reserving and rolling back instead
/// would let other requests be refused by capacity that nobody used.
fn under_all_locks(
    charges: &[Charge<'_>],
    counters: &[&Counters],
    now: Timestamp,
    action: Action,
) -> Decision {
    // Declared before the guards, so that it is freed after they are released.
    let mut retired = Vec::new();
    let each = || 0..charges.len();
    let keys: PerCharge<_> = each().map(|i| counters[i].fingerprint(&charges[i])).collect();
    let lock_of = |i: usize| (charges[i].rule.id, shard_of(keys[i]));

    // Ascending order, so two requests cannot wait on each other.
    let mut order: PerCharge<usize> = each().collect();
    order.sort_unstable_by_key(|&i| lock_of(i));
    let mut guards = PerCharge::new();
    let mut guard_of = PerCharge::from_elem(0, charges.len());
    for sharing in order.chunk_by(|&a, &b| lock_of(a) == lock_of(b)) {
        sharing.iter().for_each(|&i| guard_of[i] = guards.len());
        guards.push(counters[sharing[0]].lock(keys[sharing[0]]));
    }

    let readings = each().map(|i| counters[i].read(&mut guards[guard_of[i]], keys[i], now));
    let mut decision = Decision::judge(charges, readings, now);
    if action == Action::Spend {
        decision.spend(charges);
        for (i, usage) in
            decision.usages().iter().enumerate().filter(|(_, usage)| usage.spent() > 0)
        {
            let shard = &mut guards[guard_of[i]];
            counters[i].add(shard, keys[i], &charges[i], usage.counted_at(), &mut retired);
        }
    }
    decision
}
