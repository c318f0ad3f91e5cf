use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fixwin::{Backend, RedisOptions, RedisStore, Refund};
use fixwin_testkit::{Certificates, Cluster, Redis, Signal, eventually, free_port};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::{connect, connect_as_shipped, options, rule, spend, used, wait};

#[test]
fn users_spread_over_every_node() {
    let (cluster, core) = (Cluster::start(), rule("core", 5));
    let store = connect(&cluster.url());
    assert!((0..300).all(|user| spend(&store, core.key(user)) == Ok(1)));
    assert!(cluster.nodes.iter().all(|node| node.keys().len() > 60));
}

fn keys_of(cluster: &Cluster) -> Vec<String> {
    cluster.nodes.iter().flat_map(|node| node.keys()).collect()
}

#[test]
fn checks_of_many_slots_share_a_call() {
    let (cluster, core) = (Cluster::start(), rule("core", 5));
    let store = connect(&cluster.url());
    let check = async |user: u64| store.check(&[core.key(user % 500)]).await.unwrap();
    let decisions = wait(join_all((0..3000).map(check)));
    assert_eq!(decisions.iter().filter(|decision| decision.is_allowed()).count(), 2500);
    assert!(cluster.nodes.iter().map(Redis::script_calls).sum::<u64>() < 1500);
}

#[test]
fn full_global_counter_refuses_new_users_without_a_write() {
    let (cluster, user, global) = (Cluster::start(), rule("user", 5), rule("global", 1));
    let (here, there) = (connect(&cluster.url()), connect(&cluster.url()));
    let check = |name: u64| wait(here.check(&[user.key(name), global.shared()])).unwrap();
    assert!(check(0).is_allowed() && !check(1).is_allowed());

    cluster.nodes.iter().for_each(|node| node.run::<()>("CONFIG RESETSTAT"));
    assert!((2..100).all(|name| check(name).refusing_charge() == Some(1)));
    assert_eq!(check(0).usages()[0].used(), 1);
    assert!(cluster.nodes.iter().all(|node| node.info("cmdstat_incrby").is_empty()));

    wait(there.reset(&global.shared())).unwrap();
    assert!(check(100).is_allowed());
    assert_eq!([used(&there, user.key(100)), used(&there, global.shared())], [1, 1]);
}

#[test]
fn check_with_a_counter_on_each_side_of_a_move_spends_nothing_and_spares_its_neighbours() {
    let cluster = Cluster::start();
    let (old, new) = (rule("old", 1000), rule("new", 1000));
    let store = connect(&cluster.url());
    assert_eq!(spend(&store, old.key("ann")), Ok(1));
    let key = keys_of(&cluster).remove(0);
    let both = [old.key("ann"), new.key("ann")];
    let neighbours = || join_all((0..50).map(async |n| store.check(&[old.key(n)]).await.unwrap()));

    // Each step starts a check, which waits for as long as only one of its counters has moved.
    let pending = std::sync::Mutex::new(Vec::new());
    cluster.move_slot_of(&key, || {
        let (store, old, new) = (store.clone(), old.clone(), new.clone());
        let check = async move { store.check(&[old.key("ann"), new.key("ann")]).await };
        let is_first = pending.lock().unwrap().is_empty();
        // A check before the move has begun would create the second counter.
        pending.lock().unwrap().push((!is_first).then(|| crate::RUNTIME.spawn(check)));
        assert!(wait(neighbours()).iter().all(|decision| decision.is_allowed()));
    });
    for check in pending.into_inner().unwrap().into_iter().flatten() {
        assert!(wait(check).unwrap().unwrap().is_allowed());
    }
    assert_eq!(both.map(|charge| used(&store, charge)), [5, 4]);
    assert!((0..50).all(|n| used(&store, old.key(n)) == 5));
    assert_eq!(store.outage(), None);
}

