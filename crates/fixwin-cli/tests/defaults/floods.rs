//! Under 2 GiB of address space, 200 HTTP/2 connections full of unfinished bodies neither stop the
//! node nor keep a small request from being answered.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use fixwin_testkit::{Server, eventually, grpc};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::app::Proxied;
use crate::{FIXWIN, address};

const PER_ADDRESS: &str = "rules: [{ name: a, limit: 1_000_000, window: 3660d, per: ip }]";
const JSON: &str = "application/json";
/// Long enough for a body to come in a later packet than its head.
const PAUSE: Duration = Duration::from_millis(100);

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

struct Target<'a> {
    address: &'a str,
    path: &'a str,
    content_type: &'a str,
    small_body: &'a [u8],
}

/// A client that writes its frames by hand, because a library's would finish what it starts.
struct Connection {
    socket: BufReader<TcpStream>,
    unsent: Vec<u8>,
    max_streams: u32,
    window: usize,
    unanswered: BTreeSet<u32>,
    /// The first byte of the last answer's head, and the length of its body.
    answer: (u8, usize),
}

impl Connection {
    fn open(address: &str) -> Self {
        let mut connection = Self {
            socket: BufReader::new(connect(address)),
            unsent: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            max_streams: 0,
            window: 65_535,
            unanswered: BTreeSet::new(),
            answer: (0, 0),
        };
        connection.write(SETTINGS, 0, 0, &[]);
        connection.round_trip();
        connection.round_trip();
        connection
    }

    fn write(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        for part in [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload] {
            self.unsent.extend_from_slice(part);
        }
    }

    fn begin(&mut self, stream: u32, target: &Target) {
        // POST, http, and then fields whose names are in HPACK's static table.
        let mut head = vec![0x83, 0x86];
        for (name, value) in
            [(&[1][..], "a"), (&[4], target.path), (&[15, 16], target.content_type)]
        {
            head.extend([name, &[value.len() as u8], value.as_bytes()].concat());
        }
        self.write(HEADERS, END_HEADERS, stream, &head);
        self.unanswered.insert(stream);
    }

    /// Sends what has been written, and takes in all that the server has to say.
    fn round_trip(&mut self) {
        self.write(PING, 0, 0, &[0; 8]);
        self.socket.get_mut().write_all(&std::mem::take(&mut self.unsent)).unwrap();
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | u32::from(*byte));
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head).unwrap();
            let mut payload = vec![0; number(&head[..3]) as usize];
            self.socket.read_exact(&mut payload).unwrap();
            let (kind, flags, stream) = (head[3], head[4], number(&head[5..]));
            match kind {
                PING if flags == ACK => return,
                SETTINGS if flags != ACK => {
                    let setting = payload.chunks(6).find(|it| number(&it[..2]) == 3);
                    self.max_streams = number(&setting.expect("streams have no limit")[2..]);
                    self.write(SETTINGS, ACK, 0, &[]);
                }
                WINDOW_UPDATE if stream == 0 => self.window += number(&payload) as usize,
                HEADERS if self.answer.0 == 0 => self.answer.0 = payload[0],
                DATA => self.answer.1 += payload.len(),
                GOAWAY => panic!("the server has closed the connection: {payload:?}"),
                _ => {}
            }
            if kind == RST_STREAM || (matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0) {
                self.unanswered.remove(&stream);
            }
        }
    }

    /// Adds to each unanswered body, for as long as the server takes more.
    fn feed(&mut self, bytes: usize) {
        for stream in self.unanswered.clone() {
            (0..3).for_each(|_| {
                if self.window < bytes {
                    self.round_trip()
                }
            });
            if self.window >= bytes && self.unanswered.contains(&stream) {
                self.window -= bytes;
                self.write(DATA, 0, stream, &[b' '; 16_384][..bytes]);
            } else if self.window < bytes {
                break;
            }
        }
        self.round_trip();
    }

    /// Opens as many streams as the server allows, and sends each up to 100 KB of its body.
    fn fill(mut self, target: &Target) -> Self {
        (0..self.max_streams).for_each(|index| self.begin(2 * index + 1, target));
        self.feed(4000);
        (0..6).for_each(|_| self.feed(16_000));
        self
    }
}

fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(40))).unwrap();
    socket
}

fn assert_answers_over_http2(target: &Target) {
    let mut connection = Connection::open(target.address);
    connection.begin(1, target);
    connection.round_trip();
    sleep(PAUSE);
    connection.write(DATA, END_STREAM, 1, target.small_body);
    eventually("it is answered", || {
        connection.round_trip();
        connection.unanswered.is_empty()
    });
    // In HPACK that byte is a status of 200. An error of gRPC has that too, but no body.
    assert!(matches!(connection.answer, (0x88, 1..)), "{:x?}", connection.answer);
}

fn assert_answers_over_http1(target: &Target) {
    let (mut socket, length) = (connect(target.address), target.small_body.len());
    let head =
        format!("POST {} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n", target.path);
    socket.write_all(head.as_bytes()).unwrap();
    sleep(PAUSE);
    socket.write_all(target.small_body).unwrap();
    assert_eq!(BufReader::new(socket).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
}

fn assert_outlasts_a_flood(node: &mut Server, target: &Target) {
    // One at a time, because a flood that is slow would meet the timeout for bodies.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();

    let (mut connections, mut fewest_held) = (Vec::new(), usize::MAX);
    for _ in 0..10 {
        std::thread::scope(|scope| {
            let threads =
                [0; 20].map(|_| scope.spawn(|| Connection::open(target.address).fill(target)));
            connections.extend(threads.map(|thread| thread.join().unwrap()));
        });
        fewest_held =
            connections.iter().map(|it| it.unanswered.len()).fold(fewest_held, usize::min);
        assert_answers_over_http2(target);
        if target.content_type == JSON {
            assert_answers_over_http1(target);
        }
    }
    assert!(fewest_held < 10, "the flood never spent the budget");
    assert_eq!((node.process.exit_status(), node.get("/healthz").status), (None, 200));
}

fn in_2_gib() -> Command {
    let mut command = Command::new("prlimit");
    command.args(["--as=2147483648", FIXWIN]);
    command
}

#[test]
fn on_the_api() {
    let mut node = Server::start_with(in_2_gib(), PER_ADDRESS, &[]);
    let address = &format!("127.0.0.1:{}", node.port);
    let target = Target { address, path: "/v1/check", content_type: JSON, small_body: b"{}" };
    assert_outlasts_a_flood(&mut node, &target);
}

#[test]
fn on_the_grpc_listener() {
    let (address, small_body) = (&address(), &grpc::request("edge", &[("ip", b"192.0.2.1")]));
    let mut node = Server::start_with(in_2_gib(), PER_ADDRESS, &["--grpc-listen", address]);
    let target =
        Target { address, path: grpc::METHOD, content_type: "application/grpc", small_body };
    assert_outlasts_a_flood(&mut node, &target);
}

fn flood_the_proxy(policy: &str) {
    let mut proxy = Proxied::start_with(in_2_gib(), policy, &[]);
    let (address, small_body) = (&proxy.address, br#"{"model": "big"}"#);
    let target = Target { address, path: "/", content_type: JSON, small_body };
    assert_outlasts_a_flood(&mut proxy.node, &target);
}

#[test]
fn on_the_proxy() {
    flood_the_proxy(PER_ADDRESS);
}

#[test]
fn on_the_proxy_with_a_rule_on_the_body() {
    flood_the_proxy(&PER_ADDRESS.replace("per: ip", "per: body.model"));
}
