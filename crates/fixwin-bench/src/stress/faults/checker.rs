//! Holds the record of the calls against what docs/outages.md promises of outages.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::clients::{Call, Counter, MAX_COST, Outcome, Reading};
use super::{CLIENTS_PER_NODE, Faults, NODES};

const HUNG: Duration = Duration::from_secs(2);
const STORE_TIMEOUT: Duration = Duration::from_millis(100);
/// A write made this near to a kill may not have reached the replica.
const REPLICATION_LAG: Duration = Duration::from_millis(20);
/// A count that a node saw may include one call of each client that was then refunded or undone.
const IN_FLIGHT_UNITS: i64 = (NODES * CLIENTS_PER_NODE) as i64 * MAX_COST;

/// The calls that met one counter, each with the count that it was told.
#[derive(Default)]
struct History<'a> {
    calls: Vec<(&'a Call, i64)>,
    limit: i64,
    /// Units that Redis may hold although no client kept them.
    maybe_extra: i64,
    /// Units that Redis may lack although a client kept them.
    maybe_missing: i64,
}

pub struct Verdict {
    summary: String,
    /// One line for each promise that was broken.
    pub broken: Vec<String>,
}

/// `clients` has each client's calls in order, and `held` is what Redis had in the end.
pub fn check(clients: &[Vec<Call>], faults: &Faults, held: &[Reading]) -> Verdict {
    let histories = histories(clients, faults);
    let held: HashMap<_, _> = held.iter().map(|reading| (reading.counter, reading.used)).collect();
    let mut broken = Vec::new();
    let mut compared = Vec::new();
    for (counter, history) in &histories {
        let mut findings = history.overshoots();
        if let Some(&held) = held.get(counter) {
            findings.extend(history.mismatch(held));
            compared.push((history, held));
        }
        broken.extend(findings.into_iter().map(|finding| format!("{counter:?}: {finding}")));
    }
    if compared.is_empty() {
        broken.push("the last window ended before its counts were read".to_owned());
    }
    let calls = || clients.iter().flatten();
    let slowest = calls().map(|call| call.end - call.start).max().unwrap();
    if slowest >= HUNG {
        broken.push(format!("a call took {slowest:?}"));
    }

    let fills = || histories.values().map(|it| it.kept(|_| true) as f64 / it.limit as f64);
    let sum = |figure: fn(&History<'_>, i64) -> i64| {
        compared.iter().map(|(history, held)| figure(history, *held)).sum::<i64>()
    };
    let summary = format!(
        "{} freezes, reloads and failovers each; {} calls, {} degraded, {} refunded, slowest {slowest:.0?}\n  \
         {} counters, {} full, {} over their limit, the highest at {:.2} times\n  \
         {} counters read in the end: {} units kept, Redis off by {}, {} in doubt",
        faults.kills.len(),
        calls().count(),
        calls().filter(|call| call.is_degraded).count(),
        calls().filter(|call| call.outcome == Outcome::Refunded).count(),
        histories.len(),
        fills().filter(|fill| *fill >= 1.0).count(),
        fills().filter(|fill| *fill > 1.0).count(),
        fills().fold(0.0, f64::max),
        compared.len(),
        sum(|history, _| history.kept(|_| true)),
        sum(|history, held| (held - history.kept(|_| true)).abs()),
        sum(|history, _| history.maybe_extra + history.maybe_missing),
    );
    Verdict { summary, broken }
}

fn histories<'a>(clients: &'a [Vec<Call>], faults: &Faults) -> HashMap<Counter, History<'a>> {
    let mut histories = HashMap::<_, History<'_>>::new();
    for calls in clients {
        // After a fault, a client's first degraded call may have reached Redis. Later ones do not try.
        let first_degraded_after =
            |fault: &Instant| calls.iter().position(|call| call.is_degraded && call.end >= *fault);
        let firsts: Vec<_> =
            faults.freezes.iter().chain(&faults.kills).filter_map(first_degraded_after).collect();
        for (index, call) in calls.iter().enumerate() {
            let lost_its_reply = firsts.contains(&index)
                || (call.is_degraded && call.end - call.start >= STORE_TIMEOUT);
            let is_near_kill = faults.kills.iter().any(|kill| {
                call.start <= *kill + REPLICATION_LAG && *kill <= call.end + REPLICATION_LAG
            });
            for reading in call.readings {
                let history = histories.entry(reading.counter).or_default();
                history.add(call, reading, lost_its_reply, is_near_kill);
            }
        }
    }
    histories
}

impl<'a> History<'a> {
    fn add(&mut self, call: &'a Call, reading: Reading, lost_its_reply: bool, is_near_kill: bool) {
        self.calls.push((call, reading.used));
        self.limit = reading.limit;
        let was_spent = !matches!(call.outcome, Outcome::Peeked | Outcome::Refused);
        if call.outcome != Outcome::Peeked && (lost_its_reply || is_near_kill) {
            self.maybe_extra += call.cost;
        }
        if call.outcome == Outcome::MaybeRefunded {
            self.maybe_extra += call.cost;
        }
        if was_spent && is_near_kill {
            self.maybe_missing += call.cost;
        }
    }

    /// The units allowed and not refunded, of the calls that pass `test`.
    fn kept(&self, test: impl Fn(&Call) -> bool) -> i64 {
        let calls = self.calls.iter().map(|(call, _)| call);
        calls.filter(|call| call.outcome == Outcome::Kept && test(call)).map(|call| call.cost).sum()
    }

    /// Redis holds what was allowed and not refunded, once.
    fn mismatch(&self, held: i64) -> Option<String> {
        let kept = self.kept(|_| true);
        let possible = kept - self.maybe_missing..=kept + self.maybe_extra;
        (!possible.contains(&held)).then(|| {
            format!("Redis holds {held}, but {kept} were kept, so {possible:?} can be right")
        })
    }

    /// Neither Redis nor any one node allows more than the limit, so N nodes allow at most N times
    /// that. In an outage, a node allows only what was left when it last saw the counter.
    fn overshoots(&self) -> Vec<String> {
        let mut findings = Vec::new();
        let mut require = |who: &str, kept: i64, bound: i64| {
            if kept > bound + self.maybe_missing {
                findings.push(format!("{who} allowed {kept}, where {bound} was the most"));
            }
        };
        require("Redis", self.kept(|call| !call.is_degraded), self.limit);
        for node in 0..NODES {
            require(&format!("node {node}"), self.kept(|call| call.node == node), self.limit);
            if let Some((kept, left)) = self.closest_to_what_was_left(node) {
                require(&format!("node {node}, on its own,"), kept, left + IN_FLIGHT_UNITS);
            }
        }
        findings
    }

    /// For each count that Redis told `node`, the node later kept some units on its own, and the
    /// count left some. Gives the pair in which the first exceeds the second most.
    fn closest_to_what_was_left(&self, node: usize) -> Option<(i64, i64)> {
        let calls = self.calls.iter().filter(|(call, _)| call.node == node);
        let (local, told): (Vec<_>, Vec<_>) = calls.partition(|(call, _)| call.is_degraded);
        let kept_after = |time: Instant| {
            let later =
                local.iter().filter(|(call, _)| call.outcome == Outcome::Kept && call.start > time);
            later.map(|(call, _)| call.cost).sum()
        };
        told.into_iter()
            .map(|(call, used)| (kept_after(call.end), (self.limit - used).max(0)))
            .max_by_key(|(kept, left): &(i64, i64)| kept - left)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.summary)?;
        self.broken.iter().try_for_each(|line| write!(f, "\n  BROKEN: {line}"))
    }
}