#[test]
fn primary_that_hands_over_to_its_replica_counts_nothing_more() {
    let (cluster, core) = (Cluster::start(), rule("core", 5));
    let replica = cluster.replica_of(0);
    let store = connect(&cluster.url());
    let all_count = |count| {
        let check = async |user| store.check(&[core.key(user)]).await.unwrap();
        wait(join_all((0..90).map(check))).iter().all(|it| it.usages()[0].used() == count)
    };
    assert!(all_count(1));
    eventually("the replica has it all", || replica.keys().len() == cluster.nodes[0].keys().len());
    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    eventually("the roles have changed", || cluster.nodes[0].info("role") == "slave");
    assert!(all_count(2));
}

#[test]
fn call_that_a_primary_runs_after_its_timeout_is_taken_back() {
    let (cluster, core) = (Cluster::start(), rule("core", 5));
    let store = connect_as_shipped(&cluster.url());
    let signal = |signal| cluster.nodes.iter().for_each(|node| node.process.signal(signal));
    signal(Signal::STOP);
    let check = async |user| store.check(&[core.key(user)]).await;
    assert!(wait(join_all((0..30).map(check))).iter().all(Result::is_err));
    signal(Signal::CONT);
    eventually("the late calls are taken back", || {
        let is_empty =
            |user| wait(store.peek(&[core.key(user)])).is_ok_and(|it| it.usages()[0].used() == 0);
        (0..30).all(is_empty)
    });
}

#[test]
fn caller_that_hangs_up_leaves_nothing_half_spent() {
    let (cluster, user, global) = (Cluster::start(), rule("user", 5), rule("global", 0));
    let store = connect(&cluster.url());
    wait(async {
        assert!(store.check(&[user.key("ann"), global.shared()]).now_or_never().is_none())
    });
    // Her counter is gone, and the marker of its undoing is there.
    let has_one_key = || keys_of(&cluster).len() == 1;
    eventually("the charge is taken back", || {
        has_one_key() && used(&store, user.key("ann")) == 0 && has_one_key()
    });
}

#[test]
fn slot_that_moves_under_load_loses_no_count() {
    let (cluster, user, global) =
        (Cluster::start(), rule("user", 1_000_000), rule("global", 1_000_000));
    let (store, is_moving) = (connect(&cluster.url()), AtomicBool::new(true));
    assert_eq!(spend(&store, global.shared()), Ok(1));
    let key = keys_of(&cluster).remove(0);
    let load = |name: u64| {
        let turns = (0..100_000).take_while(|_| is_moving.load(Relaxed));
        turns
            .filter(|_| wait(store.check(&[user.key(name), global.shared()])).unwrap().is_allowed())
            .count() as u64
    };
    let allowed: u64 = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|name| scope.spawn(move || load(name)));
        cluster.move_slot_of(&key, || std::thread::sleep(Duration::from_millis(100)));
        is_moving.store(false, Relaxed);
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(allowed > 0);
    assert_eq!(used(&store, global.shared()), allowed + 1);
}

#[test]
fn slot_that_is_half_moved_is_followed() {
    let cluster = Cluster::start();
    let store = connect_as_shipped(&cluster.url());
    let core = rule("core", 100);
    assert_eq!(spend(&store, core.key("ann")), Ok(1));
    let key = keys_of(&cluster).remove(0);
    cluster.move_slot_of(&key, || assert!(spend(&store, core.key("ann")).is_ok()));
    assert_eq!(used(&store, core.key("ann")), 6);
    assert_eq!(store.outage(), None);
}

