//! The public calls that wait, on the real clock. `src/wait/tests.rs` has the queues' own tests.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use fixwin::policy::Plan;
use fixwin::tower::RateLimitLayer;
use fixwin::{
    Backend, Decision, Engine, FileStore, Limit, Limiter, MemoryStore, Observer, Policy,
    RedisOptions, RedisStore, Rule,
};
use fixwin_testkit::{Cluster, Redis, start_of_window};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tower_service::Service;

const LONG: Duration = Duration::from_secs(30);

fn limit(text: &str) -> Limit {
    text.parse().unwrap()
}

fn engine(rule: &str) -> Engine {
    Engine::new(format!("rules: [{{ name: core, {rule} }}]").parse().unwrap(), MemoryStore::new())
}

fn plan(engine: &Engine) -> Plan {
    engine.policy().plan(&[("user", "ann")]).unwrap()
}

async fn connect(url: &str) -> Backend {
    RedisStore::connect(RedisOptions::new(url).unwrap().timeout(LONG)).await.unwrap().into()
}

/// Whether all were allowed, each in a window of its own.
fn is_one_to_a_window(decisions: &[Decision]) -> bool {
    let mut resets: Vec<_> = decisions.iter().map(|it| it.usages()[0].reset()).collect();
    resets.sort_unstable();
    decisions.iter().all(Decision::is_allowed) && resets.is_sorted_by(|a, b| a < b)
}

#[test]
fn threads_wait_on_a_limiter_with_no_runtime() {
    let limiter = Limiter::new(limit("1/20ms"));
    let threads = [0; 8].map(|_| {
        let limiter = limiter.clone();
        std::thread::spawn(move || limiter.wait_blocking("ann", Duration::MAX))
    });
    assert!(is_one_to_a_window(&threads.map(|thread| thread.join().unwrap())));
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_wait_on_a_limiter() {
    let limiter = Limiter::new(limit("3/20ms"));
    let tasks = [0; 8].map(|_| {
        let limiter = limiter.clone();
        tokio::spawn(async move { limiter.wait_cost("ann", 2, LONG).await }).map(Result::unwrap)
    });
    assert!(is_one_to_a_window(&join_all(tasks).await));
}

#[test]
fn limiter_refuses_at_once_what_cannot_fit_in_time() {
    let limiter = Limiter::new(limit("2/3660d"));
    assert!(limiter.wait_cost_blocking("ann", 2, LONG).is_allowed());
    let refusal = limiter.wait("ann", LONG).now_or_never().unwrap();
    assert!(refusal.retry_after().unwrap() > LONG);
}

#[test]
fn plain_threads_wait_on_a_disk() {
    let folder = tempfile::tempdir().unwrap();
    let backend = Backend::from(FileStore::open(&folder).unwrap());
    let core = Rule::new("core", limit("1/50ms"));
    let wait = || backend.wait_blocking(&[core.shared()], LONG);
    let decisions = std::thread::scope(|threads| {
        [0; 4].map(|_| threads.spawn(wait)).map(|thread| thread.join().unwrap())
    });
    assert!(is_one_to_a_window(&decisions));
}

#[test]
fn plain_thread_waits_on_a_cluster() {
    let cluster = Cluster::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let backend = runtime.block_on(connect(&cluster.url()));
    let user = Rule::new("user", limit("1/100ms"));
    let global = Rule::new("global", limit("9/100ms"));
    let decisions =
        [0; 3].map(|_| backend.wait_blocking(&[user.key("ann"), global.shared()], LONG));
    assert!(is_one_to_a_window(&decisions) && !decisions.iter().any(Decision::is_degraded));
}

#[tokio::test]
async fn boundary_costs_redis_a_few_calls_however_many_wait() {
    let redis = Redis::start("");
    let backend = connect(&redis.url()).await;
    let core = Rule::new("core", limit("500/2s"));
    let charges = [core.shared()];
    start_of_window(2);
    assert!(backend.check(&[core.shared().cost(500)]).await.is_allowed());

    let mut waiters = Box::pin(join_all((0..900).map(|_| backend.wait(&charges, LONG))));
    while backend.waiters() < 900 {
        assert!(tokio::time::timeout(Duration::from_millis(10), &mut waiters).await.is_err());
    }
    let before = redis.script_calls();
    let decisions = waiters.await;
    assert!(decisions.iter().all(|decision| decision.is_allowed() && !decision.is_degraded()));
    let calls = redis.script_calls() - before;
    println!("{calls} script calls for 900 waiters and two boundaries");
    assert!(calls <= 40, "{calls} calls");
}

#[derive(Default)]
struct Heard(Mutex<Vec<(bool, Duration)>>);

impl Observer for Heard {
    fn decided(&self, _: &Plan, decision: &Decision, took: Duration) {
        self.0.lock().unwrap().push((decision.is_allowed(), took));
    }
}

#[tokio::test]
async fn observer_hears_the_final_decision_once_with_the_stores_time() {
    let heard = Arc::new(Heard::default());
    let engine = engine("limit: 1, window: 300ms, sliding: true").observed_by(heard.clone());
    let plan = plan(&engine).wait(LONG);
    let start = Instant::now();
    let _ = join_all([0; 3].map(|_| engine.decide(&plan))).await;
    let heard = heard.0.lock().unwrap();
    assert_eq!(heard.iter().map(|(allowed, _)| *allowed).collect::<Vec<_>>(), [true; 3]);
    assert!(heard[2].1 + Duration::from_millis(500) < start.elapsed());
}

#[test]
fn plans_wait_replaces_the_rules_and_is_capped() {
    let is_held = |rule: &str, wait: Option<Duration>| {
        let engine = engine(&format!("limit: 1, sliding: true, {rule}"));
        let plan = wait.into_iter().fold(plan(&engine), Plan::wait);
        assert!(engine.decide(&plan).now_or_never().unwrap().is_allowed());
        assert!(engine.peek(&plan).now_or_never().is_some());
        engine.decide(&plan).now_or_never().is_none()
    };
    assert!(is_held("window: 20s, wait: 30s", None));
    assert!(is_held("window: 20s, wait: 1s", Some(LONG)));
    assert!(is_held("window: 50s", Some(Duration::MAX)));
    assert!(!is_held("window: 20s", None));
    assert!(!is_held("window: 20s, wait: 1s", None));
    assert!(!is_held("window: 20s, wait: 30s", Some(Duration::ZERO)));
    assert!(!is_held("window: 20s, wait: 30s, shadow: true", None));
    assert!(!is_held("window: 2m", Some(Duration::MAX)));
}

#[test]
fn bad_wait_on_a_rule_is_named() {
    for wait in ["2", "61s", "-1s", "day", "soon"] {
        let policy = format!("rules: [{{ name: a, limit: 1, window: 1s, wait: {wait} }}]");
        let error = policy.parse::<Policy>().unwrap_err().to_string();
        assert!(error.contains("wait: must be a length of time from 0s to 60s"), "{error}");
    }
}

#[tokio::test]
async fn middleware_holds_a_request_for_the_rules_wait() {
    let layer = RateLimitLayer::with_engine(engine("limit: 1, window: 50ms, wait: 30s"));
    let mut app: Router = Router::new().route("/", get(async || "hello")).layer(layer);
    let calls = [0; 4].map(|_| app.call(http::Request::new(Body::empty())));
    let status = |reply: Result<http::Response<Body>, Infallible>| reply.unwrap().status();
    assert_eq!(join_all(calls).await.into_iter().map(status).collect::<Vec<_>>(), [200; 4]);
}
