//! Many nodes on virtual time, each with the real lease code. A memory store stands for Redis, and
//! every message to it and from it is delayed.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::charge::RefundTarget;
use crate::store::Mode;
use crate::store::lease::{Leases, Lender, Split};
use crate::{Charge, Decision, MemoryStore, Refund, Rule, Timestamp};

const START: u64 = 1_200_000;
const SWEEP_MILLIS: u64 = 200;

#[derive(Clone, Copy)]
struct Scenario {
    nodes: usize,
    limit: u64,
    window_secs: u64,
    windows: u64,
    requests_per_milli: u64,
    max_cost: u64,
    /// Each way.
    max_delay: u64,
    /// How often the busiest nodes become the quietest.
    shift_millis: u64,
    /// Crashes, lost replies, stalls, refunds, a second rule, and nodes that do not lease.
    has_trouble: bool,
}

const FLEET: Scenario = Scenario {
    nodes: 100,
    limit: 20_000,
    window_secs: 1,
    windows: 4,
    requests_per_milli: 30,
    max_cost: 1,
    max_delay: 3,
    shift_millis: u64::MAX,
    has_trouble: false,
};

#[derive(Default)]
struct Node {
    leases: Leases,
    /// Rises with each crash. A reply to an earlier life is lost.
    life: u32,
    /// How far its estimate of Redis's time is behind.
    lag: u64,
    outbox: Outbox,
}

#[derive(Default)]
struct Outbox {
    blocks: RefCell<Vec<u64>>,
    refunds: RefCell<Vec<(u64, Timestamp)>>,
}

impl Lender for Outbox {
    fn ask_for(&self, block: &Charge<'_>) {
        self.blocks.borrow_mut().push(block.cost);
    }

    fn give_back(&self, refund: Refund<'_>) {
        let (RefundTarget::PeriodAt(at) | RefundTarget::CountingAt(at)) = refund.target;
        self.refunds.borrow_mut().push((refund.charge.cost, at));
    }
}

enum Question<'r> {
    Check(Vec<Charge<'r>>, Box<Split<'r>>),
    Block(Charge<'r>),
}

