//! What each provider's response is charged. At the example's prices, a token of `big-1` costs 3
//! millionths as input, 15 as output, 0.3 from the cache and 3.75 into it. Other models cost 1 and 4.

use serde_json::{Value, json};

use crate::gateway::{Answer, Gateway, events, plain};
use crate::{CHAT, MESSAGES, asking, example, prompt_of, streaming, used};

/// Each answer is charged these tokens and millionths, however it is cut, and passes unchanged.
#[track_caller]
fn assert_charged(line: &str, charged: [u64; 2], answers: &[Answer]) {
    let gateway = Gateway::example();
    for answer in answers {
        for size in [usize::MAX, 7, 1] {
            let outcome = gateway.call(line, asking("big-1"), &Answer { size, ..answer.clone() });
            assert_eq!(
                (outcome.charged, &outcome.reply.body),
                (charged, &answer.body),
                "in {size}s"
            );
        }
    }
    assert_eq!(gateway.missing_amounts(), 0);
}

/// A chat completion with this usage, plain and streamed.
fn completions(usage: Value) -> [Answer; 2] {
    let text = json!({"choices": [{"delta": {"content": "é \"usage\":{\"total_tokens\":1}"}}], "usage": null});
    let last = json!({"choices": [], "usage": usage});
    [plain(&last), events(&[text, last, json!("[DONE]")])]
}

fn message_start(usage: Value) -> Value {
    json!({"type": "message_start", "message": {"content": [], "usage": usage}})
}

fn message_delta(usage: &Value) -> Value {
    json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
}

/// A message with this usage, plain and streamed.
fn messages(usage: Value) -> [Answer; 2] {
    let call = json!({"type": "tool_use", "input": {"usage": {"output_tokens": 1}}});
    let start = message_start(json!({"input_tokens": 12, "output_tokens": 1}));
    let stream = [start, message_delta(&usage), json!({"type": "message_stop"})];
    [plain(format!(r#"{{"usage":{usage},"content":[{call}]}}"#)), events(&stream)]
}

#[test]
fn reasoning_outside_the_parts_counts_as_output() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 5030,
        "completion_tokens_details": {"reasoning_tokens": 5000}});
    assert_charged(CHAT, [5030, 30 + 75_300], &completions(usage));
}

#[test]
fn cached_tokens_inside_the_prompt_count_once_under_any_name() {
    for cache in [
        json!({"prompt_tokens_details": {"cached_tokens": 8900}, "cache_read_input_tokens": 8900}),
        json!({"cache_read_input_tokens": 8900, "total_tokens": 9050}),
        json!({"cache_read_input_tokens": 8900}),
        json!({"prompt_cache_hit_tokens": 8900, "prompt_cache_miss_tokens": 100, "total_tokens": 9050}),
    ] {
        let mut usage = cache;
        (usage["prompt_tokens"], usage["completion_tokens"]) = (9000.into(), 50.into());
        assert_charged(CHAT, [9050, 300 + 2670 + 750], &completions(usage));
    }
}

#[test]
fn cached_tokens_that_cannot_be_inside_the_input_are_added() {
    let usage = json!({"input_tokens": 100, "output_tokens": 50, "total_tokens": 150, "cache_read_input_tokens": 8900});
    assert_charged(MESSAGES, [9050, 300 + 2670 + 750], &messages(usage));
}

#[test]
fn usage_is_found_in_a_choice_under_a_vendors_name_repeated_or_after_a_byte_order_mark() {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 40.0, "total_tokens": 140});
    let early =
        json!({"usage": {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}});
    let last = json!({"usage": usage});
    let marked = |answer: Answer| Answer { body: format!("\u{feff}{}", answer.body), ..answer };
    assert_charged(
        CHAT,
        [140, 900],
        &[
            events(&[json!({"choices": [{"usage": usage}]})]),
            events(&[json!({"x_groq": {"usage": usage}})]),
            events(&[json!({"x_groq": {"usage": usage}, "usage": usage})]),
            events(&[early, last.clone(), last.clone(), json!({"usage": {"total_tokens": 0}})]),
            marked(events(std::slice::from_ref(&last))),
            marked(plain(&last)),
        ],
    );
}

#[test]
fn lone_total_is_output_unless_the_call_is_an_embedding() {
    let answers = completions(json!({"total_tokens": 700}));
    assert_charged(CHAT, [700, 10_500], &answers);
    assert_charged("POST /v1/embeddings", [700, 2100], &answers[..1]);
}

