use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use fixwin_testkit::{Server, Signal, eventually, free_port, request};

use crate::FIXWIN;
use crate::upstream::{Proxied, read_through};

const SKIPPED: &str = "rules: [{ name: core, limit: 5, window: 1h, per: user, missing: skip }]";

/// The URL of an upstream that hangs up on `/bad`, and answers any other path.
fn unreliable_upstream() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if !read_through(&mut BufReader::new(&stream), "\r\n\r\n").contains("/bad") {
                let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
            }
        }
    });
    url
}

fn fail_and_recover(port: u16, times: usize) {
    let status = |path| request("GET", &format!("http://127.0.0.1:{port}{path}"), &[], "").status;
    for _ in 0..times {
        assert_eq!(["/bad", "/good"].map(status), [502, 204]);
    }
}

#[test]
fn repeats_are_summarised_and_the_last_lines_are_written_at_exit() {
    let mut proxy = Proxied::to(&unreliable_upstream(), SKIPPED, &[]);
    fail_and_recover(proxy.port, 100);
    proxy.server.process.signal(Signal::INT);
    eventually("the node has ended", || proxy.server.process.exit_status().is_some());

    let log = proxy.server.process.log();
    let times = |line: &str| match line.split_once("(repeats not shown: ") {
        Some((_, count)) => count.trim_end_matches(')').parse().unwrap(),
        None => 1,
    };
    for words in [" failed: ", " answers again"] {
        let lines: Vec<_> = log.lines().filter(|line| line.contains(words)).collect();
        assert!(lines.len() < 30, "{log}");
        assert_eq!(lines.into_iter().map(times).sum::<usize>(), 100, "{log}");
    }
    assert!(log.contains("drained"));
}

#[test]
fn full_pipe_on_standard_error_holds_up_neither_requests_nor_the_exit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let mut pipe = std::fs::File::options().read(true).write(true).open(&path).unwrap();
    std::thread::spawn(move || pipe.write_all(&vec![b'x'; 4 << 20]));

    let upstream = unreliable_upstream();
    // A second signal makes the process end with an error, which it cannot print either.
    for (is_hurried, code) in [(false, 0), (true, 1)] {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$0" "$@" 2>"$PIPE""#, FIXWIN]).env("PIPE", &path);
        let port = free_port();
        let flags =
            ["--upstream", &upstream, "--proxy-listen", &port.to_string(), "--drain-delay", "1m"];
        let mut server = Server::start_with(shell, SKIPPED, &flags);
        fail_and_recover(port, 20);
        if is_hurried {
            server.process.signal(Signal::TERM);
            eventually("the node drains", || server.get("/readyz").status == 503);
        }
        server.process.signal(Signal::INT);
        eventually("the node has ended", || server.process.exit_status().is_some());
        assert_eq!(server.process.exit_status().unwrap().code(), Some(code));
    }
}
