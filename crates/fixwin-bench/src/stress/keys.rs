use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fixwin::{Limiter, Rule};
use fixwin_testkit::start_of_window;

use super::resident_mib;
use crate::load;

pub fn flood() {
    println!("\n50M one-off keys against a cap of 1M");
    let resident = || resident_mib(std::process::id());
    let limiter =
        Limiter::with_rule(Rule::new("flood", "2/40s".parse().unwrap()).max_keys(1_000_000));
    start_of_window(40);
    let (before, reset) = (resident(), limiter.check_cost("blocked", 2).usages()[0].reset());
    for key in 1..=50_000_000_u64 {
        let _ = limiter.check(key);
        if [2_000_000, 10_000_000, 50_000_000].contains(&key) {
            let blocked = limiter.check("blocked");
            assert!(!blocked.is_allowed() && blocked.usages()[0].reset() == reset);
            println!("  library: {} MiB at {key} keys, from {before}", resident());
        }
    }
    start_of_window(40);
    sleep(Duration::from_secs(3));
    println!("  library: {} MiB after the window, with no further call", resident());

    let server = load::fixwin(
        "rules: [{ name: a, limit: 9, window: 30s, per: header.x-user, max_keys: 1000000 }]",
        &[],
    );
    let script = server.folder.path().join("keys.lua");
    std::fs::write(&script, r#"n = 0 function request() n = n + 1 return wrk.format("GET", nil, { ["x-user"] = n }) end"#).unwrap();
    start_of_window(30);
    let before = resident_mib(server.process.id());
    let report = load::output_of(
        Command::new("wrk")
            .args(["-t1", "-c64", "-d25s", "-s"])
            .arg(script)
            .arg(server.url("/v1/auth")),
    );
    let (keys, full) =
        (load::number_before(" requests in", &report), resident_mib(server.process.id()));
    sleep(Duration::from_secs(15));
    let after = resident_mib(server.process.id());
    println!("  server: {full} MiB at {keys} keys, from {before}; {after} MiB after the window");
    assert!(after < before.midpoint(full), "the server kept the memory");
}

pub fn boundary() {
    let limiter = Limiter::new("1000/2s".parse().unwrap());
    println!("\nChecks on 1M live keys, across five boundaries");
    time_calls("a check", |turn| assert!(limiter.check(turn % 1_000_000).is_allowed()));
    time_calls("nothing (the machine's own stalls)", |turn| _ = std::hint::black_box(turn));
}

fn time_calls(name: &str, call: impl Fn(u64)) {
    // The count of calls for each 100 ns, up to 10 ms.
    let (mut histogram, mut longest) = (vec![0_u64; 100_000], Duration::ZERO);
    let (start, mut latest, mut calls) = (Instant::now(), Instant::now(), 0);
    while latest - start < Duration::from_secs(11) {
        call(calls);
        let now = Instant::now();
        let took = now - std::mem::replace(&mut latest, now);
        histogram[(took.as_nanos() as usize / 100).min(99_999)] += 1;
        (longest, calls) = (longest.max(took), calls + 1);
    }
    let mut seen = 0;
    let slot = histogram.iter().take_while(|count| {
        seen += **count;
        seen < calls - calls / 1000
    });
    println!(
        "  {name}: p99.9 {:.1} µs, longest {longest:.2?}, of {calls} calls",
        (slot.count() + 1) as f64 / 10.0
    );
}
