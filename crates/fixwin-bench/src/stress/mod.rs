//! Bounded trials on loopback. Each panics if the product breaks a promise.

mod faults;
mod inputs;
mod keys;

pub const TRIALS: &[(&str, fn())] = &[
    ("keys", keys::flood),
    ("boundary", keys::boundary),
    ("connections", inputs::connections),
    ("descriptors", inputs::descriptors),
    ("oversized", inputs::oversized),
    ("rules", inputs::many_rules),
    ("faults", faults::run),
];

fn resident_mib(process: u32) -> u64 {
    fixwin_testkit::Process::memory(process, "VmRSS") >> 20
}
