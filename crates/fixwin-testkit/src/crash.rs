//! Rounds of load on a store on disk, each ended by `kill -9` at a random instant.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::{Server, Signal};

const CLIENTS: usize = 8;
const KEYS_PER_CLIENT: usize = 4;
/// Each check is charged under all three, so a restart must find it under all or none.
const RULES: [&str; 3] = ["plain", "sliding", "staggered"];
const POLICY: &str = "rules:
  - { name: plain, limit: 1000000000, window: 3660d, per: user, newcomers: 1000 }
  - { name: sliding, limit: 1000000000, window: 3660d, per: user, sliding: true }
  - { name: staggered, limit: 1000000000, window: 3660d, per: user, stagger: true }";

#[derive(Debug, Default)]
pub struct Tally {
    /// The checks, refunds and resets that were answered.
    pub answered: u64,
    /// Those that were in flight at a kill, and how many of them the store turned out to have.
    pub in_flight: u64,
    pub in_flight_and_kept: u64,
}

/// One client's keys, which no other client uses. So it knows what each must hold.
struct Client {
    number: usize,
    random: SmallRng,
    /// The count of each key under each rule, by the answers so far.
    counts: [[u64; 3]; KEYS_PER_CLIENT],
    /// The key of the request that got no answer, and its counts if that request was carried out.
    in_flight: Option<(usize, [u64; 3])>,
    tally: Tally,
}

/// Panics if a restart finds an answered request missing, or one that was never sent.
pub fn trial(binary: &Path, rounds: u32, seed: u64) -> Tally {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("file:{}", folder.path().display());
    let mut random = SmallRng::seed_from_u64(seed);
    let mut clients: Vec<_> =
        (0..CLIENTS).map(|number| Client::new(number, random.random())).collect();
    for round in 0..=rounds {
        let server = Server::start(binary, POLICY, &["--store", &store]);
        clients.iter_mut().for_each(|client| client.audit(&server, round));
        if round == rounds {
            break;
        }
        // A store folds its journal in its first second. Some rounds last until the next fold too.
        let millis = if round % 50 == 49 { 5000..6500 } else { 5..500 };
        let is_killed = AtomicBool::new(false);
        thread::scope(|scope| {
            for client in &mut clients {
                scope.spawn(|| {
                    client.load(&server);
                    assert!(is_killed.load(Relaxed), "a request failed before the kill");
                });
            }
            thread::sleep(Duration::from_millis(random.random_range(millis)));
            is_killed.store(true, Relaxed);
            server.process.signal(Signal::KILL);
        });
    }
    let total = |figure: fn(&Tally) -> u64| clients.iter().map(|it| figure(&it.tally)).sum();
    Tally {
        answered: total(|tally| tally.answered),
        in_flight: total(|tally| tally.in_flight),
        in_flight_and_kept: total(|tally| tally.in_flight_and_kept),
    }
}

impl Client {
    fn new(number: usize, seed: u64) -> Self {
        Self {
            number,
            random: SmallRng::seed_from_u64(seed),
            counts: Default::default(),
            in_flight: None,
            tally: Tally::default(),
        }
    }

    fn attributes(&self, key: usize) -> Value {
        json!({ "user": format!("{}.{key}", self.number) })
    }

    /// Sends requests until one gets no answer.
    fn load(&mut self, server: &Server) -> Option<()> {
        loop {
            let key = self.random.random_range(0..KEYS_PER_CLIENT);
            let cost = self.random.random_range(1..10_u64);
            let before = self.counts[key];
            let mut after = before.map(|count| count + cost);
            let check = json!({ "attributes": self.attributes(key), "cost": cost });
            let decision = self.send(server, "/v1/check", check, key, after)?;
            if self.random.random_ratio(1, 10) {
                let refund = json!({ "receipt": decision["receipt"] });
                self.send(server, "/v1/refund", refund, key, before)?;
            } else if self.random.random_ratio(1, 50) {
                let rule = self.random.random_range(0..RULES.len());
                after[rule] = 0;
                let reset = json!({ "rule": RULES[rule], "attributes": self.attributes(key) });
                self.send(server, "/v1/reset", reset, key, after)?;
            }
        }
    }

    /// Sends a request that takes the counts of `key` to `after`.
    fn send(
        &mut self,
        server: &Server,
        path: &str,
        body: Value,
        key: usize,
        after: [u64; 3],
    ) -> Option<Value> {
        self.in_flight = Some((key, after));
        let headers = [("content-type", "application/json")];
        let reply = server.try_send("POST", path, &headers, &body.to_string()).ok()?;
        assert_eq!(reply.status, 200, "{reply:?}");
        self.in_flight = None;
        self.counts[key] = after;
        self.tally.answered += 1;
        Some(reply.json())
    }

    fn audit(&mut self, server: &Server, round: u32) {
        let in_flight = self.in_flight.take();
        self.tally.in_flight += u64::from(in_flight.is_some());
        for key in 0..KEYS_PER_CLIENT {
            let peek = server.post("/v1/peek", json!({ "attributes": self.attributes(key) }));
            let found = [0, 1, 2].map(|rule| peek.json()["rules"][rule]["used"].as_u64().unwrap());
            if in_flight == Some((key, found)) {
                self.tally.in_flight_and_kept += 1;
                self.counts[key] = found;
            }
            assert_eq!(
                found, self.counts[key],
                "after {round} kills, with {in_flight:?} in flight"
            );
        }
    }
}
