//! What clients are told.

use serde_json::json;

use crate::gateway::{Gateway, plain};
use crate::{CHAT, asking, example, serve};

#[test]
fn spent_budget_tells_its_client_not_to_retry() {
    let gateway = Gateway::new(&example().replace("100_000", "100_000_000"));
    let answer = plain(json!({"usage": {"completion_tokens": 4_000_000}}));
    assert_eq!(gateway.call_as("ann", CHAT, asking("big-1"), &answer).charged[1], 60_000_000);
    let refusal = gateway.ask("ann");
    let told = ["x-ratelimit-resource", "x-ratelimit-limit", "x-should-retry"]
        .map(|it| refusal.header(it));
    assert_eq!((refusal.status, told), (429, ["budget", "50000000", "false"]));
}

#[test]
fn any_refusal_that_lasts_over_a_minute_says_so_and_no_other_does() {
    for (fields, told) in [
        ("limit: 1, window: 3660d", "false"),
        ("limit: 0, window: 1s", "false"),
        ("limit: 1, window: 50s, sliding: true", ""),
        ("concurrent: 1", ""),
    ] {
        let node = serve(&format!("rules: [{{ name: a, {fields} }}]"), "memory", &[]);
        node.check(json!({}));
        for refusal in [node.check(json!({})), node.get("/v1/auth")] {
            assert_eq!((refusal.status, refusal.header("x-should-retry")), (429, told), "{fields}");
        }
    }
}

#[test]
fn ietf_headers_present_neither_tokens_nor_money_nor_slots_as_requests() {
    let reply = Gateway::new(&format!("{}\nheaders: [ietf]", example())).ask("ann");
    let policies = r#""streams";q=4;qu="concurrent-requests", "address";q=600;w=316224000"#;
    assert_eq!(reply.header("ratelimit-policy"), policies);
    assert!(reply.header("ratelimit").starts_with(r#""streams";r=3;"#), "{reply:?}");
}
