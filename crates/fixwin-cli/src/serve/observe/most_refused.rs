use std::cmp::Reverse;

use fixwin::policy::{KeyDigest, PlannedCharge};

const CAPACITY: usize = 64;
pub const FORGET_AFTER_SECONDS: u32 = 600;

/// The keys refused most often, in bounded memory. This is the Space-Saving algorithm: a key that
/// has more than one in 64 of the refusals is sure to be here.
#[derive(Debug, Default)]
pub struct MostRefused(Vec<Offender>);

#[derive(Debug, Clone)]
pub struct Offender {
    key: Option<KeyDigest>,
    pub charge: PlannedCharge,
    /// The refusals since it was listed; it may have had more before.
    pub refused: u64,
    /// Its refusals plus the weight of the key that it displaced. The lightest key is displaced next.
    weight: u64,
    quiet_seconds: u32,
}

impl MostRefused {
    pub fn add(&mut self, charge: &PlannedCharge) {
        let key = charge.key.digest();
        if let Some(known) = self.0.iter_mut().find(|offender| offender.key == key) {
            known.refused += 1;
            known.weight += 1;
            known.quiet_seconds = 0;
            return;
        }
        let lightest = (0..self.0.len())
            .min_by_key(|&index| self.0[index].weight)
            .filter(|_| self.0.len() == CAPACITY);
        let inherited = lightest.map_or(0, |index| self.0.swap_remove(index).weight);
        self.0.push(Offender {
            key,
            charge: charge.to_keep(),
            refused: 1,
            weight: inherited + 1,
            quiet_seconds: 0,
        });
    }

    /// Call once a second.
    pub fn age(&mut self) {
        self.0.iter_mut().for_each(|offender| offender.quiet_seconds += 1);
        self.0.retain(|offender| offender.quiet_seconds < FORGET_AFTER_SECONDS);
    }

    pub fn top(&self, count: usize) -> Vec<Offender> {
        let mut offenders = self.0.clone();
        offenders.sort_by_key(|offender| Reverse(offender.refused));
        offenders.truncate(count);
        offenders
    }
}

#[cfg(test)]
mod tests {
    use fixwin::policy::{CounterKey, PolicyRule};
    use fixwin::{Limit, Rule};

    use super::*;

    #[test]
    fn heavy_key_stands_out_of_a_flood_until_it_goes_quiet() {
        let mut list = MostRefused::default();
        let rule = PolicyRule::new(Rule::new("core", Limit::per_day(1))).into();
        for turn in 1..=10_000_u128 {
            let key = if turn % 20 == 0 { 0 } else { turn };
            list.add(&PlannedCharge::new(
                &rule,
                CounterKey::Labelled(key.to_be_bytes(), key.to_string().into()),
            ));
        }
        assert_eq!(
            (list.top(1)[0].charge.key_label().as_str(), list.top(1)[0].refused, list.0.len()),
            ("0", 500, CAPACITY)
        );
        (0..FORGET_AFTER_SECONDS).for_each(|_| list.age());
        assert!(list.top(1).is_empty());
    }
}