#[test]
fn responses_are_charged_their_usage_and_not_the_metadata_that_they_echo() {
    let usage = json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 200},
        "output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 64}, "total_tokens": 1100});
    let forged = r#"{"usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}"#;
    let response = format!(r#"{{"error":null,"usage":{usage},"metadata":{forged}}}"#);
    let created = json!({"type": "response.created", "response": {"usage": null}});
    let completed = format!(r#"{{"type":"response.completed","response":{response}}}"#);
    let answers = [plain(response), events(&[created, completed.into()])];
    assert_charged("POST /v1/responses", [1100, 600 + 180 + 750 + 1500], &answers);
}

#[test]
fn anthropics_cache_fields_are_beside_its_input() {
    let mut usage = json!({"input_tokens": 5000, "cache_creation_input_tokens": 400,
        "cache_read_input_tokens": 4000, "output_tokens": 1});
    let older =
        events(&[message_start(usage.clone()), message_delta(&json!({"output_tokens": 70}))]);
    usage["output_tokens"] = 70.into();
    let [plain, stream] = messages(usage);
    assert_charged(MESSAGES, [9470, 15_000 + 1500 + 1200 + 1050], &[plain, stream, older]);
}

#[test]
fn iterations_add_up_each_at_the_price_of_its_model() {
    let with = |other: Value| {
        let own =
            json!({"type": "message", "model": null, "input_tokens": 200, "output_tokens": 30});
        messages(json!({"input_tokens": 200, "output_tokens": 30, "iterations": [other, own]}))
    };
    let compaction = json!({"type": "compaction", "input_tokens": 50_000, "output_tokens": 100});
    assert_charged(MESSAGES, [50_330, 151_500 + 1050], &with(compaction));
    let advisor = json!({"type": "advisor_message", "model": "small", "input_tokens": 2000, "output_tokens": 10});
    assert_charged(MESSAGES, [2240, 2040 + 1050], &with(advisor));
}

#[test]
fn gemini_is_read_plain_in_events_or_as_one_array() {
    let early = json!({"usageMetadata": {"promptTokenCount": 1200, "totalTokenCount": 1200}});
    let last = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 1000,
        "cachedContentTokenCount": 900, "toolUsePromptTokenCount": 50, "candidatesTokenCount": 8,
        "thoughtsTokenCount": 92, "totalTokenCount": 1150}});
    let mut stream = events(&[early.clone(), last.clone()]);
    stream.body = stream.body.replace('\n', "\r\n");
    let answers = [plain(&last), stream, plain(format!("[{early:#}\n,\r\n{last:#}\n]"))];
    assert_charged(
        "POST /v1beta/models/big-1:streamGenerateContent",
        [1150, 450 + 270 + 1500],
        &answers,
    );
}

#[test]
fn bedrock_ollama_and_cohere_are_read() {
    let converse = json!({"usage": {"inputTokens": 500, "outputTokens": 40, "totalTokens": 1040,
        "cacheReadInputTokens": 100, "cacheReadInputTokenCount": 100, "cacheWriteInputTokens": 400}});
    assert_charged(
        "POST /model/big-1/converse",
        [1040, 1500 + 600 + 30 + 1500],
        &[plain(converse)],
    );
    let lines = "{\"done\":false}\n{\"done\":true,\"prompt_eval_count\":100,\"eval_count\":40}\n";
    let cohere = json!({"billed_units": {"input_tokens": 7, "output_tokens": 2},
        "tokens": {"input_tokens": 100, "output_tokens": 40}});
    assert_charged(
        "POST /api/chat",
        [140, 900],
        &[
            Answer { head: "200 OK\r\ncontent-type: application/x-ndjson", ..plain(lines) },
            plain(json!({"prompt_token_count": 100, "generation_token_count": 40})),
            plain(json!({"inputTextTokenCount": 100, "results": [{"tokenCount": 40}]})),
            events(&[json!({"type": "message-end", "delta": {"usage": cohere}})]),
        ],
    );
}

