use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fixwin_testkit::{Certificates, Cluster, Redis, Server, eventually};
use serde_json::json;

use crate::{FIVE_PER_USER, FIXWIN, fixwin, serve};

const USER_AND_GLOBAL: &str = "rules:
  - { name: user, limit: 20, window: 3660d, per: user }
  - { name: global, limit: 100, window: 3660d }";

fn node(policy: &str, store: &str) -> Server {
    serve(policy, &["--store", store, "--store-timeout", "10s"])
}

/// What each of eight users got, when each sent 60 requests through three nodes at once.
fn race(nodes: &[Server; 3]) -> Vec<usize> {
    std::thread::scope(|scope| {
        let send = |user: usize, node: &Server| {
            (0..20).filter(|_| node.check(json!({"user": user})).status == 200).count()
        };
        let threads: Vec<_> = (0..8)
            .map(|user| nodes.each_ref().map(|node| scope.spawn(move || send(user, node))))
            .collect();
        threads
            .into_iter()
            .map(|threads| threads.map(|thread| thread.join().unwrap()).iter().sum())
            .collect()
    })
}

#[test]
fn three_nodes_allow_exactly_the_limit() {
    let (redis, cluster) = (Redis::start(""), Cluster::start());
    for url in [redis.url(), cluster.url()] {
        let nodes = [0; 3].map(|_| node(USER_AND_GLOBAL, &url));
        let allowed = race(&nodes);
        assert!(
            allowed.iter().all(|count| *count <= 20) && allowed.iter().sum::<usize>() == 100,
            "{allowed:?}"
        );
        let stored: Vec<_> =
            (0..8).map(|user| nodes[0].used(json!({"user": user})) as usize).collect();
        assert_eq!(stored, allowed);
    }
}

#[test]
fn nodes_keep_answering_through_a_kill_and_restart() {
    let mut redis = Redis::start("");
    let nodes = [0; 3].map(|_| node(USER_AND_GLOBAL, &redis.url()));
    let is_degraded = |node: &Server| node.post("/v1/peek", json!({})).json()["degraded"] == true;
    let is_loading = AtomicBool::new(true);
    std::thread::scope(|scope| {
        for node in &nodes {
            let turns = (0..20_000).take_while(|_| is_loading.load(Relaxed));
            scope.spawn(|| {
                turns.for_each(|n| {
                    assert!([200, 429].contains(&node.check(json!({"user": n})).status))
                })
            });
        }
        redis.process.kill();
        eventually("every node is degraded", || nodes.iter().all(is_degraded));
        assert_eq!(nodes[0].get("/readyz").status, 200);
        redis.restart();
        eventually("every node is back", || !nodes.iter().any(is_degraded));
        is_loading.store(false, Relaxed);
    });
    for node in &nodes {
        eventually("the return is logged", || node.process.log().contains(" is back"));
        let log = node.process.log();
        assert_eq!(
            [log.matches(" is down").count(), log.matches(" is back").count()],
            [1, 1],
            "{log}"
        );
    }
}

#[test]
fn nodes_whose_clocks_differ_agree() {
    // They start while Redis is down, and so first go by their own clocks.
    let mut redis = Redis::start("");
    redis.process.kill();
    let nodes = ["+7m", "-3m"].map(|skew| {
        let mut command = Command::new("faketime");
        command.args(["-m", "--exclude-monotonic", "-f", skew, FIXWIN]);
        Server::start_with(
            command,
            "",
            &["--limit", "3/4s", "--store", &redis.url(), "--store-timeout", "10s"],
        )
    });
    assert!(nodes.iter().all(|node| node.get("/v1/auth").status == 200));
    redis.restart();
    eventually("both nodes are back", || {
        nodes.iter().all(|node| node.process.log().contains(" is back"))
    });
    fixwin_testkit::start_of_window(4);
    let reset = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 4 * 4 + 4).to_string();
    for (turn, status) in [200, 200, 200, 429, 429].into_iter().enumerate() {
        let reply = nodes[turn % 2].get("/v1/auth");
        assert_eq!((reply.status, reply.header("x-ratelimit-reset")), (status, reset.as_str()));
    }
}

#[test]
fn receipt_from_one_node_refunds_on_another() {
    let (redis, ann) = (Redis::start(""), json!({"user": "ann"}));
    let nodes = [0; 2].map(|_| node(FIVE_PER_USER, &redis.url()));
    let receipt = nodes[0].check(ann.clone()).json()["receipt"].take();
    assert_eq!(nodes[1].post("/v1/refund", json!({"receipt": receipt})).status, 200);
    assert_eq!(nodes[0].used(ann), 0);
}

/// The key of a policy's counter is stored data too.
#[test]
fn policy_names_its_counters_in_format_1() {
    let redis = Redis::start("");
    let server = node(
        "rules: [{ name: core, limit: 9, window: 3660d, per: [ip, header.authorization] }]",
        &redis.url(),
    );
    server.check(json!({"ip": "2001:db8::1", "header.authorization": "Bearer abc"}));
    let keys = redis.keys();
    assert!(keys.iter().any(|key| key.starts_with("fixwin:1:{7im}rYxt9GcV")), "{keys:?}");
}

#[test]
fn refusing_in_an_outage_is_503_and_403_for_nginx() {
    let store = format!("redis://:s3cret@127.0.0.1:{}", fixwin_testkit::free_port());
    let server =
        node("rules: [{ name: all, limit: 5, window: 1m }]\non_store_error: refuse", &store);
    let statuses = [server.check(json!({})), server.get("/v1/auth"), server.get("/v1/auth/nginx")]
        .map(|reply| reply.status);
    assert_eq!(statuses, [503, 503, 403]);
    assert_eq!(server.post("/v1/reset", json!({"rule": "all"})).status, 503);
    assert!(!server.process.log().contains("s3cret"));
}

#[test]
fn wrong_password_stops_the_start_and_eviction_is_warned_of() {
    let redis = Redis::start("requirepass right\nmaxmemory 100mb\nmaxmemory-policy volatile-lru");
    let url = |password| format!("redis://:{password}@127.0.0.1:{}", redis.port);
    let run = fixwin(&["serve", "--store", &url("guess")]);
    assert!(
        run.status == 2 && run.stderr.contains("--store") && !run.stderr.contains("guess"),
        "{}",
        run.stderr
    );
    assert!(node("", &url("right")).process.log_with("listening on").contains("noeviction"));
}

#[test]
fn redis_that_asks_for_a_client_certificate_needs_the_flags() {
    let certificates = Certificates::generate();
    let redis = Redis::start(&format!("port 0\n{}", certificates.redis_config("PORT")));
    let url = redis.url().replace("redis", "rediss");
    let [ca, chain, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|name| certificates.path(name));
    let store = ["--store", &url, "--store-ca", &ca, "--store-timeout", "10s"];

    let run = fixwin(&[&["serve", "--listen", "127.0.0.1:0"], &store[..]].concat());
    assert_eq!(run.status, 2);
    let advice = "--store-cert and --store-key";
    assert!(run.stderr.contains(advice), "{}", run.stderr);

    let identity = ["--store-cert", &chain, "--store-key", &key];
    let node = serve(FIVE_PER_USER, &[&store[..], &identity].concat());
    assert_eq!(node.check(json!({"user": "ann"})).json()["degraded"], false);
}