#[test]
fn primary_that_is_down_degrades_only_its_own_keys() {
    let cluster = Cluster::with_config("cluster-require-full-coverage no");
    let store = connect_as_shipped(&cluster.url());
    let backend = Backend::from(store.clone());
    let core = rule("core", 5);
    let degraded = || {
        let decisions = (0..90).map(|user| wait(backend.check(&[core.key(user)])));
        decisions.filter(|decision| decision.is_degraded()).count()
    };
    assert_eq!(degraded(), 0);
    let frozen = &cluster.nodes[0];
    // One key is the node's mark.
    let its_keys = frozen.keys().len() - 1;

    frozen.process.signal(Signal::STOP);
    assert_eq!([degraded(), degraded()], [its_keys; 2]);
    // A node that starts now has the other primaries too.
    let newcomer = connect_as_shipped(&cluster.url());
    let failed = (0..90).filter(|user| wait(newcomer.peek(&[core.key(*user)])).is_err());
    assert_eq!(failed.count(), its_keys);

    frozen.process.signal(Signal::CONT);
    eventually("Redis has caught up", || {
        backend.outage().is_none() && wait(backend.flush()).is_ok()
    });
    eventually("all count once", || (0..90).all(|user| used(&store, core.key(user)) == 3));
}

#[test]
fn counts_follow_a_cluster_failover() {
    let mut cluster = Cluster::start();
    let replica = cluster.replica_of(0);
    let store = connect_as_shipped(&cluster.url());
    let core = rule("core", 5);
    assert!((0..30).all(|user| spend(&store, core.key(user)) == Ok(1)));
    eventually("the replica has it all", || replica.keys().len() == cluster.nodes[0].keys().len());
    cluster.nodes[0].process.kill();
    eventually("the outage is noticed", || store.outage().is_some());
    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    eventually("the store is back", || store.outage().is_none());
    assert!((0..30).all(|user| spend(&store, core.key(user)) == Ok(2)));
}

#[test]
fn cluster_that_starts_down_is_found_later() {
    let cluster = Cluster::start();
    let seed = &cluster.nodes[0];
    seed.process.signal(Signal::STOP);
    let store = connect_as_shipped(&seed.url().replace("redis", "redis+cluster"));
    assert!(store.outage().is_some());
    seed.process.signal(Signal::CONT);
    eventually("the store is up", || store.outage().is_none());
    assert!((0..30).all(|user| spend(&store, rule("core", 5).key(user)) == Ok(1)));
}

#[test]
fn shards_behind_one_endpoint_work_slot_by_slot() {
    let redis = Redis::sharded();
    let as_cluster = options(&redis.url().replace("redis", "redis+cluster"));
    let advice = wait(RedisStore::connect(as_cluster)).unwrap_err().to_string();
    assert!(advice.contains("use redis://"), "{advice}");

    let store = connect_as_shipped(&redis.url());
    let user = rule("user", 1);
    let global = rule("global", 40);
    let check = async |n: u64| store.check(&[user.key(n), global.shared()]).await.unwrap();
    let decisions = wait(join_all((0..200).map(check)));
    assert_eq!(decisions.iter().filter(|decision| decision.is_allowed()).count(), 40);
    assert_eq!((0..200).map(|n| used(&store, user.key(n))).sum::<u64>(), 40);

    let refunds: Vec<_> = (0..200).map(|n| Refund::new(user.key(n), store.now())).collect();
    wait(store.refund(&refunds)).unwrap();
    assert!((0..200).all(|n| used(&store, user.key(n)) == 0));
}

#[test]
fn tls_cluster_that_announces_addresses_is_checked_against_the_urls_name() {
    let certificates = Certificates::for_names("DNS:localhost");
    let port = free_port();
    let redis = Redis::start(&format!(
        "cluster-enabled yes\ncluster-announce-ip 127.0.0.1\ntls-cluster yes\ntls-auth-clients no\n{}",
        certificates.redis_config(port)
    ));
    redis.take_every_slot("CLUSTER");
    let options = RedisOptions::new(&format!("rediss+cluster://localhost:{port}")).unwrap();
    let store = wait(RedisStore::connect(options.ca_certificates(certificates.read("ca.pem"))));
    assert_eq!(spend(&store.unwrap(), rule("core", 5).key("ann")), Ok(1));
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
