//! Bounded trials on loopback. Each panics if the product breaks a promise.

mod crash;
mod faults;
mod inputs;
mod keys;
mod ledger;

pub const TRIALS: &[(&str, fn())] = &[
    ("keys", keys::flood),
    ("boundary", keys::boundary),
    ("connections", inputs::connections),
    ("descriptors", inputs::descriptors),
    ("oversized", inputs::oversized),
    ("rules", inputs::many_rules),
    ("crash", crash::run),
    ("faults", faults::run),
    ("ledger", ledger::run),
];

fn resident_mib(process: u32) -> u64 {
    fixwin_testkit::Process::memory(process, "VmRSS") >> 20
}
