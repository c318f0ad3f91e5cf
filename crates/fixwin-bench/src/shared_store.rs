//! The Redis store beside the usual script: one INCR and EXPIRE call for each decision.

use std::time::Instant;

use fixwin::{Limit, RedisOptions, RedisStore, Rule};
use fixwin_testkit::Redis;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::{Builder, Runtime};

use crate::load::{
    self, Form, LOAD_CORE, PER_USER, ROUNDS, SERVER_CORE, cpu_per_request, on_core, wrk,
};
use crate::report::{Contender, compare};

const CALLERS: u64 = 50;
const USUAL_SCRIPT: &str = "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('EXPIRE', KEYS[1], 3600) end return n";

pub fn run() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let redis = on_core(SERVER_CORE, || Redis::start(""));
    let options =
        RedisOptions::new(&redis.url()).unwrap().timeout(std::time::Duration::from_secs(5));
    let store = runtime.block_on(RedisStore::connect(options)).unwrap();
    memory(&runtime, &redis, &store);
    flood(&runtime, &redis, &store);
    for callers in [CALLERS, 4 * CALLERS] {
        cpu(&runtime, &redis, &store, callers);
    }
    remedies(&runtime, &redis, &store);
    serving();
}

/// Has `callers` tasks make `each` decisions for random ones of 10,000 users, and says how many.
fn decide<F: Future<Output = ()> + Send>(
    runtime: &Runtime,
    (callers, each): (u64, u64),
    decision: impl Fn(String) -> F + Clone + Send + 'static,
) -> u64 {
    let caller = |seed| {
        let (decision, mut random) = (decision.clone(), SmallRng::seed_from_u64(seed));
        runtime.spawn(async move {
            for _ in 0..each {
                decision(format!("user-{:011}", random.random_range(0..10_000))).await;
            }
        })
    };
    let tasks: Vec<_> = (0..callers).map(caller).collect();
    on_core(LOAD_CORE, || tasks.into_iter().for_each(|caller| runtime.block_on(caller).unwrap()));
    callers * each
}

fn cpu(runtime: &Runtime, redis: &Redis, store: &RedisStore, callers: u64) {
    let sha: String =
        redis::cmd("SCRIPT").arg("LOAD").arg(USUAL_SCRIPT).query(&mut client(redis)).unwrap();
    let usual = || {
        let (port, count) = (redis.port.to_string(), 50_000);
        let mut benchmark = std::process::Command::new("redis-benchmark");
        benchmark.args([
            "-q",
            "-p",
            &port,
            "-c",
            &callers.to_string(),
            "-r",
            "10000",
            "-n",
            &count.to_string(),
        ]);
        load::output_of(benchmark.args(["EVALSHA", &sha, "1", "user:__rand_int__"]));
        count
    };
    let ours = |rules: usize| {
        let (store, names) = (store.clone(), ["user", "global"]);
        let [user, global] = names.map(|name| Rule::new(name, Limit::per_hour(1_000_000_000)));
        move |key: String| {
            let (store, user, global) = (store.clone(), user.clone(), global.clone());
            async move {
                assert!(
                    store
                        .check(&[user.key(&key), global.shared()][..rules])
                        .await
                        .unwrap()
                        .is_allowed()
                )
            }
        }
    };
    let contenders = vec![
        cpu_per_request("INCR + EXPIRE script", &redis.process, usual),
        cpu_per_request("fixwin", &redis.process, || {
            decide(runtime, (callers, 200_000 / callers), ours(1))
        }),
        cpu_per_request("fixwin, per-user and global", &redis.process, || {
            decide(runtime, (callers, 200_000 / callers), ours(2))
        }),
    ];
    compare(
        &format!("Redis's own work for a decision: {callers} callers, 10k keys"),
        "CPU µs",
        ROUNDS,
        contenders,
    );
    let before = redis.script_calls();
    let decisions = decide(runtime, (callers, 1000), ours(1));
    println!("  fixwin makes {} decisions in a call", decisions / (redis.script_calls() - before));
}

fn remedies(runtime: &Runtime, redis: &Redis, store: &RedisStore) {
    let contender = |name| {
        let (store, rule) = (store.clone(), crate::remedies::rule(name));
        let decision = move |key: String| {
            let (store, rule) = (store.clone(), rule.clone());
            async move { assert!(store.check(&[rule.key(&key)]).await.unwrap().is_allowed()) }
        };
        cpu_per_request(name, &redis.process, move || {
            decide(runtime, (CALLERS, 1000), decision.clone())
        })
    };
    compare(
        "Remedies: Redis's own work for a decision",
        "CPU µs",
        3,
        crate::remedies::NAMES.map(contender).into(),
    );
}

fn client(redis: &Redis) -> redis::Client {
    redis::Client::open(redis.url()).unwrap()
}

fn memory(runtime: &Runtime, redis: &Redis, store: &RedisStore) {
    const COUNTERS: u64 = 100_000;
    let (rule, bytes) = (Rule::new("user", Limit::per_day(100)), || {
        redis.info("used_memory").parse::<u64>().unwrap()
    });
    let before = bytes();
    assert!(
        (0..COUNTERS)
            .all(|key| runtime.block_on(store.check(&[rule.key(key)])).unwrap().is_allowed())
    );
    println!("\nRedis memory at {COUNTERS} counters: {} bytes each", (bytes() - before) / COUNTERS);
    redis.run::<()>("FLUSHALL");
}

fn flood(runtime: &Runtime, redis: &Redis, store: &RedisStore) {
    let (store, rule) = (store.clone(), Rule::new("flood", Limit::per_day(1)));
    let before = redis.script_calls();
    let sent = decide(runtime, (CALLERS, 100_000), move |_| {
        let (store, rule) = (store.clone(), rule.clone());
        async move { drop(store.check(&[rule.key("blocked")]).await.unwrap()) }
    });
    // A call holds at most one check of each caller.
    let at_most = (redis.script_calls() - before) * CALLERS;
    println!("\nA blocked client's flood: at most {at_most} of {sent} checks reached Redis");
}

fn serving() {
    // With two cores, Redis has to share the load generator's.
    let redis = on_core(LOAD_CORE, || Redis::start(""));
    let in_memory = load::fixwin(PER_USER, &[]);
    let on_redis = load::fixwin(PER_USER, &["--store", &redis.url(), "--store-timeout", "5s"]);
    let by_wall_clock = |name, url: String| -> Contender<'_> {
        let measure = move || {
            let start = Instant::now();
            let requests = wrk(&url, Form::Header);
            start.elapsed().as_micros() as f64 / requests as f64
        };
        (name, Box::new(measure))
    };
    let contenders = vec![
        by_wall_clock("memory", in_memory.url("/v1/auth")),
        by_wall_clock("Redis", on_redis.url("/v1/auth")),
    ];
    compare("fixwin /v1/auth by store: wall time for a request", "µs", ROUNDS, contenders);
    assert!(redis.keys().len() >= 10_000 && !on_redis.process.log().contains(" is down"));
}
