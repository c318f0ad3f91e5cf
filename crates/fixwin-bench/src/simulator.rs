//! `fixwin simulate`, on one core.

use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use crate::load::output_of;
use crate::report::{Contender, compare};

pub fn run() {
    let contender = |counters: &'static str| -> Contender<'_> {
        let measure = move || {
            let (mut simulate, start) = (Command::new(crate::fixwin_binary()), Instant::now());
            let output = output_of(simulate.args([
                "simulate",
                "--json",
                "--windows",
                "400",
                "--counters",
                counters,
            ]));
            let (elapsed, run) = (start.elapsed(), serde_json::from_str::<Value>(&output).unwrap());
            assert_eq!(run["scale"], 1);
            let sent: u64 = run["clients"]
                .as_array()
                .unwrap()
                .iter()
                .map(|client| client["sent"].as_u64().unwrap())
                .sum();
            elapsed.as_nanos() as f64 / sent as f64
        };
        (counters, Box::new(measure))
    };
    compare(
        "fixwin simulate, by --counters",
        "ns a request",
        5,
        ["shared", "per-user", "both"].map(contender).into(),
    );
}
