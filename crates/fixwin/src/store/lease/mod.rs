//! Leases: a node spends a block of units in Redis ahead of need, and hands them out by itself.
//!
//! A block is an ordinary check with a large cost, and giving it back is an ordinary refund. So
//! every unit that a node holds is already in Redis's count, and the limit cannot be passed. A lease
//! only ever allows: a charge that it cannot cover goes to Redis, as if there were no lease.
//!
//! `state` is one lease, sized by its `demand`. `table` holds a node's leases, and `split` divides a
//! check between them and Redis. None of these reads a clock or does I/O, so `simulator::fleet` can run
//! them. `resilient::leasing` joins them to a store.

mod demand;

mod split;
mod state;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use split::Split;
pub(crate) use table::Leases;

use crate::{Charge, Refund};

/// Where leased units come from. It is called under a lease's lock, so it only starts the work.
pub(crate) trait Lender {
    /// Checks `block`, and later reports the result to [`Leases::refilled`], once.
    fn ask_for(&self, block: &Charge<'_>);

    /// Makes the refund at most once.
    fn give_back(&self, refund: Refund<'_>);
}
