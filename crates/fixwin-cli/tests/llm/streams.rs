//! The usage that the proxy asks for, and hides.

use fixwin_testkit::eventually_eq;
use serde_json::{Value, json};

use crate::gateway::{Answer, EVENTS, Gateway, events, hang_up, plain};
use crate::{CHAT, MESSAGES, streaming, used};

const BY_PATH: &str = "
rules: [{ name: tokens, limit: 100_000, window: 3660d, per: auth.token, meter: tokens }]
meters: { tokens: { response_json: usage.total_tokens } }";

fn usage_event() -> Value {
    json!({"choices": [], "usage": {"prompt_tokens": 500, "completion_tokens": 30_000, "total_tokens": 30_500}})
}

fn chat_stream(has_usage: bool) -> Answer {
    let mut chunk = json!({"choices": [{"delta": {"content": "naïve"}}]});
    if has_usage {
        chunk["usage"] = Value::Null;
    }
    let last = has_usage.then(usage_event).into_iter().chain([json!("[DONE]")]);
    events(&Vec::from_iter([chunk.clone(), chunk].into_iter().chain(last)))
}

#[test]
fn chat_stream_is_charged_in_full_and_its_client_sees_only_what_it_asked_for() {
    for gateway in [Gateway::example(), Gateway::new(BY_PATH)] {
        for (options, asks) in [
            ("", false),
            (r#","stream_options":null"#, false),
            (r#","stream_options":{"include_usage":false}"#, false),
            (r#","stream_options":{"include_usage":true,"include_usage":false}"#, false),
            (r#","stream_options":{ "include_usage": true }"#, true),
        ] {
            for size in [usize::MAX, 7, 1] {
                let body = format!(r#"{{"stream":true{options}}}"#);
                let outcome = gateway.call(CHAT, &body, &Answer { size, ..chat_stream(true) });
                assert_eq!(
                    (outcome.charged[0], outcome.reply.body),
                    (30_500, chat_stream(asks).body)
                );
                let sent = outcome.arrival.unwrap().body;
                let expected = json!({"stream": true, "stream_options": {"include_usage": true}});
                assert_eq!(sent.parse::<Value>().unwrap(), expected);
                assert_eq!(sent == body, asks);
            }
        }
    }
}

#[test]
fn only_a_chat_stream_is_asked_for_its_usage() {
    let gateway = Gateway::example();
    for (line, body) in [
        (CHAT, json!({"stream": false})),
        (MESSAGES, streaming("m")),
        ("POST /v1/responses", streaming("m")),
    ] {
        assert_eq!(gateway.call(line, &body, &plain("{}")).arrival.unwrap().body, body.to_string());
    }
}

#[test]
fn usage_is_hidden_even_if_no_rule_counts_the_call() {
    let gateway = Gateway::new(
        "rules: [{ name: tokens, limit: 5, window: 3660d, meter: tokens, shadow: true }]
meters: { tokens: { llm: tokens } }",
    );
    let outcome =
        gateway.call_with(CHAT, &[("accept-encoding", "gzip")], streaming("m"), &chat_stream(true));
    assert_eq!((outcome.charged[0], outcome.reply.body), (0, chat_stream(false).body));
    assert!(outcome.arrival.unwrap().head.contains("accept-encoding: identity"));
}

#[test]
fn client_that_hangs_up_pays_in_full_and_holds_its_slot_until_the_provider_ends() {
    let gateway = Gateway::example();
    let mut calls = [gateway.pending("ann"), gateway.stream("ann")];
    calls.iter_mut().for_each(|call| hang_up(&mut call.client));
    assert_eq!(gateway.slots("ann"), 2);
    calls[0].provider.begin(EVENTS);
    calls.iter_mut().for_each(|call| call.provider.send(chat_stream(true).body));
    eventually_eq(|| (used(&gateway.node, "tokens", "ann"), gateway.slots("ann")), (61_000, 0));
}
