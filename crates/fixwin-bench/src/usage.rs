//! An export of a million keys, and what it does to the checks that come meanwhile.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use fixwin::{Backend, Engine, FileStore, RedisOptions, RedisStore};
use fixwin_testkit::{Process, Redis, Server};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

const KEYS: usize = 1_000_000;
const POLICY: &str = "show: account
rules: [{ name: monthly, limit: 1000000000, window: 3660d, per: account, keep: 400d }]";

pub fn run() {
    let redis = Redis::start("");
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            runtime().block_on(fill(POLICY, FileStore::open(&folder).unwrap().into(), KEYS, 50_000))
        });
        runtime().block_on(async {
            let options = RedisOptions::new(&redis.url()).unwrap().timeout(Duration::from_secs(30));
            fill(POLICY, RedisStore::connect(options).await.unwrap().into(), KEYS, 250).await;
        });
    });

    let redis_bytes: usize = redis.info("used_memory").parse().unwrap();
    let disk_bytes = fs::metadata(folder.path().join("counts.db")).unwrap().len() as usize;
    println!("\nAn export of {KEYS} keys as CSV, while one client checks without a pause");
    measure("Redis", &redis.url(), redis_bytes);
    measure("disk", &format!("file:{}", folder.path().display()), disk_bytes);
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub async fn fill(policy: &str, store: Backend, keys: usize, caller_count: usize) {
    let engine = Engine::new(policy.parse().unwrap(), store);
    let mut callers = JoinSet::new();
    for caller in 0..caller_count {
        let engine = engine.clone();
        callers.spawn(async move {
            for number in (caller..keys).step_by(caller_count) {
                let account = format!("account-{number}");
                let plan = engine.policy().plan(&[("account", account.as_str())]).unwrap();
                assert!(engine.decide(&plan).await.is_allowed());
            }
        });
    }
    callers.join_all().await;
    engine.store().flush().await.unwrap();
}

fn measure(name: &str, store: &str, stored_bytes: usize) {
    let server = Server::start(crate::fixwin_binary(), POLICY, &["--store", store]);
    // The first check on disk loads the rule's counts.
    timed_check(&server);
    let started = Instant::now();
    let slowest_before = slowest_check(&server, || started.elapsed() < Duration::from_secs(2));

    let file = server.folder.path().join("usage.csv");
    let url = server.url("/v1/usage?rule=monthly&format=csv");
    let token = format!("authorization: {}", server.bearer().unwrap());
    let started = Instant::now();
    let mut curl = Process::start(
        Command::new("curl")
            .args(["-fsS", "--noproxy", "*", "-m", "120", "-H", &token, &url, "-o"])
            .arg(&file),
    );
    let slowest = slowest_check(&server, || curl.exit_status().is_none());
    let took = started.elapsed();

    assert!(curl.exit_status().unwrap().success());
    assert_eq!(fs::read_to_string(file).unwrap().lines().count(), 1 + KEYS);
    assert!(server.get("/metrics").body.contains("fixwin_store_errors_total 0\n"));
    println!(
        "  {name:<6}{took:>7.1?}; slowest check {slowest:.1?} ({slowest_before:.1?} before); {} bytes a key",
        stored_bytes / KEYS
    );

    let (started, ranking) = (Instant::now(), || server.get("/dashboard/top?rule=monthly").json());
    let first_answer = (ranking(), started.elapsed()).1;
    while ranking()["at"].is_null() {
        std::thread::sleep(Duration::from_millis(100));
    }
    let (whole, again) = (started.elapsed(), Instant::now());
    assert_eq!(ranking()["keys"], KEYS);
    println!(
        "        the dashboard's ranking: first rows after {first_answer:.1?}, whole after {whole:.1?}, and then in {:.1?}",
        again.elapsed()
    );
}

fn slowest_check(server: &Server, mut goes_on: impl FnMut() -> bool) -> Duration {
    let times = std::iter::from_fn(|| goes_on().then(|| timed_check(server)));
    times.max().unwrap_or_default()
}

fn timed_check(server: &Server) -> Duration {
    let started = Instant::now();
    assert_eq!(server.check(json!({"account": "account-0"})).status, 200);
    started.elapsed()
}