enum Message<'r> {
    Question(Question<'r>),
    Answer(Question<'r>, Box<Decision>),
    Refund(u64, Timestamp),
}

#[derive(Debug, Default)]
struct Outcome {
    /// For each window, the units that requests got and kept.
    granted: BTreeMap<u64, u64>,
    requests: u64,
    /// Requests whose charge a lease covered.
    leased: u64,
    redis_calls: u64,
}

struct Simulation<'r> {
    scenario: Scenario,
    /// The leased rule, the same without a lease, and a rule for each user.
    rules: &'r [Rule; 3],
    redis: MemoryStore,
    nodes: Vec<Node>,
    /// By time of arrival, each with its node and that node's life.
    messages: BTreeMap<u64, Vec<(usize, u32, Message<'r>)>>,
    now: u64,
    random: SmallRng,
    outcome: Outcome,
}

fn simulate(scenario: Scenario, seed: u64) -> Outcome {
    let limit = |amount| format!("{amount}/{}s", scenario.window_secs).parse().unwrap();
    let plain = Rule::new("global", limit(scenario.limit));
    let rules = [plain.clone().lease().unwrap(), plain, Rule::new("user", limit(100))];
    let mut random = SmallRng::seed_from_u64(seed);
    let node = |_| Node { lag: random.random_range(0..3), ..Node::default() };
    let mut simulation = Simulation {
        scenario,
        rules: &rules,
        redis: MemoryStore::new(),
        nodes: (0..scenario.nodes).map(node).collect(),
        messages: BTreeMap::new(),
        now: START,
        random,
        outcome: Outcome::default(),
    };
    let end = START + scenario.windows * scenario.window_secs * 1000;
    while simulation.now < end || !simulation.messages.is_empty() {
        simulation.step(simulation.now < end);
    }
    // A lagging node starts in the window before the first, and a late check ends up after the last.
    simulation.outcome.granted.retain(|window_end, _| (START + 1..=end).contains(window_end));
    assert_eq!(simulation.outcome.granted.len() as u64, scenario.windows);
    simulation.outcome
}

impl<'r> Simulation<'r> {
    fn step(&mut self, has_traffic: bool) {
        for (index, life, message) in self.messages.remove(&self.now).unwrap_or_default() {
            self.deliver(index, life, message);
        }
        if has_traffic {
            (0..self.scenario.requests_per_milli).for_each(|_| self.request());
        }
        for index in 0..self.nodes.len() {
            if (self.now + index as u64).is_multiple_of(SWEEP_MILLIS) {
                let node = &self.nodes[index];
                node.leases.sweep(self.time_at(index), &node.outbox);
                self.empty_outbox(index);
            }
        }
        if self.trouble(0.01) {
            let index = self.skewed_node();
            self.nodes[index] = Node { life: self.nodes[index].life + 1, ..Node::default() };
        }
        self.now += 1;
    }

    fn request(&mut self) {
        let [leased, plain, user] = self.rules;
        let index = self.skewed_node();
        let rule = if self.scenario.has_trouble && index % 10 == 9 { plain } else { leased };
        let cost = self.random.random_range(1..=self.scenario.max_cost);
        let mut charges = vec![rule.shared().cost(cost)];
        if self.trouble(0.2) {
            charges.push(user.key(self.random.random_range(0..20_u64)));
        }
        let (node, now) = (&self.nodes[index], self.time_at(index));
        let split = node.leases.split(&charges, Mode::Spend, now, &node.outbox);
        self.outcome.requests += 1;
        self.outcome.leased += u64::from(split.rest.len() < charges.len());
        if split.rest.is_empty() {
            self.finish(index, &charges, &split, Decision::uncounted(true, now));
        } else {
            self.send(index, Message::Question(Question::Check(charges, split.into())));
        }
        self.empty_outbox(index);
    }

    fn deliver(&mut self, index: usize, life: u32, message: Message<'r>) {
        match message {
            Message::Refund(units, at) => {
                self.outcome.redis_calls += 1;
                self.redis.refund(&[Refund::new(self.rules[0].shared().cost(units), at)]);
            }
            Message::Question(question) => {
                self.outcome.redis_calls += 1;
                let decision = match &question {
                    Question::Check(_, split) => {
                        self.redis.check_at(&split.rest, Timestamp(self.now))
                    }
                    Question::Block(block) => self.redis.check_at(&[*block], Timestamp(self.now)),
                };
                if life == self.nodes[index].life {
                    self.send(index, Message::Answer(question, decision.into()));
                }
            }
            Message::Answer(..) if life != self.nodes[index].life => {}
            Message::Answer(Question::Check(charges, split), rest) => {
                self.finish(index, &charges, &split, *rest);
            }
            Message::Answer(Question::Block(block), decision) => {
                let answer = decision.usages().first().filter(|_| !self.trouble(0.02));
                self.nodes[index].leases.refilled(&block, answer, self.time_at(index));
            }
        }
        self.empty_outbox(index);
    }

    fn finish(&mut self, index: usize, charges: &[Charge<'r>], split: &Split<'r>, rest: Decision) {
        let (node, now) = (&self.nodes[index], self.time_at(index));
        let decision = node.leases.join(charges, split, rest, now, &node.outbox);
        for (charge, usage) in charges.iter().zip(decision.usages()) {
            assert_eq!(usage.spent(), if decision.is_allowed() { charge.cost } else { 0 });
        }
        let usage = decision.usages()[0];
        assert!(
            decision.at() < usage.reset() || !split.rest.is_empty(),
            "a lease outlived its window"
        );
        if usage.spent() > 0 && self.trouble(0.02) {
            self.send(index, Message::Refund(usage.spent(), usage.counted_at()));
        } else {
            *self.outcome.granted.entry(usage.reset().0).or_default() += usage.spent();
        }
    }

    fn empty_outbox(&mut self, index: usize) {
        for (units, at) in self.nodes[index].outbox.refunds.take() {
            self.send(index, Message::Refund(units, at));
        }
        for units in self.nodes[index].outbox.blocks.take() {
            let block = self.rules[0].shared().cost(units);
            self.send(index, Message::Question(Question::Block(block)));
        }
    }

    fn send(&mut self, index: usize, message: Message<'r>) {
        let longest = if self.trouble(0.01) { 1500 } else { self.scenario.max_delay };
        let arrival = self.now + self.random.random_range(1..=longest);
        self.messages.entry(arrival).or_default().push((index, self.nodes[index].life, message));
    }

    /// Of 100 nodes, the busiest gets a fifth of the traffic, and the quietest a three-hundredth.
    fn skewed_node(&mut self) -> usize {
        let rank = (self.random.random::<f64>().powi(3) * self.nodes.len() as f64) as usize;
        let shifts = ((self.now - START) / self.scenario.shift_millis) as usize;
        (rank + shifts * 7) % self.nodes.len()
    }

    fn trouble(&mut self, chance: f64) -> bool {
        self.scenario.has_trouble && self.random.random_bool(chance)
    }

    fn time_at(&self, index: usize) -> Timestamp {
        Timestamp(self.now - self.nodes[index].lag)
    }
}

#[test]
fn no_window_passes_the_limit_through_delays_and_crashes() {
    for seed in 0..12 {
        let (window_secs, max_cost) = (1 + seed % 2, 1 + seed % 4 * 3);
        let demand = FLEET.requests_per_milli * 1000 * window_secs * (1 + max_cost) / 2;
        let scenario = Scenario {
            limit: demand * [25, 50, 75][seed as usize % 3] / 100,
            window_secs,
            max_cost,
            max_delay: 1 + seed * 4,
            shift_millis: 700,
            has_trouble: true,
            ..FLEET
        };
        let outcome = simulate(scenario, seed);
        let granted = || outcome.granted.values();
        assert!(granted().all(|units| *units <= scenario.limit), "seed {seed}: {outcome:?}");
        assert!(outcome.leased > 1000, "seed {seed}: {outcome:?}");
    }
}

#[test]
fn nearly_all_of_the_limit_is_granted_when_demand_exceeds_it() {
    let moving = Scenario { window_secs: 10, windows: 1, shift_millis: 900, ..FLEET };
    let scenarios = [
        FLEET,
        Scenario { limit: 29_000, ..FLEET },
        Scenario { limit: 2000, ..FLEET },
        Scenario { limit: 120_000, max_cost: 9, ..FLEET },
        Scenario { nodes: 3, limit: 29_000, ..FLEET },
        Scenario { limit: 200_000, ..moving },
        Scenario { limit: 290_000, ..moving },
    ];
    for (seed, scenario) in (0..).zip(scenarios) {
        let outcome = simulate(scenario, seed);
        let nearly_all = scenario.limit * 99 / 100..=scenario.limit;
        println!("{outcome:?} of {}", scenario.limit);
        let is_met = outcome.granted.values().all(|units| nearly_all.contains(units));
        assert!(is_met, "seed {seed}: {outcome:?}");
    }
}

#[test]
fn hot_key_needs_a_fiftieth_of_the_calls() {
    for (window_secs, windows) in [(1, 10), (10, 1)] {
        let limit = 100_000 * window_secs;
        let outcome = simulate(Scenario { nodes: 3, limit, window_secs, windows, ..FLEET }, 0);
        assert!(outcome.redis_calls * 50 <= outcome.requests, "{outcome:?}");
    }
}
