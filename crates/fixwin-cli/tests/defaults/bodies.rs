//! A body that a rule looks at is read or turned down, and is never a missing field.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flate2::write::GzEncoder;

use crate::FIXWIN;
use crate::app::{FORM, JSON, MULTIPART, Proxied, multipart};

const BIG_MODEL: &str =
    "rules: [{ name: big, limit: 6, window: 3660d, when: { body.model: big } }]";
const IN_SHADOW: &str =
    "rules: [{ name: big, limit: 1, window: 3660d, per: body.model, shadow: true }]";

/// The field comes last.
fn prompt(bytes: usize) -> String {
    format!(r#"{{"prompt": "{}", "model": "big"}}"#, "x".repeat(bytes))
}

/// The status of the answer to a POST with these lines in its head.
fn status_of(proxy: &Proxied, lines: &str, body: &[u8]) -> u16 {
    let mut stream = TcpStream::connect(&proxy.address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let head =
        format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n{lines}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].parse().unwrap()
}

fn in_chunks(proxy: &Proxied, body: &str) -> u16 {
    let chunk = |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
    let chunks = Vec::from_iter(body.as_bytes().chunks(10_000).chain([&[][..]]).flat_map(chunk));
    status_of(proxy, "transfer-encoding: chunked", &chunks)
}

fn gzipped(proxy: &Proxied) -> u16 {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(prompt(10).as_bytes()).unwrap();
    let body = encoder.finish().unwrap();
    status_of(proxy, &format!("content-encoding: gzip\r\ncontent-length: {}", body.len()), &body)
}

#[test]
fn rule_applies_to_a_long_body_of_each_type_and_the_app_gets_all_of_it() {
    let (proxy, mut used) = (Proxied::start(BIG_MODEL), 0);
    for bytes in [70_000, 5_000_000] {
        let padding = "x".repeat(bytes);
        for (kind, body) in [
            (JSON, prompt(bytes)),
            (FORM, format!("prompt={padding}&model=big")),
            (MULTIPART, multipart(&[("prompt", &padding), ("model", "big")])),
        ] {
            let reply = proxy.post("/", &[kind], &body);
            used += 1;
            assert_eq!((reply.status, &reply.body), (200, &body.len().to_string()), "{kind:?}");
            assert_eq!(reply.header("x-ratelimit-used"), used.to_string());
        }
    }
    assert_eq!(in_chunks(&proxy, &prompt(70_000)), 429);
    assert_eq!(proxy.post("/", &[JSON], &prompt(70_000).replace("big", "small")).status, 200);
}

#[test]
fn long_body_has_the_key_that_a_rule_insists_on() {
    let proxy = Proxied::start(
        "rules: [{ name: a, limit: 1, window: 3660d, per: body.model, missing: refuse }]",
    );
    let bodies = [&prompt(70_000), &prompt(1), "{}"];
    assert_eq!(bodies.map(|body| proxy.post("/", &[JSON], body).status), [200, 429, 400]);
}

fn statuses_of_unreadable_bodies(proxy: &Proxied) -> [u16; 6] {
    let post = |kind, body| proxy.post("/", &[("content-type", kind)], body).status;
    [
        gzipped(proxy),
        post("application/xml", "<model>big</model>"),
        post("application/json; charset=utf-16", "{}"),
        post(JSON.1, r#"{"model": "big","#),
        post(JSON.1, r#"{} {"model": "big"}"#),
        post(MULTIPART.1, "--Edge\r\nContent-Disposition: form-data; name=model\r\n\r\nbig"),
    ]
}

#[test]
fn body_that_cannot_be_read_never_reaches_the_app() {
    let proxy = Proxied::start(BIG_MODEL);
    assert_eq!(statuses_of_unreadable_bodies(&proxy), [415, 415, 415, 400, 400, 400]);
    assert_eq!(proxy.app.requests.load(Relaxed), 0);
}

#[test]
fn json_is_read_whatever_type_it_claims() {
    let reply = Proxied::start(BIG_MODEL).post("/", &[("content-type", "text/plain")], &prompt(1));
    assert_eq!(reply.header("x-ratelimit-used"), "1");
}

#[test]
fn body_may_have_32_mib_and_no_more() {
    let (proxy, most) = (Proxied::start(BIG_MODEL), 32 << 20);
    let reply = proxy.post("/", &[JSON], &prompt(most - prompt(0).len()));
    assert_eq!((reply.header("x-ratelimit-used"), &reply.body), ("1", &most.to_string()));
    assert_eq!(status_of(&proxy, &format!("content-length: {}", most + 1), b""), 413);
}

fn with_100_kb(policy: &str) -> Proxied {
    Proxied::start_with(Command::new(FIXWIN), policy, &["--max-body", "100KB"])
}

#[test]
fn chunked_body_over_max_body_gets_a_413() {
    let (proxy, most) = (with_100_kb(BIG_MODEL), 100_000 - prompt(0).len());
    assert_eq!([most, most + 1, 900_000].map(|it| in_chunks(&proxy, &prompt(it))), [200, 413, 413]);
}

#[test]
fn any_body_passes_if_only_a_shadow_rule_looks_or_none() {
    for policy in [IN_SHADOW, &BIG_MODEL.replace("when: {", "when: { path: /chat,")] {
        let (proxy, long) = (with_100_kb(policy), prompt(900_000));
        assert_eq!(statuses_of_unreadable_bodies(&proxy), [200; 6]);
        assert_eq!(in_chunks(&proxy, &long), 200);
        for framing in [&[JSON][..], &[JSON, ("transfer-encoding", "chunked")]] {
            assert_eq!(proxy.post("/", framing, &long).body, long.len().to_string());
        }
    }
}

#[test]
fn refusal_by_another_rule_comes_before_a_large_body_is_read() {
    let proxy =
        Proxied::start(&BIG_MODEL.replace("[", "[{ name: ip, limit: 2, window: 3660d, per: ip },"));
    // Looking ahead spends nothing.
    assert_eq!([0; 2].map(|_| proxy.post("/", &[JSON], &prompt(70_000)).status), [200, 200]);
    for lines in [
        "content-length: 9000000",
        "transfer-encoding: chunked",
        "content-length: 9000000\r\nexpect: 100-continue",
    ] {
        assert_eq!(status_of(&proxy, lines, b""), 429);
    }
}
