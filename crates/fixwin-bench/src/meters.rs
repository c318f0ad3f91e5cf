//! What meters cost: the proxy on a stream of completions, and `/v1/auth`.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use fixwin_testkit::{Server, free_port};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::load::{
    self, Form, LOAD_CORE, PER_USER, ROUNDS, SERVER_CORE, cpu_per_request, on_core, wrk,
};
use crate::report::{Contender, compare};

const EVENTS: u64 = 400;
const PROMPT_TOKENS: u64 = 25;
const METERED: &str = "
rules: [{ name: user, limit: 1000000000000, window: 3660d, per: header.x-user, meter: tokens }]
meters: { tokens: { llm: tokens } }";

pub fn run() {
    streams("as a model writes it, an event every 2 ms", Duration::from_millis(2), 192);
    streams("sent all at once", Duration::ZERO, 2048);
    long_prompt();
    forward_auth();
}

/// A node in front of a model.
struct Proxy {
    server: Server,
    url: String,
}

impl Proxy {
    fn start(policy: &str, upstream: &str) -> Self {
        let port = free_port().to_string();
        let server = load::fixwin(policy, &["--upstream", upstream, "--proxy-listen", &port]);
        Self { server, url: format!("http://127.0.0.1:{port}/v1/chat/completions") }
    }

    /// Sends `body` `count` times in each round, over this many `connections`.
    fn contender<'a>(
        &'a self,
        name: &'a str,
        body: &Value,
        count: u64,
        connections: u64,
    ) -> Contender<'a> {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, body.to_string()).unwrap();
        cpu_per_request(name, &self.server.process, move || {
            let mut h2load = Command::new("h2load");
            h2load.args([
                "--h1",
                "-N30",
                "-H",
                "x-user: a",
                "-H",
                "content-type: application/json",
            ]);
            h2load
                .args([format!("-c{connections}"), format!("-n{count}")])
                .arg("-d")
                .arg(file.path());
            let report = load::output_of(h2load.arg(&self.url));
            assert_eq!(load::number_before(" succeeded", &report), count);
            count
        })
    }

    /// `compare` adds a round to warm up.
    fn assert_tokens_per_round(&self, tokens: u64) {
        let used = self.server.used(json!({"header.x-user": "a"}));
        assert_eq!(used, (ROUNDS as u64 + 1) * tokens, "the amounts were not read");
    }
}

fn chat(prompt: &str) -> Value {
    json!({"model": "a-model", "stream": true, "messages": [{"role": "user", "content": prompt}]})
}

/// Sends `count` requests in each round, 64 at a time.
fn streams(pace: &str, pause: Duration, count: u64) {
    let upstream = start_model(EVENTS, pause);
    let [plain, metered] = [PER_USER, METERED].map(|policy| Proxy::start(policy, &upstream));
    let (unasking, mut asking) = (chat("Hello"), chat("Hello"));
    asking["stream_options"] = json!({"include_usage": true});
    let contenders = vec![
        plain.contender("no meter", &asking, count, 64),
        metered.contender("llm: tokens, the client asks for usage", &asking, count, 64),
        metered.contender("llm: tokens, the proxy hides the usage", &unasking, count, 64),
    ];
    let title = format!("The proxy on a chat stream of {EVENTS} events, {pace}");
    compare(&title, "CPU µs", ROUNDS, contenders);
    metered.assert_tokens_per_round(2 * count * (PROMPT_TOKENS + EVENTS));
}

/// The difference between the two lines is what the meter adds.
fn long_prompt() {
    const COUNT: u64 = 400;
    let upstream = start_model(1, Duration::ZERO);
    let [plain, metered] = [PER_USER, METERED].map(|policy| Proxy::start(policy, &upstream));
    let line =
        "A prompt is mostly prose, with \"quotes\", a naïve accent and a line end now and then.\n";
    let body = chat(&line.repeat(1_000_000 / line.len()));
    let contenders = vec![
        plain.contender("no meter", &body, COUNT, 4),
        metered.contender("llm: tokens", &body, COUNT, 4),
    ];
    compare("The proxy on a prompt of 1 MB", "CPU µs", ROUNDS, contenders);
    metered.assert_tokens_per_round(COUNT * (PROMPT_TOKENS + 1));
}

/// `FIXWIN_BENCH_BASELINE` may name another build of `fixwin`, such as the last release, to join in.
fn forward_auth() {
    let mut servers = Vec::new();
    if let Some(binary) = std::env::var_os("FIXWIN_BENCH_BASELINE") {
        let server =
            on_core(SERVER_CORE, || Server::start(binary, PER_USER, &["--store", "memory"]));
        servers.push(("the baseline build, no meter", server));
    }
    servers.push(("no meter", load::fixwin(PER_USER, &[])));
    servers.push(("a meter's estimate", load::fixwin(METERED, &[])));
    let contenders = servers.iter().map(|(name, server)| {
        cpu_per_request(name, &server.process, || wrk(&server.url("/v1/auth"), Form::Header))
    });
    compare("/v1/auth, one core, 10k keys", "CPU µs", ROUNDS, contenders.collect());
}

/// Starts a server that answers every request with a stream of `events`, and gives its URL.
fn start_model(events: u64, pause: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut writes = response_in_pieces(events);
    if pause.is_zero() {
        writes = vec![writes.concat()];
    }
    let accept = move || {
        for stream in listener.incoming() {
            let writes = writes.clone();
            thread::spawn(move || answer(&stream?, &writes, pause));
        }
    };
    on_core(LOAD_CORE, || thread::spawn(accept));
    url
}

fn answer(mut stream: &TcpStream, writes: &[String], pause: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut request, mut length) = (BufReader::new(stream), 0);
    while let Some(line) = request.by_ref().lines().next().transpose()? {
        length = line.strip_prefix("content-length: ").map_or(length, |it| it.parse().unwrap());
        if line.is_empty() {
            io::copy(&mut request.by_ref().take(length), &mut io::sink())?;
            for text in writes {
                stream.write_all(text.as_bytes())?;
                thread::sleep(pause);
            }
        }
    }
    Ok(())
}

/// One of OpenAI's chat completions, with one token in each event.
fn response_in_pieces(events: u64) -> Vec<String> {
    let chunk =
        |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", "data: \n\n".len() + data.len());
    let event = |choices, usage| {
        let event = json!({
            "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
            "object": "chat.completion.chunk",
            "created": 1_780_000_000,
            "model": "a-model-2026-01-01",
            "service_tier": "default",
            "system_fingerprint": "fp_0123456789",
            "choices": choices,
            "usage": usage,
            "obfuscation": "a1B2c3",
        });
        chunk(&event.to_string())
    };
    let word =
        json!({"index": 0, "delta": {"content": " word"}, "logprobs": null, "finish_reason": null});
    let usage = json!({"prompt_tokens": PROMPT_TOKENS, "completion_tokens": events});
    let fields = "content-type: text/event-stream\r\ntransfer-encoding: chunked";
    let mut pieces = vec![format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n")];
    pieces.extend((0..events).map(|_| event(json!([word]), json!(null))));
    pieces.push(event(json!([]), usage) + &chunk("[DONE]") + "0\r\n\r\n");
    pieces
}
