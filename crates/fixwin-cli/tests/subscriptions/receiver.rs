//! A server on loopback that keeps what it is sent.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fixwin_testkit::free_port;
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Call {
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// `None` while it is kept waiting.
    pub status: Option<u16>,
}

pub struct Receiver {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    status: Option<u16>,
    calls: Vec<Call>,
}

impl Receiver {
    /// One that answers 200, with the body of the request.
    pub fn start() -> Self {
        let receiver = Self::down();
        receiver.listen();
        receiver
    }

    /// One that does not [`listen`](Self::listen) yet.
    pub fn down() -> Self {
        let state = State { status: Some(200), ..State::default() };
        Self { port: free_port(), state: Arc::new(Mutex::new(state)) }
    }

    pub fn listen(&self) {
        let listener = TcpListener::bind(("127.0.0.1", self.port)).unwrap();
        let state = self.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || answer(&stream, &state));
            }
        });
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// `None` keeps calls waiting until there is a status again.
    pub fn answer_with(&self, status: Option<u16>) {
        self.state.lock().status = status;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    /// The bodies that got a 200.
    pub fn events(&self) -> Vec<Value> {
        let accepted = self.calls().into_iter().filter(|call| call.status == Some(200));
        accepted.map(|call| serde_json::from_str(&call.body).unwrap()).collect()
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().skip(1).map_while(|line| {
        let line = line.ok()?;
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    });
    let headers = BTreeMap::from_iter(head);
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let body = String::from_utf8(body).ok()?;
    let index = {
        let calls = &mut state.lock().calls;
        calls.push(Call { headers, body: body.clone(), status: None });
        calls.len() - 1
    };
    let status = loop {
        let Some(status) = state.lock().status else {
            thread::sleep(Duration::from_millis(20));
            continue;
        };
        break status;
    };
    state.lock().calls[index].status = Some(status);
    let fields = "connection: close\r\ncontent-type: application/json\r\ncontent-length";
    write!(stream, "HTTP/1.1 {status} Status\r\n{fields}: {}\r\n\r\n{body}", body.len()).ok()
}
