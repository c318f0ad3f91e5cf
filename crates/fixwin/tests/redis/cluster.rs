use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fixwin_testkit::{Cluster, eventually};
use futures_util::FutureExt;

use crate::{connect, rule, spend, used, wait};

#[test]
fn users_spread_over_every_node() {
    let (cluster, core) = (Cluster::start(), rule("core", 5));
    let store = connect(&cluster.url());
    assert!((0..300).all(|user| spend(&store, core.key(user)) == Ok(1)));
    assert!(cluster.nodes.iter().all(|node| node.keys().len() > 60));
}

#[test]
fn caller_that_hangs_up_leaves_nothing_half_spent() {
    let (cluster, user, global) = (Cluster::start(), rule("user", 5), rule("global", 0));
    let store = connect(&cluster.url());
    wait(async {
        assert!(store.check(&[user.key("ann"), global.shared()]).now_or_never().is_none())
    });
    // Her counter is gone, and the marker of its undoing is there.
    let has_one_key = || cluster.nodes.iter().flat_map(|node| node.keys()).count() == 1;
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
    let key = cluster.nodes.iter().flat_map(|node| node.keys()).next().unwrap();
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
