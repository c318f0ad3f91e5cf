//! What is charged before a call, and which calls are free or turned down.

use std::io::BufRead;
use std::thread;

use fixwin_testkit::eventually;
use serde_json::json;

use crate::gateway::{Answer, Gateway, WEBSOCKET, plain, read_through, send};
use crate::{CHAT, MESSAGES, asking, example, prompt_of, used};

fn using(tokens: u64) -> Answer {
    plain(json!({"usage": {"prompt_tokens": tokens}}))
}

#[test]
fn prompt_is_charged_up_front_with_the_estimate_or_a_lower_cap() {
    let gateway = Gateway::example();
    for (cap, output) in [(json!(null), 1000), (json!(200), 200), (json!(64_000), 1000)] {
        let mut body = prompt_of(4997);
        body["max_tokens"] = cap;
        let outcome = gateway.call(CHAT, &body, &using(7));
        assert_eq!(
            [outcome.up_front, outcome.charged],
            [[5000 + output, 15_000 + 15 * output], [7, 21]]
        );
        assert_eq!(outcome.arrival.unwrap().body, body.to_string());
    }
    let gateway = Gateway::new(&example().replace("llm: tokens", "llm: tokens, estimate: 30"));
    assert_eq!(gateway.call(CHAT, asking("small"), &using(7)).up_front, [30, 4000]);
}

#[test]
fn images_and_files_do_not_count_by_their_bytes() {
    let (gateway, file) = (Gateway::example(), "iVBORw0+/A".repeat(100_000));
    let url = format!("data:image/png;base64,{file}");
    for part in [
        json!({"type": "image_url", "image_url": {"url": url}}),
        json!({"type": "file", "file": {"file_data": url}}),
        json!({"type": "document", "source": {"type": "base64", "data": file}}),
        json!({"image": {"source": {"bytes": file}}}),
    ] {
        let [tokens, _] =
            gateway.call(CHAT, json!({"messages": [{"content": [part]}]}), &using(7)).up_front;
        assert!((1250..1280).contains(&tokens), "{tokens}");
    }
    let form = format!(
        "--x\r\ncontent-disposition: form-data; name=\"model\"\r\n\r\nbig-1\r\n\
         --x\r\ncontent-disposition: form-data; name=\"file\"\r\n\r\n{file}\r\n--x--\r\n"
    );
    let multipart = [("content-type", "multipart/form-data; boundary=x")];
    let outcome = gateway.call_with("POST /v1/audio/transcriptions", &multipart, form, &using(7));
    assert_eq!([outcome.up_front, outcome.charged], [[1000, 15_000], [7, 21]]);
}

#[test]
fn one_of_twenty_long_prompts_at_once_passes() {
    let (gateway, body) = (Gateway::example(), prompt_of(80_000).to_string());
    let port = gateway.port;
    thread::scope(|scope| {
        let call = || send(port, "ann", "", &body).lines().next().unwrap().unwrap();
        let calls = [0; 20].map(|_| scope.spawn(call));
        let mut only = gateway.arrival();
        eventually("the others are refused", || {
            calls.iter().filter(|it| it.is_finished()).count() == 19
        });
        only.begin("200 OK");
        let refused =
            calls.into_iter().map(|it| it.join().unwrap()).filter(|it| it.contains(" 429 "));
        assert_eq!((refused.count(), gateway.arrivals().count()), (19, 0));
        assert_eq!(used(&gateway.node, "tokens", "ann"), 81_003);
    });
}

