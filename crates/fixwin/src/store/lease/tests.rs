//! One node on virtual time, whose messages to Redis take none.

use std::cell::{Cell, RefCell};

use super::table::MAX_LEASES;
use super::{Leases, Lender};
use crate::charge::OwnedCharge;
use crate::store::Mode;
use crate::{Charge, Decision, MemoryStore, Refund, Rule, Timestamp};

#[derive(Default)]
struct Node {
    redis: MemoryStore,
    leases: Leases,
    asked: RefCell<Vec<(OwnedCharge, u64)>>,
    now: Cell<Timestamp>,
    calls: Cell<u64>,
}

impl Lender for Node {
    fn ask_for(&self, block: &Charge<'_>) {
        self.asked.borrow_mut().push((OwnedCharge::of(block), block.cost));
    }

    fn give_back(&self, refund: Refund<'_>) {
        self.redis.refund(&[refund]);
    }
}

impl Node {
    fn ask_redis(&self, charges: &[Charge<'_>]) -> Decision {
        self.calls.set(self.calls.get() + u64::from(!charges.is_empty()));
        self.redis.check_at(charges, self.now.get())
    }

    fn check(&self, charges: &[Charge<'_>]) -> Decision {
        let now = self.now.get();
        let split = self.leases.split(charges, Mode::Spend, now, self);
        let decision = self.leases.join(charges, &split, self.ask_redis(&split.rest), now, self);
        for (counter, units) in self.asked.take() {
            let block = counter.charge().cost(units);
            self.leases.refilled(&block, self.ask_redis(&[block]).usages().first(), now);
        }
        decision
    }

    /// How many of `times` checks pass.
    fn passes(&self, charge: Charge<'_>, times: u64) -> u64 {
        (0..times).filter(|_| self.check(&[charge]).is_allowed()).count() as u64
    }

    fn stored(&self, charge: Charge<'_>) -> u64 {
        self.redis.peek_at(&[charge], self.now.get()).usages()[0].used()
    }

    fn sweep_at(&self, millis: u64) {
        self.now.set(Timestamp(millis));
        self.leases.sweep(self.now.get(), self);
    }
}

fn leased(limit: &str) -> Rule {
    Rule::new("global", limit.parse().unwrap()).lease().unwrap()
}

#[test]
fn lone_node_decides_as_memory_does() {
    let plain = leased("5000/1m");
    for rule in [plain.clone(), plain.clone().stagger().unwrap(), plain.newcomers(1)] {
        let (node, memory) = (Node::default(), MemoryStore::new());
        let user = Rule::new("user", "700/1m".parse().unwrap());
        for turn in 0..30_000_u64 {
            let now = Timestamp(turn * 4);
            node.now.set(now);
            let charges = [rule.key("all").cost(1 + turn % 3), user.key(turn % 7 / 3)];
            let charges = &charges[..1 + usize::from(turn % 5 > 0)];
            assert_eq!(node.check(charges), memory.check_at(charges, now), "turn {turn}");
        }
    }
}

#[test]
fn block_follows_demand_and_shrinks_as_the_counter_fills() {
    let (node, rule) = (Node::default(), leased("100000/1h"));
    for allowed in 1..=100_000 {
        assert!(node.check(&[rule.shared()]).is_allowed());
        let held = node.stored(rule.shared()) - allowed;
        assert!(held <= allowed && held <= (100_000 - allowed) / 8, "{held} after {allowed}");
    }
    assert!(node.calls.get() < 300, "{:?}", node.calls);
    assert_eq!(node.passes(rule.shared(), 10), 0);
}

#[test]
fn quiet_key_holds_nothing() {
    let (node, rule) = (Node::default(), leased("100000/1h"));
    for allowed in 1..100 {
        node.sweep_at(allowed * 100);
        assert_eq!((node.passes(rule.shared(), 1), node.stored(rule.shared())), (1, allowed));
    }
}

#[test]
fn idle_lease_is_given_back_and_forgotten() {
    let (node, rule) = (Node::default(), leased("100000/1h"));
    node.passes(rule.shared(), 1000);
    node.sweep_at(999);
    assert!(node.stored(rule.shared()) > 1000);
    node.sweep_at(1000);
    assert_eq!((node.stored(rule.shared()), node.leases.len()), (1000, 0));
}

#[test]
fn lease_ends_with_its_window() {
    let (node, rule) = (Node::default(), leased("8000/1s"));
    node.sweep_at(500);
    node.passes(rule.shared(), 1000);
    node.sweep_at(1000);
    assert_eq!(node.passes(rule.shared(), 10_000), 8000);
}

#[test]
fn lower_limit_holds_at_once() {
    let (node, rule) = (Node::default(), leased("100000/1h"));
    node.passes(rule.shared(), 1000);
    let lowered = rule.shared().limit(1100);
    assert_eq!(node.passes(lowered, 1000), 0);
    node.sweep_at(1000);
    assert_eq!(node.passes(lowered, 1000), 100);
}

#[test]
fn large_cost_gets_the_held_units_too() {
    let (node, rule) = (Node::default(), leased("10000/1h"));
    node.passes(rule.shared(), 1000);
    assert_eq!(node.passes(rule.shared().cost(9000), 2), 1);
}

#[test]
fn count_raised_past_the_limit_stops_the_lease_at_its_next_refill() {
    let (node, rule) = (Node::default(), leased("10000/1h"));
    node.passes(rule.shared(), 1000);
    let held = node.stored(rule.shared()) - 1000;
    assert!(node.ask_redis(&[rule.shared().limit(99_000).cost(50_000)]).is_allowed());
    assert!(node.passes(rule.shared(), 1000) < held);
}

#[test]
fn reset_here_is_exact_and_elsewhere_adds_at_most_a_block() {
    for is_here in [true, false] {
        let (node, rule) = (Node::default(), leased("10000/1h"));
        node.passes(rule.shared(), 1000);
        let held = node.stored(rule.shared()) - 1000;
        if is_here {
            node.leases.end_of(&rule.shared(), node.now.get(), &node);
        }
        node.redis.refund(&[Refund::everything(&rule.shared(), node.now.get())]);
        let extra = node.passes(rule.shared(), 20_000) - 10_000;
        assert!(if is_here { extra == 0 } else { extra < held }, "{extra} of {held}");
    }
}

#[test]
fn gates_and_alternatives_go_to_redis() {
    let (node, rule) = (Node::default(), leased("10000/1h"));
    node.passes(rule.shared(), 1000);
    let before = node.calls.get();
    node.passes(rule.shared().gate(), 10);
    node.passes(rule.shared().alternative(), 10);
    assert_eq!(node.calls.get() - before, 20);
}

#[test]
fn table_is_bounded_and_keys_beyond_it_are_still_limited() {
    let (node, rule) = (Node::default(), leased("1/1h"));
    assert!((0..2 * MAX_LEASES as u64).all(|key| node.passes(rule.key(key), 2) == 1));
    assert_eq!(node.leases.len(), MAX_LEASES);
}
