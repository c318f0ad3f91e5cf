//! Two nodes under load, one of which is killed.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fixwin_testkit::{Cluster, Redis, eventually, eventually_eq};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::gateway::{
    Arrival, EVENTS, Gateway, LAST_CHUNK, read_through, send, send_on, start_provider, start_proxy,
};
use crate::{DISK, cap, example, streaming, used};

const CAP: u64 = 4;
const EVENT: &str = "data: {}\n\n";

/// The calls under load, as the provider counts them.
#[derive(Default)]
struct Calls {
    now: AtomicU64,
    most: AtomicU64,
    ended: AtomicU64,
}

/// A model goes on whether or not anybody listens. The model `endless` outlasts the test.
fn answer(mut call: Arrival, calls: &Calls) {
    call.begin(EVENTS);
    if call.body.contains("endless") {
        call.send(EVENT);
        return sleep(Duration::from_secs(90));
    }
    calls.most.fetch_max(calls.now.fetch_add(1, SeqCst) + 1, SeqCst);
    for _ in 0..4 {
        call.send(EVENT);
        sleep(Duration::from_millis(8));
    }
    calls.now.fetch_sub(1, SeqCst);
    calls.ended.fetch_add(1, SeqCst);
    call.send(format!("data: {}\n\n", json!({"choices": [], "usage": {"total_tokens": 1}})));
    call.send("");
}

/// Eight clients call for two seconds. Half of the calls are left at some moment.
fn load(ports: &[u16]) {
    let end = Instant::now() + Duration::from_secs(2);
    let client = |seed| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        while Instant::now() < end {
            let port = ports[random.random_range(0..ports.len())];
            let Ok(stream) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            let mut call = send_on(stream, "ann", "connection: close\r\n", streaming("m"));
            if random.random_bool(0.5) {
                read_through(&mut call, LAST_CHUNK);
            }
            sleep(Duration::from_micros(random.random_range(0..20_000)));
        }
    };
    scope(|scope| (0..8).for_each(|seed| drop(scope.spawn(move || client(seed)))));
}

fn never_pass_the_cap_and_end_with_every_slot_free(store: &str, fields: &str) {
    let calls = Arc::<Calls>::default();
    let provider = start_provider({
        let calls = calls.clone();
        move |call| answer(call, &calls)
    });
    // These digits in front put every other limit out of reach.
    let policy = example().replace("limit: ", "limit: 9_000").replace("concurrent: 4", fields);
    let [(mut doomed, doomed_port), (survivor, port)] =
        [0; 2].map(|_| start_proxy(&policy, store, &provider, &[]));
    let slots = |key| used(&survivor, "streams", key);
    let endless = |port, key| {
        let mut call = send(port, key, "", streaming("endless"));
        assert!(read_through(&mut call, EVENT).ends_with(EVENT));
        call
    };
    let _long = [endless(port, "lives"), endless(doomed_port, "dies")];

    load(&[doomed_port, port]);
    let calm = Instant::now();
    eventually_eq(|| slots("ann"), 0);
    assert!(calm.elapsed().as_secs() < 10, "a hang-up has left a slot to expire");
    assert!(calls.ended.load(SeqCst) > 3 * CAP);

    let killed = scope(|scope| {
        scope.spawn(|| load(&[doomed_port, port]));
        sleep(Duration::from_secs(1));
        doomed.process.kill();
        Instant::now()
    });
    assert_eq!(slots("dies"), 1);
    eventually("the dead node's slots are free", || slots("ann") + slots("dies") == 0);
    assert!(killed.elapsed().as_secs() < 30, "{:?}", killed.elapsed());
    assert_eq!(calls.most.load(SeqCst), CAP);

    sleep(Duration::from_secs(23).saturating_sub(calm.elapsed()));
    assert_eq!(slots("lives"), 1, "the slot of a long stream has expired");
    let _all = [0; CAP as usize].map(|_| endless(port, "ann"));
}

#[test]
fn nodes_on_redis_never_pass_the_cap_and_end_with_every_slot_free() {
    never_pass_the_cap_and_end_with_every_slot_free(&Redis::start("").url(), "concurrent: 4");
}

#[test]
fn nodes_on_a_cluster_whose_clients_wait_do_the_same() {
    never_pass_the_cap_and_end_with_every_slot_free(
        &Cluster::start().url(),
        "concurrent: 4, wait: 200ms",
    );
}

#[test]
fn slots_of_a_killed_node_on_disk_are_free_within_30_seconds() {
    let mut gateway = Gateway::on(&cap("concurrent: 1"), DISK, &[]);
    let (_call, killed) = (gateway.stream("ann"), Instant::now());
    gateway.node.restart();
    eventually_eq(|| gateway.slots("ann"), 0);
    assert!(killed.elapsed().as_secs() < 30, "{:?}", killed.elapsed());
}
