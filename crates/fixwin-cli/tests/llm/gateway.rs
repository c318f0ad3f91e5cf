//! A proxy, and the provider behind it.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use fixwin_testkit::{Reply, Server, free_port, request};
use serde_json::Value;

use crate::{example, serve, used};

const PATIENCE: Duration = Duration::from_secs(30);
pub const JSON: &str = "200 OK\r\ncontent-type: application/json";
pub const EVENTS: &str = "200 OK\r\ncontent-type: text/event-stream; charset=utf-8";
pub const WEBSOCKET: &str = "connection: upgrade\r\nupgrade: websocket\r\n";
pub const LAST_CHUNK: &str = "0\r\n\r\n";

pub struct Gateway {
    pub node: Server,
    pub port: u16,
    arrivals: Receiver<Arrival>,
    calls: Cell<u32>,
}

/// A request that has reached the provider.
pub struct Arrival {
    pub head: String,
    pub body: String,
    pub stream: TcpStream,
}

/// What the provider answers, in pieces of `size`.
#[derive(Clone, Debug)]
pub struct Answer {
    pub head: &'static str,
    pub body: String,
    pub size: usize,
}

pub struct Outcome {
    pub reply: Reply,
    pub arrival: Option<Arrival>,
    /// Tokens and millionths, under the example's rules.
    pub up_front: [u64; 2],
    pub charged: [u64; 2],
}

/// A call in flight.
pub struct Open {
    pub client: BufReader<TcpStream>,
    pub provider: Arrival,
}

pub fn plain(body: impl Display) -> Answer {
    Answer { head: JSON, body: body.to_string(), size: usize::MAX }
}

/// An event with a `type` is named by it, and a string is written bare.
pub fn events(events: &[Value]) -> Answer {
    let event = |it: &Value| match (it.as_str(), it["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {it}\n\n"),
        _ => format!("data: {it}\n\n"),
    };
    Answer { head: EVENTS, ..plain(String::from_iter(events.iter().map(event))) }
}

impl Gateway {
    pub fn example() -> Self {
        Self::new(&example())
    }

    pub fn new(policy: &str) -> Self {
        Self::on(policy, "memory", &[])
    }

    pub fn on(policy: &str, store: &str, flags: &[&str]) -> Self {
        let (tell, arrivals) = channel();
        let provider = start_provider(move |arrival| drop(tell.send(arrival)));
        let (node, port) = start_proxy(policy, store, &provider, flags);
        Self { node, port, arrivals, calls: Cell::new(0) }
    }

    /// A whole call under a key of its own. `line` is a method and a path.
    pub fn call(&self, line: &str, body: impl Display, answer: &Answer) -> Outcome {
        self.call_with(line, &[], body, answer)
    }

    pub fn call_with(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: impl Display,
        answer: &Answer,
    ) -> Outcome {
        let key = format!("key-{}", self.calls.replace(self.calls.get() + 1));
        self.exchange(&key, line, &[headers, &[("authorization", &key)]].concat(), body, answer)
    }

    pub fn call_as(&self, key: &str, line: &str, body: impl Display, answer: &Answer) -> Outcome {
        self.exchange(key, line, &[("authorization", key)], body, answer)
    }

    /// Sends no other headers than these, and tells what `key` has been charged.
    pub fn exchange(
        &self,
        key: &str,
        line: &str,
        headers: &[(&str, &str)],
        body: impl Display,
        answer: &Answer,
    ) -> Outcome {
        let (method, path) = line.split_once(' ').unwrap();
        let (url, body) = (format!("http://127.0.0.1:{}{path}", self.port), body.to_string());
        let spent = || ["tokens", "budget"].map(|rule| used(&self.node, rule, key));
        thread::scope(|scope| {
            let client = scope.spawn(|| request(method, &url, headers, &body));
            let mut arrival = None;
            while arrival.is_none() && !client.is_finished() {
                arrival = self.arrivals.recv_timeout(Duration::from_millis(5)).ok();
            }
            let up_front = spent();
            if let Some(arrival) = &mut arrival {
                arrival.begin(answer.head);
                answer.body.as_bytes().chunks(answer.size).for_each(|piece| arrival.send(piece));
                arrival.send("");
            }
            Outcome { reply: client.join().unwrap(), arrival, up_front, charged: spent() }
        })
    }

    /// The response to a call that ends at once.
    pub fn ask(&self, key: &str) -> Reply {
        self.call_as(key, crate::CHAT, "{}", &plain("{}")).reply
    }

    pub fn send(&self, key: &str, body: impl Display) -> BufReader<TcpStream> {
        send(self.port, key, "", body)
    }

    #[track_caller]
    pub fn arrival(&self) -> Arrival {
        self.arrivals.recv_timeout(PATIENCE).expect("no request has reached the provider")
    }