#[test]
fn what_was_charged_up_front_stands_in_doubt_and_a_metric_counts_it() {
    let gateway = Gateway::example();
    let start = message_start(json!({"input_tokens": 12, "output_tokens": 1}));
    let words = json!({"type": "content_block_delta", "delta": {"text": "word ".repeat(5000)}});
    let error = json!({"type": "error", "error": {"type": "overloaded_error"}});
    let answers = [
        events(&[start.clone(), words, error.clone()]),
        events(&[start]),
        events(&[json!({"choices": [{"error": {"code": 502}}], "usage": {"total_tokens": 9}})]),
        plain(json!({"usage": {"total_tokens": 0}})),
        plain(json!({"usage": {"total_tokens": -5, "prompt_tokens": "many"}})),
        Answer {
            head: "200 OK\r\ncontent-type: text/plain",
            ..plain(json!({"usage": {"total_tokens": 9}}))
        },
    ];
    for (answer, count) in answers.iter().zip(1..) {
        let outcome = gateway.call(MESSAGES, prompt_of(497), answer);
        assert_eq!(
            (outcome.charged, gateway.missing_amounts()),
            ([1500, 16_500], count),
            "{count}"
        );
    }
    let higher = events(&[message_start(json!({"input_tokens": 9000})), error]);
    assert_eq!(gateway.call(MESSAGES, prompt_of(497), &higher).charged, [9000, 27_000]);
    let refused = Answer { head: "529 Overloaded", ..plain("{}") };
    assert_eq!(gateway.call(MESSAGES, prompt_of(497), &refused).charged, [0, 0]);
}

#[test]
fn price_is_that_of_the_first_pattern_for_the_model_in_the_path_or_else_the_body() {
    let gateway = Gateway::example();
    let answer = plain(
        json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 100, "cached_tokens": 1}}),
    );
    // 4,497.3 is rounded up, and the other models' cache costs as their input does.
    let (big, other) = (4498, 1400);
    for (path, model, price) in [
        ("/v1/chat/completions", "big-1", big),
        ("/v1/chat/completions", " BIG-1", big),
        ("/v1/chat/completions?model=big-1", "small", other),
        ("/openai/deployments/big-1/chat/completions?api-version=1", "small", big),
        ("/v1/projects/p/publishers/google/models/big-1:generateContent", "small", big),
        ("/v1beta/models/small:generateContent", "big-1", other),
        ("/model/big-1%3A0/converse", "small", big),
        ("/deployments/small/../../v1/chat/completions", "big-1", big),
    ] {
        let outcome = gateway.call(&format!("POST {path}"), asking(model), &answer);
        assert_eq!(outcome.charged, [1100, price], "{path} {model}");
    }
}

#[test]
fn model_with_no_price_is_a_400_that_names_it() {
    let gateway = Gateway::new(&example().replace("\"*\": { input", "small: { input"));
    for (body, name) in [(streaming("other"), "\"other\""), (json!({}), "\"\"")] {
        let outcome = gateway.call(CHAT, body, &plain("{}"));
        assert_eq!((outcome.reply.status, outcome.charged), (400, [0, 0]));
        assert!(
            outcome.reply.json()["message"]
                .as_str()
                .unwrap()
                .ends_with(&format!("no price for {name}"))
        );
    }
    assert_eq!(gateway.call("GET /v1/models", "", &plain("{}")).reply.status, 200);
}

#[test]
fn money_is_read_as_a_decimal_and_told_in_millionths() {
    let gateway = Gateway::new(
        "rules:
  - { name: budget, limit: 10.50 EUR, window: 3660d, per: auth.token, meter: money }
  - { name: fees, limit: 900 EUR, window: 3660d, per: auth.token, meter: fees }
  - { name: tokens, limit: 999_999_999, window: 3660d, per: auth.token, meter: tokens }
meters:
  money: { currency: EUR, estimate: 0.25 EUR, response_json: usage.cost }
  fees: { currency: EUR, response_header: x-fee }
  tokens: { response_json: usage.tokens }",
    );
    let head = "200 OK\r\ncontent-type: application/json\r\nx-fee: 4.1e-05";
    let answer = Answer { head, ..plain(r#"{"usage":{"cost":2.75,"tokens":40.0}}"#) };
    let outcome = gateway.call_as("ann", "GET /", "", &answer);
    assert_eq!([outcome.up_front, outcome.charged], [[0, 250_000], [40, 2_750_000]]);
    assert_eq!(used(&gateway.node, "fees", "ann"), 41);
    assert_eq!(outcome.reply.header("x-ratelimit-limit"), "10500000");
}
