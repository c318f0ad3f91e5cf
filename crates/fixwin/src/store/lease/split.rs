//! A check whose charges are covered partly by leases, and partly by Redis.

use super::{Leases, Lender};
use crate::store::Mode;
use crate::{Charge, Decision, PerCharge, Reason, Timestamp, Usage};

/// The leases go first, because what they gave can be put back at no cost if Redis refuses the rest.
pub(crate) struct Split<'a> {
    /// For each charge, its usage if a lease covered it.
    leased: PerCharge<Option<Usage>>,
    /// The other charges, for Redis to decide.
    pub rest: Vec<Charge<'a>>,
    mode: Mode,
}

impl Leases {
    pub(crate) fn split<'a>(
        &self,
        charges: &[Charge<'a>],
        mode: Mode,
        now: Timestamp,
        lender: &impl Lender,
    ) -> Split<'a> {
        let mut split = Split { leased: PerCharge::new(), rest: Vec::new(), mode };
        for charge in charges {
            let usage = self.take(charge, mode, now, lender);
            split.leased.push(usage);
            if usage.is_none() {
                split.rest.push(*charge);
            }
        }
        split
    }

    /// The decision on all of `charges`, given the one on the `rest` of their split.
    pub(crate) fn join(
        &self,
        charges: &[Charge<'_>],
        split: &Split<'_>,
        rest: Decision,
        now: Timestamp,
        lender: &impl Lender,
    ) -> Decision {
        if split.mode == Mode::Spend && !rest.is_degraded() {
            for (charge, usage) in split.rest.iter().zip(rest.usages()) {
                self.observe(charge, usage, now, lender);
            }
        }
        if !rest.is_allowed() {
            self.abandon(charges, split, now, lender);
        }
        if split.rest.len() == charges.len() || rest.reason() == Some(Reason::StoreDown) {
            return rest;
        }
        let mut rest_usages = rest.usages().iter().copied();
        let usage_of = |(charge, leased): (&Charge<'_>, &Option<Usage>)| {
            let Some(mut usage) = *leased else {
                // There are none if an outage let the rest through uncounted.
                return rest_usages.next().unwrap_or_else(|| Usage::uncounted(charge, now));
            };
            if !rest.is_allowed() {
                usage.unspend();
            }
            usage
        };
        let usages: PerCharge<_> = charges.iter().zip(&split.leased).map(usage_of).collect();
        let whole = Decision::of(&usages, rest.at());
        if rest.is_degraded() { whole.degrade() } else { whole }
    }

    /// Puts back all that the leases gave to `split`.
    pub(crate) fn abandon(
        &self,
        charges: &[Charge<'_>],
        split: &Split<'_>,
        now: Timestamp,
        lender: &impl Lender,
    ) {
        for (charge, usage) in charges.iter().zip(&split.leased) {
            if let Some(usage) = usage.filter(|usage| usage.spent() > 0) {
                self.put_back(charge, &usage, now, lender);
            }
        }
    }
}
