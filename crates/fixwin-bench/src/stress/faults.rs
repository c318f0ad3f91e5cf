//! Two nodes under mixed load, while Redis is frozen, killed and failed over and the policy reloads.

use std::collections::HashMap;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fixwin::Timestamp;
use fixwin_testkit::{Redis, Server, Signal, eventually};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

const LENGTH: Duration = Duration::from_secs(600);
const WINDOW_SECS: u64 = 2;
const HUNG: Duration = Duration::from_secs(2);

/// A rule's name, the user (none for the global rule), the window's end, and the node if it counted
/// for itself.
type Counter = (String, Option<u64>, u64, Option<usize>);

#[derive(Default)]
struct Record {
    /// The units allowed and not refunded, and the limit.
    spent: HashMap<Counter, (u64, u64)>,
    requests: u64,
    degraded: u64,
    slowest: Duration,
}

fn policy(edition: u32) -> String {
    format!(
        "rules:
          - {{ name: user, limit: 40, window: {WINDOW_SECS}s, per: user }}
          - {{ name: global, limit: 600, window: {WINDOW_SECS}s }}
          - {{ name: trial-{edition}, limit: 5, window: 1s, per: user, shadow: true, sliding: true }}"
    )
}

pub fn run() {
    let primary = Redis::start("");
    // A sentinel that is quicker to act can fail over again, back to the server that was killed.
    let patience = "sentinel down-after-milliseconds main 3000";
    let (replica, sentinel) = (primary.replica(), Redis::sentinel(&primary, patience));
    let store = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port);
    let nodes =
        [0; 2].map(|_| Server::start(crate::fixwin_binary(), &policy(0), &["--store", &store]));
    let end = Instant::now() + LENGTH;
    let (records, losses) = std::thread::scope(|scope| {
        let nodes = &nodes;
        let clients = [0, 1, 2, 3].map(|client| scope.spawn(move || load(nodes, client, end)));
        let losses = cause_faults([primary, replica], &sentinel, nodes, end);
        (clients.map(|client| client.join().unwrap()), losses)
    });

    let mut spent = HashMap::<Counter, (u64, u64)>::new();
    for (counter, (units, limit)) in records.iter().flat_map(|record| &record.spent) {
        spent.entry(counter.clone()).or_insert((0, *limit)).0 += units;
    }
    let over: Vec<_> = spent.iter().filter(|(_, (units, limit))| units > limit).collect();
    let lost_data = |reset: u64| {
        losses.iter().any(|loss| reset - WINDOW_SECS <= loss.end && loss.start <= reset)
    };
    let unexcused: Vec<_> = over
        .iter()
        .filter(|((_, _, reset, node), _)| node.is_some() || !lost_data(*reset))
        .collect();
    let total = |figure: fn(&Record) -> u64| records.iter().map(figure).sum::<u64>();
    let slowest = records.iter().map(|record| record.slowest).max().unwrap();
    println!(
        "\n{LENGTH:?} of faults, with {} freezes and as many failovers and reloads: {} requests, {} degraded, slowest {slowest:.0?}\n  \
         {} counters, {} of them full; {} over their limit while Redis lost data, {} at other times",
        losses.len(),
        total(|record| record.requests),
        total(|record| record.degraded),
        spent.len(),
        spent.values().filter(|(units, limit)| units == limit).count(),
        over.len() - unexcused.len(),
        unexcused.len(),
    );
    assert!(unexcused.is_empty() && slowest < HUNG, "{unexcused:?}");
}

fn load(nodes: &[Server; 2], client: usize, end: Instant) -> Record {
    let (mut record, mut random, node) =
        (Record::default(), SmallRng::seed_from_u64(client as u64), client % 2);
    while Instant::now() < end {
        // Low numbers come far more often, so that both rules refuse.
        let (user, cost) =
            (random.random_range(0..8_u64) * random.random_range(0..8), random.random_range(1..4));
        let is_peek = random.random_ratio(1, 10);
        let start = Instant::now();
        let reply = nodes[node].post(
            if is_peek { "/v1/peek" } else { "/v1/check" },
            json!({"attributes": {"user": user}, "cost": cost}),
        );
        assert!([200, 429].contains(&reply.status), "{reply:?}");
        let decision = reply.json();
        let is_degraded = decision["degraded"] == true;
        // A refund that fails may have been applied even so, so any attempt counts as one.
        if decision["receipt"].is_string() && random.random_ratio(1, 10) {
            assert!([200, 503].contains(
                &nodes[node].post("/v1/refund", json!({"receipt": decision["receipt"]})).status
            ));
        } else if decision["receipt"].is_string() {
            for (rule, user) in decision["rules"].as_array().unwrap().iter().zip([Some(user), None])
            {
                let counter = (
                    rule["name"].to_string(),
                    user,
                    rule["reset"].as_u64().unwrap(),
                    is_degraded.then_some(node),
                );
                record.spent.entry(counter).or_insert((0, rule["limit"].as_u64().unwrap())).0 +=
                    cost;
            }
        }
        (record.requests, record.degraded) =
            (record.requests + 1, record.degraded + u64::from(is_degraded));
        record.slowest = record.slowest.max(start.elapsed());
        sleep(Duration::from_millis(2));
    }
    record
}

/// Gives the epoch seconds in which Redis may have lost data: from each kill to the failover's end.
fn cause_faults(
    mut servers: [Redis; 2],
    sentinel: &Redis,
    nodes: &[Server; 2],
    end: Instant,
) -> Vec<Range<u64>> {
    let (mut losses, pause) = (Vec::new(), || sleep(Duration::from_secs(7)));
    let now = || Timestamp::now().as_millis() / 1000;
    while Instant::now() + Duration::from_secs(45) < end {
        let [primary, replica] = &mut servers;
        pause();
        // Too brief for the sentinel to act on, so no data is lost.
        primary.process.signal(Signal::STOP);
        sleep(Duration::from_millis(400));
        primary.process.signal(Signal::CONT);

        pause();
        nodes.iter().for_each(|node| {
            std::fs::write(node.policy_file(), policy(losses.len() as u32 + 1)).unwrap()
        });

        pause();
        let killed = now();
        primary.process.kill();
        eventually("the sentinel has failed over", || {
            sentinel
                .info("master0")
                .contains(&format!("status=ok,address=127.0.0.1:{}", replica.port))
        });
        losses.push(killed..now() + 1);
        primary.restart();
        eventually("the old primary follows the new", || {
            primary.info("master_link_status") == "up"
        });
        servers.swap(0, 1);
    }
    sleep(end.saturating_duration_since(Instant::now()));
    losses
}