#[test]
fn call_that_runs_no_model_is_free_even_on_a_spent_budget() {
    let gateway = Gateway::example();
    gateway.call_as("ann", CHAT, asking("small"), &using(200_000));
    assert_eq!(gateway.ask("ann").status, 429);
    let prompt = prompt_of(9).to_string();
    for (line, body) in [
        ("GET /v1/models", ""),
        ("GET /v1/responses/resp_1", ""),
        ("DELETE /v1/chat/completions/chatcmpl-1", ""),
        ("POST /v1/chat/completions/chatcmpl-1", r#"{"metadata":{"a":"b"}}"#),
        ("POST /v1/conversations", r#"{"items":[]}"#),
        ("POST /v1/messages/count_tokens?beta=true", &prompt),
        ("POST /v1/responses/input_tokens", &prompt),
        ("POST /v1/responses/resp_1/cancel", ""),
        ("POST /v1beta/models/big-1:countTokens", &prompt),
        ("POST /upload/v1beta/files", "no JSON"),
    ] {
        let outcome = gateway.call_as("ann", line, body, &using(500));
        assert_eq!((outcome.reply.status, outcome.charged), (200, [200_000; 2]), "{line}");
    }
}

#[test]
fn call_that_only_looks_free_is_charged() {
    let gateway = Gateway::example();
    for line in [
        "POST /v1/messages?x=/count_tokens",
        "POST /v1/messages;/count_tokens",
        "POST /v1/messages/count_tokens/..",
        "POST /v1/chat/completions/x",
        "POST /v1/conversations",
        "PUT /v1/chat/completions",
        "GET /v1/chat/completions",
    ] {
        assert_eq!(gateway.call(line, asking("big-1"), &using(500)).charged, [500, 1500], "{line}");
    }
    let agent = json!({"agent_id": "ag_1", "inputs": "hello"});
    assert_eq!(gateway.call("POST /v1/conversations", agent, &using(500)).charged, [500, 500]);
}

#[test]
fn call_whose_cost_cannot_be_read_is_a_400_unless_every_meter_allows_it() {
    let partly = example().replace("llm: tokens", "llm: tokens, unread: allow");
    let wholly = partly.replace("llm: price", "llm: price\n    unread: allow");
    let [strict, partly, wholly] = [example(), partly, wholly].map(|it| Gateway::new(&it));
    let queued = plain(json!({"status": "queued", "usage": null}));
    for (line, body, cause) in [
        ("POST /v1/responses", r#"{"background":true}"#, "`background`"),
        ("POST /v1/responses", r#"{"Backgr\u006fund":"yes"}"#, "`background`"),
        ("POST /v1/messages/batches", "{}", "a batch"),
        ("POST /v1//Batches/", "{}", "a batch"),
        ("POST /v1beta/models/m:batchGenerateContent", "{}", "a batch"),
        ("POST /model/m/converse-stream", "{}", "a binary stream"),
        ("POST /v1/threads/t/runs", "{}", "after its response"),
        ("POST /v1/sessions/s/events", "{}", "after its response"),
    ] {
        for gateway in [&strict, &partly] {
            let outcome = gateway.call(line, body, &queued);
            assert_eq!((outcome.reply.status, outcome.charged), (400, [0, 0]), "{line}");
            assert!(outcome.reply.body.contains(cause), "{}", outcome.reply.body);
        }
        let outcome = wholly.call(line, body, &queued);
        assert_eq!((outcome.reply.status, outcome.charged), (200, [1000, 4000]), "{line}");
    }
    for body in [json!({"background": false}), json!({"background": "transparent"})] {
        assert_eq!(strict.call("POST /v1/images/generations", body, &queued).reply.status, 200);
    }
    let mut socket = send(strict.port, "ann", &format!("{WEBSOCKET}connection: close\r\n"), "");
    let refusal = read_through(&mut socket, "the end");
    assert!(refusal.starts_with("HTTP/1.1 400") && refusal.contains("a WebSocket"), "{refusal}");
    let _socket = send(wholly.port, "ann", WEBSOCKET, "");
    assert!(wholly.arrival().head.contains("upgrade: websocket"));
}

#[test]
fn body_that_servers_could_read_in_two_ways_is_turned_down_unless_the_rule_is_a_shadow() {
    let shadows = example().replace("meter: ", "shadow: true, meter: ");
    let [enforced, shadow] =
        [example(), shadows].map(|it| Gateway::on(&it, "memory", &["--max-body", "100000"]));
    let deep = format!(r#"{{"messages":{}{}}}"#, "[".repeat(9000), "]".repeat(9000));
    let part = "--x\r\ncontent-disposition: form-data; name=\"model\"\r\n\r\nsmall\r\n";
    let json = ("content-type", "application/json");
    let multipart = ("content-type", "multipart/form-data; boundary=x");
    for (header, body, status) in [
        (json, r#"{"model":"big-1","messages":["#, 400),
        (json, r#"[{"model":"big-1"}]"#, 400),
        (json, r#"{"model":"small"} {"model":"big-1"}"#, 400),
        (json, r#"{"model":"small","m\u006fdel":"big-1"}"#, 400),
        (json, r#"{"model":"small","MODEL":"big-1"}"#, 400),
        (json, r#"{"model":["big-1"]}"#, 400),
        (json, r#"{"stream":false,"ſtream":true}"#, 400),
        (json, r#"{"stream":"true"}"#, 400),
        (json, r#"{"stream":true,"stream_options":[]}"#, 400),
        (json, r#"{"background":true,"background":false}"#, 400),
        (json, &deep, 400),
        (json, &prompt_of(30_000).to_string(), 413),
        (multipart, &format!("{part}{part}--x--\r\n"), 400),
        (multipart, &format!("{}\r\n{part}--x--\r\n", asking("big-1")), 400),
        (("content-encoding", "gzip"), "{}", 415),
        (("content-type", "application/json; charset=utf-16"), "{}", 415),
    ] {
        let outcome = enforced.call_with(CHAT, &[header], body, &using(7));
        assert_eq!((outcome.reply.status, outcome.charged), (status, [0, 0]), "{body:.80}");
        assert!(outcome.reply.json()["message"].is_string());
        let outcome = shadow.call_with(CHAT, &[header], body, &using(7));
        assert_eq!((outcome.charged, &outcome.arrival.unwrap().body[..]), ([7, 7], body));
    }
    assert_eq!(shadow.call("POST /v1/batches", "{}", &using(7)).reply.status, 200);
}

#[test]
fn key_has_one_budget_wherever_it_is_sent() {
    let gateway = Gateway::example();
    let places: [(&str, &[_]); 6] = [
        ("", &[("authorization", "Bearer ann")]),
        ("", &[("x-api-key", "ann")]),
        ("", &[("api-key", "ann")]),
        ("", &[("x-goog-api-key", "ann")]),
        ("?alt=sse&key=%61nn", &[]),
        ("?key=ann", &[("api-key", "ann"), ("authorization", "Bearer ann")]),
    ];
    for ((query, headers), calls) in places.into_iter().zip(1..) {
        let outcome =
            gateway.exchange("ann", &format!("{MESSAGES}{query}"), headers, "{}", &using(10));
        assert_eq!(outcome.charged, [10 * calls; 2], "{query} {headers:?}");
    }
    assert_eq!(gateway.call_with(CHAT, &[("api-key", "ann")], "{}", &using(10)).reply.status, 400);
}
