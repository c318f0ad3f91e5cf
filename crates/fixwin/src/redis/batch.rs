//! Jobs as one call of the script.

use std::hash::Hash;
use std::sync::LazyLock;

use foldhash::HashMap;
use redis::{Cmd, ErrorKind, RedisResult, Script, ServerErrorKind};

use super::RedisOptions;
use super::clock::RedisClock;
use super::connection::Connection;
use super::counter_key::CounterKey;
use super::job::{Failure, Job, Operation, Outcome, Reply};

/// How far a job's time may be from Redis's. Counters outlive their windows by at least this, so a
/// job that is let in late still finds its counter.
pub(super) const TOLERANCE_SECS: u64 = 1;

const SOURCE: &str = include_str!("script.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// Runs `jobs` in order, atomically, and gives one reply for each.
pub(super) async fn run(
    jobs: &[&Job],
    mut connection: Connection,
    options: &RedisOptions,
    clock: &RedisClock,
) -> RedisResult<Vec<Reply>> {
    let call = Call::new(jobs, options);
    let asked = clock.elapsed();
    let numbers: Vec<u64> =
        match connection.query(&call.command("EVALSHA", SCRIPT.get_hash())).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                connection.query(&call.command("EVAL", SOURCE)).await?
            }
            answer => answer?,
        };
    if let [secs, micros, ..] = numbers[..] {
        clock.learn(asked, secs, micros);
    }
    let Some(numbers) = numbers.get(3..) else {
        return Ok(vec![Err(Failure::TurnedBack); jobs.len()]);
    };
    let mut outcomes =
        numbers.iter().map(|number| Outcome { count: number / 2, spent: number % 2 == 1 });
    Ok(jobs.iter().map(|job| Ok(outcomes.by_ref().take(job.entries.len()).collect())).collect())
}

struct Call<'a> {
    prefix: &'a str,
    keys: Positions<CounterKey>,
    ttls: Positions<u64>,
    /// One packed argument costs Redis far less than an argument for each number.
    program: Vec<u8>,
}

impl<'a> Call<'a> {
    fn new(jobs: &[&Job], options: &'a RedisOptions) -> Self {
        let (mut keys, mut ttls) = (Positions::from(1, jobs.len()), Positions::from(2, 2));
        let mut program = Vec::with_capacity(64 * jobs.len());
        let times = || jobs.iter().map(|job| job.sent_at.as_millis() as f64);
        let tolerance = (TOLERANCE_SECS * 1000) as f64;
        program.extend((times().fold(0.0, f64::max) - tolerance).to_le_bytes());
        program.extend((times().fold(f64::MAX, f64::min) + tolerance).to_le_bytes());
        // A marker outlives every repeat of its refund that the time check would let in.
        let marker_secs = 2 * TOLERANCE_SECS + 4 * (options.timeout.as_secs().min(3600) + 1);
        for job in jobs {
            let (code, marker) = match job.operation {
                Operation::Spend => (0, None),
                Operation::Peek => (1, None),
                Operation::Refund { marker } => (2, marker),
                Operation::Probe(key) => (3, Some(key)),
            };
            program.push(code);
            program.extend((job.entries.len() as u32).to_le_bytes());
            let marker = marker.map_or([[0; 4]; 2], |key| [keys.of(key), ttls.of(marker_secs)]);
            program.extend(marker.as_flattened());
            for entry in &job.entries {
                program.extend(keys.of(entry.key));
                program.extend((entry.limit as f64).to_le_bytes());
                program.extend((entry.cost as f64).to_le_bytes());
                program.extend(ttls.of(entry.ttl_secs));
                program.push(entry.can_refuse.into());
            }
        }
        Self { prefix: &options.prefix, keys, ttls, program }
    }

    fn command(&self, verb: &str, script: &str) -> Cmd {
        let (mut command, mut name) = (redis::cmd(verb), String::new());
        command.arg(script).arg(self.keys.items.len());
        for key in &self.keys.items {
            name.clear();
            key.write_name(self.prefix, &mut name);
            command.arg(&name);
        }
        command.arg(&self.program[..]).arg(&self.ttls.items);
        command
    }
}

/// Distinct items, and where each stands in one of the script's lists.
struct Positions<T> {
    first: u32,
    items: Vec<T>,
    known: HashMap<T, u32>,
}

impl<T: Copy + Eq + Hash> Positions<T> {
    fn from(first: u32, capacity: usize) -> Self {
        let known = HashMap::with_capacity_and_hasher(capacity, Default::default());
        Self { first, items: Vec::with_capacity(capacity), known }
    }

    fn of(&mut self, item: T) -> [u8; 4] {
        let position = self.known.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.first + self.items.len() as u32 - 1
        });
        position.to_le_bytes()
    }
}
