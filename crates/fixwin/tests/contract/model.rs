//! Random histories, against a model that is too simple to be wrong.

use std::cell::Cell;
use std::collections::HashMap;

use fixwin::{Limit, Refund, Rule, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::store::Store;

crate::on_every_store!(agrees_with_the_model);

/// A rule, its key and its window's number.
type Counter = (usize, u64, u64);

#[derive(Default)]
struct Model(HashMap<Counter, u64>);

impl Model {
    /// Each charge is a counter, its limit, and whether it is in shadow.
    fn check(&mut self, charges: &[(Counter, u64, bool)], cost: u64) -> (bool, Vec<u64>) {
        let fits: Vec<_> = charges
            .iter()
            .map(|(c, limit, _)| *self.0.entry(*c).or_default() + cost <= *limit)
            .collect();
        let allowed = charges.iter().zip(&fits).all(|((_, _, shadow), fits)| *fits || *shadow);
        for ((counter, ..), _) in charges.iter().zip(&fits).filter(|(_, fits)| allowed && **fits) {
            *self.0.get_mut(counter).unwrap() += cost;
        }
        (allowed, charges.iter().map(|(counter, ..)| self.0[counter]).collect())
    }
}

pub fn seeded_runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })
}

fn agrees_with_the_model(store: &Store) {
    let shapes = prop::collection::vec(
        (0..12_u64, 1..5_u64, prop::bool::weighted(0.2), any::<bool>()),
        1..4,
    );
    let steps = prop::collection::vec((0..700_u64, 0..3_u64, 1..4_u64, 0..10_u8), 1..60);
    let case = Cell::new(0);
    let outcome = seeded_runner(60).run(&(shapes, steps), |(shapes, steps)| {
        let case = case.replace(case.get() + 1);
        let build = |(index, &(limit, secs, shadow, _))| {
            Rule::new(
                format!("{case}.{index}"),
                format!("{limit}/{secs}s").parse::<Limit>().unwrap(),
            )
            .shadow(shadow)
        };
        let rules: Vec<_> = shapes.iter().enumerate().map(build).collect();
        let (mut model, mut now) = (Model::default(), 0);
        for (pause, user, cost, action) in steps {
            now += pause;
            let (mut charges, mut modelled) = (Vec::new(), Vec::new());
            for (index, &(limit, secs, shadow, keyed)) in shapes.iter().enumerate() {
                charges.push(
                    if keyed { rules[index].key(user) } else { rules[index].shared() }.cost(cost),
                );
                modelled.push((
                    (index, if keyed { user } else { 0 }, now / (secs * 1000)),
                    limit,
                    shadow,
                ));
            }
            match action {
                0 => {
                    store.refund(&[Refund::new(charges[0], Timestamp::from_millis(now))]);
                    model
                        .0
                        .entry(modelled[0].0)
                        .and_modify(|used| *used = used.saturating_sub(cost));
                }
                1 => {
                    store.reset(charges[0], now);
                    model.0.remove(&modelled[0].0);
                }
                _ => {
                    let (allowed, used) = model.check(&modelled, cost);
                    prop_assert_eq!(store.peek(&charges, now).is_allowed(), allowed);
                    let decision = store.check(&charges, now);
                    prop_assert_eq!(decision.is_allowed(), allowed);
                    prop_assert_eq!(
                        decision.usages().iter().map(|usage| usage.used()).collect::<Vec<_>>(),
                        used
                    );
                }
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
