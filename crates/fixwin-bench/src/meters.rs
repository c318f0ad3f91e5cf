//! What meters cost: the proxy on a stream of completions, and `/v1/auth`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use fixwin_testkit::{Server, free_port};
use serde_json::json;

use crate::load::{
    self, Form, LOAD_CORE, PER_USER, ROUNDS, SERVER_CORE, cpu_per_request, on_core, wrk,
};
use crate::report::compare;

const EVENTS: u64 = 400;
const PROMPT_TOKENS: u64 = 25;
const METERED: &str = "
rules: [{ name: user, limit: 1000000000000, window: 3660d, per: header.x-user, meter: tokens }]
meters:
  tokens:
    estimate: 1000
    response_json: [usage.prompt_tokens, usage.completion_tokens, usage.input_tokens,
      usage.output_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens]";

pub fn run() {
    streams("as a model writes it, an event every 2 ms", Duration::from_millis(2), 192);
    streams("sent all at once", Duration::ZERO, 2048);
    forward_auth();
}

/// Sends `count` requests in each round, 64 at a time.
fn streams(pace: &str, pause: Duration, count: u64) {
    let upstream = start_model(pause);
    let start = |policy| {
        let port = free_port().to_string();
        let server = load::fixwin(policy, &["--upstream", &upstream, "--proxy-listen", &port]);
        (server, format!("http://127.0.0.1:{port}/"))
    };
    let (plain, plain_url) = start(PER_USER);
    let (metered, metered_url) = start(METERED);
    let read = |url: &str| {
        let mut h2load = Command::new("h2load");
        h2load.args(["--h1", "-c64", "-N30", "-H", "x-user: a", &format!("-n{count}"), url]);
        assert_eq!(load::number_before(" succeeded", &load::output_of(&mut h2load)), count);
        count
    };
    let contenders = vec![
        cpu_per_request("no meter", &plain.process, || read(&plain_url)),
        cpu_per_request("tokens read from the stream", &metered.process, || read(&metered_url)),
    ];
    let title = format!("The proxy on a chat stream of {EVENTS} events, {pace}");
    compare(&title, "CPU µs", ROUNDS, contenders);

    // `compare` adds a round to warm up.
    let tokens = (ROUNDS as u64 + 1) * count * (PROMPT_TOKENS + EVENTS);
    assert_eq!(metered.used(json!({"header.x-user": "a"})), tokens, "the amounts were not read");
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

/// Starts a server that answers every request with a stream, and gives its URL.
fn start_model(pause: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut writes = response_in_pieces();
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
    for line in BufReader::new(stream).lines() {
        let is_end_of_request = line?.is_empty();
        if is_end_of_request {
            for text in writes {
                stream.write_all(text.as_bytes())?;
                thread::sleep(pause);
            }
        }
    }
    Ok(())
}

/// One of OpenAI's chat completions, with one token in each event.
fn response_in_pieces() -> Vec<String> {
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
    let usage = json!({"prompt_tokens": PROMPT_TOKENS, "completion_tokens": EVENTS});
    let fields = "content-type: text/event-stream\r\ntransfer-encoding: chunked";
    let mut pieces = vec![format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n")];
    pieces.extend((0..EVENTS).map(|_| event(json!([word]), json!(null))));
    pieces.push(event(json!([]), usage) + &chunk("[DONE]") + "0\r\n\r\n");
    pieces
}
