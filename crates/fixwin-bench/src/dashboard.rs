//! What it costs Redis that nodes share their figures, beside what a flood of refusals costs it.

use std::time::{Duration, Instant};

use fixwin_testkit::Redis;
use serde_json::json;

use crate::load::{self, Form, ONCE_PER_USER, on_core, wrk_refused};

const SPAN: Duration = Duration::from_secs(20);

pub fn run() {
    let redis = on_core(load::LOAD_CORE, || Redis::start(""));
    let server = load::fixwin(ONCE_PER_USER, &["--store", &redis.url()]);
    let cpu_share = |work: &dyn Fn()| {
        let cpu =
            || ["used_cpu_sys", "used_cpu_user"].map(|it| redis.info(it).parse::<f64>().unwrap());
        let (before, started): (f64, _) = (cpu().iter().sum(), Instant::now());
        while started.elapsed() < SPAN {
            work();
        }
        (cpu().iter().sum::<f64>() - before) / started.elapsed().as_secs_f64()
    };
    let pause = || std::thread::sleep(Duration::from_secs(1));
    let flood = cpu_share(&|| _ = wrk_refused(&server.url("/v1/auth"), Form::Header));
    // One refusal makes the node post all that it remembers of the flood, as it does during one.
    let sharing = cpu_share(&|| {
        server.check(json!({ "header.x-user": "user-00000000001" }));
        server.get("/dashboard/data");
        pause();
    });
    drop(server);
    let idle = cpu_share(&pause);
    println!("\nRedis's share of a core, for one node");
    for (name, share) in [
        ("a flood of refusals over 10k keys", flood),
        ("the same posts and an open dashboard, with no flood", sharing),
        ("no node", idle),
    ] {
        println!("  {name:<55}{:>6.2}%", 100.0 * share);
    }
    println!(
        "  so sharing adds at most {:.1}%",
        100.0 * (sharing - idle) / (flood - (sharing - idle))
    );
}
