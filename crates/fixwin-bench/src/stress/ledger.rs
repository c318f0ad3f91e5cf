//! A long run of the library's simulator, which is among its unit tests.

use std::process::Command;

pub fn run() {
    let mut tests = Command::new(env!("CARGO"));
    tests.args("test --locked --release -p fixwin --all-features --lib".split(' '));
    tests.args(["--", "--nocapture", "simulator::bills_agree"]);
    tests.envs([("SEEDS", "0..100000"), ("REAL_SEEDS", "0..100")]);
    assert!(tests.status().unwrap().success());
}
