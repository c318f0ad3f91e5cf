//! A `Backend` goes on from the counts that it last saw, and Redis gets what it allowed.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use fixwin::{Backend, Charge, OnStoreError, Reason, Rule};
use fixwin_testkit::{Redis, eventually};

use crate::{connect, rule, spend, used, wait};

/// A node whose network to Redis can fail, while Redis keeps its counts.
struct Node {
    backend: Backend,
    network: Arc<Network>,
}

#[derive(Default)]
struct Network {
    is_cut: AtomicBool,
    /// This many corrections reach Redis, and then lose their connection before the reply.
    replies_to_lose: AtomicUsize,
}

impl Node {
    fn start(redis: &Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let network = Arc::new(Network::default());
        let relayed = network.clone();
        let port = redis.port;
        std::thread::spawn(move || {
            for client in listener.incoming().take(1000).flatten() {
                let network = relayed.clone();
                std::thread::spawn(move || network.relay(client, port));
            }
        });
        Self { backend: connect(&url).into(), network }
    }

    fn lose_redis(&self) {
        self.network.is_cut.store(true, SeqCst);
        assert!(wait(self.backend.peek(&[rule("probe", 1).shared()])).is_degraded());
    }

    fn regain_redis(&self) {
        self.network.is_cut.store(false, SeqCst);
        eventually("Redis is back", || self.backend.outage().is_none());
    }

    /// How many of `tries` equal requests pass.
    fn passes(&self, tries: usize, charges: &[Charge<'_>]) -> usize {
        (0..tries).filter(|_| wait(self.backend.check(charges)).is_allowed()).count()
    }
}

impl Network {
    fn relay(&self, mut client: TcpStream, port: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        let mut from_server = server.try_clone()?;
        let mut to_client = client.try_clone()?;
        std::thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
        let mut bytes = [0; 65_536];
        while let length @ 1.. = client.read(&mut bytes)?
            && !self.is_cut.load(SeqCst)
        {
            let is_correction = String::from_utf8_lossy(&bytes[..length]).contains("\ncorrect\r");
            let one_less = |left: usize| left.checked_sub(1);
            if is_correction && self.replies_to_lose.fetch_update(SeqCst, SeqCst, one_less).is_ok()
            {
                client.shutdown(Shutdown::Both)?;
            }
            server.write_all(&bytes[..length])?;
        }
        client.shutdown(Shutdown::Both)
    }
}

#[test]
fn node_goes_on_from_the_last_count_under_every_kind_of_window() {
    let redis = Redis::start("");
    let other_node = connect(&redis.url());
    let node = Node::start(&redis);
    let rules = [
        rule("plain", 10),
        rule("sliding", 10).sliding().unwrap(),
        rule("staggered", 10).stagger().unwrap(),
        rule("guarded", 10).newcomers(5),
    ];
    for rule in &rules {
        assert_eq!(spend(&other_node, rule.key("ann").cost(6)), Ok(6));
        assert_eq!(spend(&other_node, rule.key("spent").cost(10)), Ok(10));
        assert_eq!(
            [node.passes(1, &[rule.key("ann")]), node.passes(1, &[rule.key("spent")])],
            [1, 0]
        );
    }
    node.lose_redis();
    let passes = |rule: &Rule| ["ann", "spent", "new"].map(|key| node.passes(12, &[rule.key(key)]));
    assert_eq!(rules.each_ref().map(passes), [[3, 0, 10]; 4]);

    // These checks come before the next round of catching up, and must not find the old counts.
    node.regain_redis();
    assert_eq!(rules.each_ref().map(passes), [[0; 3]; 4]);
    for rule in &rules {
        assert_eq!(["ann", "spent", "new"].map(|key| used(&other_node, rule.key(key))), [10; 3]);
    }
    assert!(redis.keys().iter().all(|key| redis.run::<i64>(&format!("TTL {key}")) > 0));
}

#[test]
fn counts_are_added_once_though_the_link_fails_again_halfway() {
    let redis = Redis::start("");
    let node = Node::start(&redis);
    let user = rule("user", 5);
    let global = rule("global", 10_000);
    node.lose_redis();
    assert!((0..1000).all(|key| node.passes(2, &[user.key(key), global.shared()]) == 2));

    node.network.replies_to_lose.store(3, SeqCst);
    node.network.is_cut.store(false, SeqCst);
    eventually("all is delivered", || wait(node.backend.flush()).is_ok());
    assert_eq!(node.network.replies_to_lose.load(SeqCst), 0);
    let other_node = connect(&redis.url());
    assert!((0..1000).all(|key| used(&other_node, user.key(key)) == 2));
    assert_eq!(used(&other_node, global.shared()), 2000);
}

#[test]
fn refunds_cross_an_outage_in_both_directions() {
    let redis = Redis::start("");
    let node = Node::start(&redis);
    let core = rule("core", 20);
    let spend = |cost| {
        let charges = [core.key("ann").cost(cost)];
        wait(node.backend.check(&charges)).refunds(&charges)
    };
    let before = spend(1);
    spend(2);
    node.lose_redis();
    let during = spend(4);
    spend(8);
    wait(node.backend.refund(&before)).unwrap();
    assert_eq!(wait(node.backend.peek(&[core.key("ann")])).remaining(), Some(6));
    assert!(wait(node.backend.flush()).is_err());

    node.regain_redis();
    wait(node.backend.refund(&during)).unwrap();
    assert_eq!(used(&connect(&redis.url()), core.key("ann")), 10);
}

#[test]
fn each_rule_has_its_own_choice() {
    let redis = Redis::start("");
    let node = Node::start(&redis);
    node.backend.set_on_store_error(OnStoreError::Allow);
    let burst = rule("burst", 1);
    let quota = rule("quota", 3).on_store_error(OnStoreError::Local);
    let login = rule("login", 9).on_store_error(OnStoreError::Refuse);
    node.lose_redis();

    let refused = wait(node.backend.check(&[quota.key("ann"), login.key("ann")]));
    assert_eq!(refused.reason(), Some(Reason::StoreDown));
    assert_eq!(node.passes(5, &[burst.key("ann"), quota.key("ann")]), 3);
    assert_eq!(node.passes(5, &[burst.key("ann")]), 5);
    assert_eq!(
        node.passes(1, &[burst.key("ann").alternative(), quota.key("ann").alternative()]),
        1
    );

    node.regain_redis();
    let counts = wait(node.backend.peek(&[burst.key("ann"), quota.key("ann")]));
    assert_eq!([0, 1].map(|index| counts.usages()[index].used()), [0, 3]);
}

#[test]
fn last_seen_counts_stay_within_max_keys() {
    let redis = Redis::start("");
    let node = Node::start(&redis);
    let core = rule("core", 1).max_keys(50);
    assert!((0..200).all(|key| node.passes(1, &[core.key(key)]) == 1));
    // The bound is rounded up for each of 32 shards.
    assert!((50..=64).contains(&node.backend.live_keys(&core)));
    node.lose_redis();
    assert!((0..200).filter(|key| node.passes(1, &[core.key(*key)]) == 0).count() >= 50);
}
