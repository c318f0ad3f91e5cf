//! `fixwin copy` of a monthly rule with `keep`, from the disk to Redis and back.

use std::fs;
use std::path::Path;
use std::process::Command;

use fixwin::FileStore;
use fixwin_testkit::Redis;

use crate::usage::{fill, runtime};

const POLICY: &str = "show: account
rules: [{ name: monthly, limit: 1000000000, window: month, per: account, keep: 400d }]";
/// What it used, what it used today, and the limit that it met.
const COUNTS_PER_KEY: usize = 3;

pub fn run() {
    // From Redis each day of the month so far is looked up, so the date matters.
    println!("\nA copy of a monthly rule with keep: time, and peak memory");
    for keys in [100_000, 1_000_000] {
        let (folder, redis) = (tempfile::tempdir().unwrap(), Redis::start(""));
        fs::write(folder.path().join("policy.yaml"), POLICY).unwrap();
        runtime().block_on(async {
            let disk = FileStore::open(folder.path().join("first")).unwrap();
            fill(POLICY, disk.into(), keys, 50_000).await;
        });
        measure("disk to Redis", folder.path(), keys, ["file:first", &redis.url()]);
        measure("Redis to disk", folder.path(), keys, [&redis.url(), "file:second"]);
    }
}

fn measure(name: &str, folder: &Path, keys: usize, [from, to]: [&str; 2]) {
    let mut command = Command::new("/usr/bin/time");
    command.current_dir(folder).args(["-f", "%e %M"]).arg(crate::fixwin_binary());
    command.args(["copy", "--config", "policy.yaml", "--from", from, "--to", to]);
    let output = command.output().unwrap();
    let [report, figures] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let expected = format!("Copied {} counts", COUNTS_PER_KEY * keys);
    assert!(report.replace(',', "").starts_with(&expected), "{report}{figures}");
    let (seconds, kilobytes) = figures.trim().split_once(' ').unwrap();
    let megabytes = kilobytes.parse::<u64>().unwrap() / 1024;
    println!("  {keys:>9} keys, {name}{seconds:>8} s{megabytes:>6} MB");
}
