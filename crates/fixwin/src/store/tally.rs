//! Counts as they go from one store to another.

use super::change::{CountId, Digest};
use crate::Timestamp;
use crate::rule::RuleId;
use crate::window::Period;

/// The counts of one rule in one period.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sheet {
    pub rule: RuleId,
    pub period: Period,
    pub expires: Timestamp,
    /// Whether each count is read and written together with its aside.
    pub has_asides: bool,
}

/// What is known of whose count it is. Redis needs the digest. A disk needs the key itself, or the
/// columns from a disk that makes the same fingerprints.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Whose {
    /// `None` for a shared counter.
    Key(Option<[u8; 16]>, Digest),
    Stored {
        is_overflow: bool,
        owner: i64,
        digest: Option<Digest>,
    },
}

impl Whose {
    pub fn key(key: Option<[u8; 16]>) -> Self {
        Self::Key(key, key.map_or(Digest::SHARED, |key| Digest::of_key(&key)))
    }

    pub fn digest(self) -> Option<Digest> {
        match self {
            Self::Key(_, digest) => Some(digest),
            Self::Stored { digest, .. } => digest,
        }
    }
}

/// A count and its aside.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tally {
    pub sheet: Sheet,
    pub whose: Whose,
    pub units: [u64; 2],
}

impl Tally {
    /// The rule of the count, and then that of its aside if that goes with it.
    pub fn rules(&self) -> impl Iterator<Item = RuleId> + use<> {
        let Sheet { rule, has_asides, .. } = self.sheet;
        std::iter::once(rule).chain(has_asides.then(|| rule.aside()))
    }

    pub fn ids(&self) -> impl Iterator<Item = CountId> + use<> {
        let (key, start) = (self.whose.digest(), self.sheet.period.start);
        self.rules().filter_map(move |rule| Some(CountId { key: key?, rule, start }))
    }

    /// What a store that holds `held` must be raised to, for the higher of the two bills. To raise the
    /// count and the aside each by itself would bill twice what only one of the stores has reset.
    pub fn merged_with(self, [held, held_aside]: [u64; 2]) -> Self {
        let bill = self.units[0].saturating_add(self.units[1]);
        let count = held.max(bill.saturating_sub(held_aside.max(self.units[1])));
        Self { units: [count, held_aside.max(bill.saturating_sub(count))], ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_gives_the_higher_bill_and_lowers_nothing() {
        let (start, end) = (Timestamp(0), Timestamp(1));
        let sheet = Sheet {
            rule: RuleId(0),
            period: Period { start, end },
            expires: end,
            has_asides: true,
        };
        let pairs = || (0..25).map(|number| [number / 5, number % 5]);
        for (units, held) in pairs().flat_map(|units| pairs().map(move |held| (units, held))) {
            let tally = Tally { sheet, whose: Whose::key(None), units };
            let merged = tally.merged_with(held).units;
            assert_eq!(merged[0] + merged[1], (units[0] + units[1]).max(held[0] + held[1]));
            assert!(merged[0] >= held[0] && merged[1] >= held[1]);
            assert_eq!(tally.merged_with(merged).units, merged);
            assert_eq!(tally.merged_with([0, 0]).units, units);
        }
    }
}