    pub fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        self.arrivals.try_iter()
    }

    /// A call that the provider has not begun to answer.
    #[track_caller]
    pub fn pending(&self, key: &str) -> Open {
        Open { client: self.send(key, crate::streaming("m")), provider: self.arrival() }
    }

    /// A stream whose first event has reached the client.
    #[track_caller]
    pub fn stream(&self, key: &str) -> Open {
        let mut open = self.pending(key);
        open.provider.begin(EVENTS);
        open.pass("data: {}\n\n");
        open
    }

    /// The client's and the provider's end of an open WebSocket.
    #[track_caller]
    pub fn websocket(&self, key: &str) -> [TcpStream; 2] {
        let (mut client, mut provider) =
            (send(self.port, key, WEBSOCKET, ""), self.arrival().stream);
        write!(provider, "HTTP/1.1 101 Switching Protocols\r\n{WEBSOCKET}\r\nhello\n").unwrap();
        assert!(read_through(&mut client, "hello\n").starts_with("HTTP/1.1 101"));
        [client.into_inner(), provider]
    }

    pub fn slots(&self, key: &str) -> u64 {
        used(&self.node, "streams", key)
    }

    pub fn metric(&self, name: &str) -> u64 {
        let metrics = self.node.get("/metrics").body;
        let value = metrics.lines().find_map(|line| line.strip_prefix(name));
        value.map_or(0, |value| value.trim().parse().unwrap())
    }

    pub fn missing_amounts(&self) -> u64 {
        self.metric("fixwin_missing_amounts_total{meter=\"tokens\"}")
    }
}

/// The proxy may have hung up, so no write needs to succeed.
impl Arrival {
    pub fn begin(&mut self, head: &str) {
        let head =
            format!("HTTP/1.1 {head}\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n");
        let _ = self.stream.write_all(head.as_bytes());
    }

    /// An empty `piece` ends the response.
    pub fn send(&mut self, piece: impl AsRef<[u8]>) {
        let size = format!("{:x}\r\n", piece.as_ref().len());
        let _ = self.stream.write_all(&[size.as_bytes(), piece.as_ref(), b"\r\n"].concat());
    }
}

impl Open {
    /// Sends `event`, which the client must get before anything else is sent.
    #[track_caller]
    pub fn pass(&mut self, event: &str) {
        self.provider.send(event);
        assert!(read_through(&mut self.client, event).ends_with(event));
    }

    #[track_caller]
    pub fn finish(mut self) {
        self.provider.send("");
        assert!(read_through(&mut self.client, LAST_CHUNK).ends_with(LAST_CHUNK));
    }
}

/// Returns once the proxy has noticed.
pub fn hang_up(client: &mut BufReader<TcpStream>) {
    client.get_ref().shutdown(Shutdown::Write).unwrap();
    client.read_to_end(&mut Vec::new()).unwrap();
}

/// Reads to the end of the line that is `last`, or of the stream.
pub fn read_through(reader: &mut impl BufRead, last: &str) -> String {
    let mut text = String::new();
    while reader.read_line(&mut text).unwrap_or(0) > 0 && !text.ends_with(last) {}
    text
}

/// Sends a chat call on a new connection. Each of the `fields` ends its line.
pub fn send(port: u16, key: &str, fields: &str, body: impl Display) -> BufReader<TcpStream> {
    send_on(TcpStream::connect(("127.0.0.1", port)).unwrap(), key, fields, body)
}

pub fn send_on(
    mut stream: TcpStream,
    key: &str,
    fields: &str,
    body: impl Display,
) -> BufReader<TcpStream> {
    let body = body.to_string();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let fields =
        format!("host: a\r\nauthorization: {key}\r\n{fields}content-length: {}", body.len());
    let _ =
        stream.write_all(format!("{} HTTP/1.1\r\n{fields}\r\n\r\n{body}", crate::CHAT).as_bytes());
    BufReader::new(stream)
}

/// Gives the node, and the port of its proxy.
pub fn start_proxy(policy: &str, store: &str, provider: &str, flags: &[&str]) -> (Server, u16) {
    let port = free_port();
    let proxy = ["--upstream", provider, "--proxy-listen", &port.to_string()];
    (serve(policy, store, &[&proxy, flags].concat()), port)
}

/// Has `answer` take each request on a thread of its own, and gives the URL.
pub fn start_provider(answer: impl Fn(Arrival) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let read = |stream: TcpStream| {
        stream.set_nodelay(true).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        let (mut reader, mut body) = (BufReader::new(&stream), String::new());
        let head = Some(read_through(&mut reader, "\r\n\r\n")).filter(|it| !it.is_empty())?;
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
        Some(Arrival { head, body, stream })
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || read(stream).map(answer));
        }
    });
    url
}
