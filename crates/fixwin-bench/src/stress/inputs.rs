use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use fixwin_testkit::{Process, Server, eventually, request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::resident_mib;
use crate::load::{self, Form, PER_USER, cpu_per_request, wrk};
use crate::report::compare;

fn limited(limit: &str) -> Server {
    let mut command = Command::new("prlimit");
    command.arg(limit).arg(crate::fixwin_binary());
    Server::start_with(command, PER_USER, &["--store", "memory"])
}

fn connect(server: &Server, opening: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.write_all(opening.as_bytes()).unwrap();
    stream
}

pub fn connections() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let (server, start) = (load::fixwin(PER_USER, &[]), Instant::now());
    let openings = ["", "GET /v1/auth HTTP/1.1\r\nx-slow: "];
    let streams: Vec<_> = (0..10_000).map(|index| connect(&server, openings[index % 2])).collect();
    let answered = wrk(&server.url("/v1/auth"), Form::Header);
    let resident = resident_mib(server.process.id());
    assert!(streams.into_iter().all(|mut stream| stream.read(&mut [0]).unwrap() == 0));
    println!(
        "\n10,000 idle and slow connections: {resident} MiB, {answered} other requests answered in 2 s, all closed after {:.0?}",
        start.elapsed()
    );
}

pub fn descriptors() {
    let server = limited("--nofile=64");
    let streams: Vec<_> = (0..200).map(|_| connect(&server, "")).collect();
    eventually("the server has run out", || server.process.log().contains("cannot accept"));
    let before = server.process.cpu_time();
    std::thread::sleep(Duration::from_secs(2));
    let spent = server.process.cpu_time() - before;
    assert_eq!(server.get("/v1/auth").status, 200);
    drop(streams);
    assert!(connect(&server, "GET /healthz HTTP/1.1\r\n\r\n").read(&mut [0; 64]).unwrap() > 0);
    let lines = server.process.log().lines().filter(|line| !line.contains("INFO")).count();
    println!(
        "\nOut of file descriptors: {spent:?} of CPU in 2 s, {lines} log lines; served on, and recovered"
    );
}

pub fn oversized() {
    let server = limited("--as=2147483648");
    let openings = [
        "GET /v1/auth HTTP/1.1\r\nx-long: ",
        "GET /",
        "POST /v1/check HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n",
        "POST /json HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nffffffff\r\n",
    ];
    std::thread::scope(|scope| {
        for opening in openings.iter().cycle().take(200) {
            let mut stream = connect(&server, opening);
            scope.spawn(move || {
                assert!(
                    (0..1024).any(|_| stream.write_all(&[b'a'; 1 << 16]).is_err()),
                    "64 MiB were taken"
                )
            });
        }
    });
    let nested = format!("{{\"attributes\":{{\"a\":{}", "[".repeat(100_000));
    assert_eq!(
        [
            request("POST", &server.url("/v1/check"), &[], &nested).status,
            server.get("/v1/auth").status
        ],
        [400, 200]
    );
    let peak = Process::memory(server.process.id(), "VmHWM") >> 20;
    println!(
        "\n200 endless heads and bodies at once, in 2 GiB of address space: all cut off, peak {peak} MiB"
    );
}

pub fn many_rules() {
    let start = |rules: usize, is_selective: bool| {
        let rule = |index| {
            let when = if is_selective && index > 0 {
                format!(", when: {{ header.x-user: nobody-{index}* }}")
            } else {
                String::new()
            };
            format!(
                "- {{ name: r{index}, limit: 1000000000, window: 1h, per: header.x-user{when} }}\n"
            )
        };
        load::fixwin(&format!("rules:\n{}", (0..rules).map(rule).collect::<String>()), &[])
    };
    let servers = [
        ("1 rule", start(1, true)),
        ("100 rules, one applies", start(100, true)),
        ("1,000 rules, one applies", start(1000, true)),
        ("100 rules, all apply", start(100, false)),
        ("1,000 rules, all apply", start(1000, false)),
    ];
    let contenders = servers.iter().map(|(name, server)| {
        cpu_per_request(name, &server.process, || wrk(&server.url("/v1/auth"), Form::Header))
    });
    compare("Large policies, /v1/auth", "CPU µs", 3, contenders.collect());
}
