//! A server to put behind the proxy, which tells what it was sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fixwin_testkit::{Server, free_port};

use crate::serve;

pub const GENEROUS: &str = "rules: [{ name: core, limit: 1000, window: 3660d, per: ip }]";

#[derive(Default)]
pub struct Seen {
    pub connections: AtomicU64,
    pub closed: AtomicU64,
    pub requests: AtomicU64,
}

pub struct Proxied {
    pub server: Server,
    pub port: u16,
    pub seen: Arc<Seen>,
}

impl Proxied {
    pub fn start(policy: &str, flags: &[&str]) -> Self {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Seen>::default());
        let (upstream, shared) =
            (format!("http://{}", listener.local_addr().unwrap()), seen.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let seen = shared.clone();
                std::thread::spawn(move || {
                    let _ = converse(&stream.unwrap(), &seen);
                    seen.closed.fetch_add(1, Relaxed);
                });
            }
        });
        Self { seen, ..Self::to(&upstream, policy, flags) }
    }

    pub fn to(upstream: &str, policy: &str, flags: &[&str]) -> Self {
        let port = free_port();
        let server = serve(
            policy,
            &[&["--upstream", upstream, "--proxy-listen", &port.to_string()], flags].concat(),
        );
        Self { server, port, seen: Arc::default() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn upstream_errors(&self) -> u64 {
        let metrics = self.server.get("/metrics").body;
        let count =
            metrics.lines().find_map(|line| line.strip_prefix("fixwin_upstream_errors_total "));
        count.unwrap().parse().unwrap()
    }

    /// Sends `text` on a new connection.
    pub fn send(&self, text: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        BufReader::new(stream)
    }
}

/// Reads to the end of the line that is `last`, or of the stream.
pub fn read_through(reader: &mut impl BufRead, last: &str) -> String {
    let mut text = String::new();
    while reader.read_line(&mut text).unwrap_or(0) > 0 && !text.ends_with(last) {}
    text
}

fn converse(mut stream: &TcpStream, seen: &Seen) -> std::io::Result<()> {
    seen.connections.fetch_add(1, Relaxed);
    let mut reader = BufReader::new(stream);
    let mut is_first = true;
    loop {
        let head = read_through(&mut reader, "\r\n\r\n");
        let Some(path) = head.split([' ', '?']).nth(1) else { return Ok(()) };
        seen.requests.fetch_add(1, Relaxed);
        let is_reused = !std::mem::take(&mut is_first);
        let opening = match path {
            "/never" => return Ok(()),
            "/only-first" if is_reused => return Ok(()),
            // Without this header, the next upload could meet the connection as it closes.
            "/too-large/close" => {
                let head = "HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: 2";
                return stream.write_all(format!("{head}\r\n\r\nno").as_bytes());
            }
            "/too-large/hang" => {
                stream.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno")?;
                std::thread::sleep(Duration::from_secs(120));
                return Ok(());
            }
            "/gzip-coded" => "200 OK\r\ntransfer-encoding: gzip, chunked",
            "/socket" if head.contains("upgrade: websocket") => {
                "101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket"
            }
            "/stream" => "200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked",
            "/cached" => {
                stream.write_all(b"HTTP/1.1 304 Not Modified\r\n\r\n")?;
                continue;
            }
            _ => "",
        };
        if !opening.is_empty() {
            // From here on, whatever comes is sent back at once.
            stream.write_all(format!("HTTP/1.1 {opening}\r\n\r\n").as_bytes())?;
            return std::io::copy(&mut reader, &mut stream).map(drop);
        }
        if path == "/slow" {
            std::thread::sleep(Duration::from_secs(3));
        }
        if path == "/continue" {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .map_or(0, |n| n.parse().unwrap());
        let mut echo = head.clone();
        reader.by_ref().take(length).read_to_string(&mut echo)?;
        if head.contains("transfer-encoding: chunked") {
            echo += &read_through(&mut reader, "0\r\n\r\n");
        }
        let fields = format!("connection: x-hop\r\nx-hop: 1\r\ncontent-length: {}", echo.len());
        stream.write_all(format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n{echo}").as_bytes())?;
    }
}
