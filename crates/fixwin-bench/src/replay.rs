//! `fixwin replay` beside a mawk one-liner that only counts by address and minute.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::load::{ROUNDS, number_before, output_of};
use crate::report::{Contender, compare};

const LINES: u64 = 1_000_000;
const ONE_LINER: &str =
    "{ if (++seen[$1 substr($4, 2, 17)] > 10) refused++ } END { print refused, \"refused\" }";

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("access.log");
    write_log(&log, LINES);
    let replay = |command: &mut Command| {
        output_of(command.args(["replay", "--limit", "10/1m"]).arg(&log)).replace(',', "")
    };
    let fixwin = || number_before(" refused (", &replay(&mut Command::new(crate::fixwin_binary())));
    let mawk =
        || number_before(" refused", &output_of(Command::new("mawk").arg(ONE_LINER).arg(&log)));
    assert_eq!(fixwin(), mawk());
    compare(
        "A combined log of 1M lines, one core",
        "ns a line",
        ROUNDS,
        vec![timed("mawk", mawk), timed("fixwin replay", fixwin)],
    );

    for lines in [LINES, 10 * LINES] {
        write_log(&log, lines);
        let peak = folder.path().join("peak");
        replay(
            Command::new("time").args(["-f", "%M", "-o"]).arg(&peak).arg(crate::fixwin_binary()),
        );
        println!(
            "  peak memory at {lines} lines: {} KiB",
            std::fs::read_to_string(peak).unwrap().trim()
        );
    }
}

fn timed<'a>(name: &'a str, count: impl Fn() -> u64 + 'a) -> Contender<'a> {
    let measure = move || {
        let start = Instant::now();
        count();
        start.elapsed().as_nanos() as f64 / LINES as f64
    };
    (name, Box::new(measure))
}

/// 200 requests a second: nine in ten from 10,000 clients that are replaced every hour, and the rest
/// from 20 heavy ones.
fn write_log(path: &Path, lines: u64) {
    let (mut file, mut random) =
        (BufWriter::new(File::create(path).unwrap()), SmallRng::seed_from_u64(1));
    for second in (0..lines).map(|line| line / 200) {
        let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
        let client = if random.random_ratio(1, 10) {
            random.random_range(0..20)
        } else {
            (hour + 1) * 10_000 + random.random_range(0..10_000)
        };
        let [_, b, c, d] = (client as u32).to_be_bytes();
        let item = random.random_range(0..100_000);
        writeln!(
            file,
            "10.{b}.{c}.{d} - - [09/Mar/2026:{hour:02}:{minute:02}:{second:02} +0000] \"GET /shop/items/{item}?page=2 HTTP/1.1\" 200 5123 \
             \"https://shop.example/search\" \"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36\""
        )
        .unwrap();
    }
}
