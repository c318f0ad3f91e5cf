//! Forward auth, the proxy and Envoy's protocol draw credit and raise events as the check API does.

use std::process::Command;

use fixwin_testkit::{Server, eventually_eq, free_port, request};
use serde_json::{Value, json};

use crate::events::{await_events, webhook_flags};
use crate::receiver::Receiver;
use crate::{
    FIXWIN, bill, figures, grant, on_every_store, pick, plan, post_adjustment, rows, serve_with,
    standing,
};

const METERED: &str = "show: header.account
rules:
  - { name: plan, limit: 100, window: 3660d, per: header.account, keep: 30d, meter: tokens,
      notify: 100%, free_statuses: 5xx }
meters: { tokens: { estimate: 60, response_json: tokens } }";
const ACME: [(&str, &str); 1] = [("account", "acme")];

fn serve_metered(store: &str, flags: &[&str]) -> Server {
    let node = serve_with(Command::new(FIXWIN), METERED, store, flags);
    let attributes = json!({"header.account": "acme"});
    post_adjustment(&node, json!({"rule": "plan", "attributes": attributes, "credit": 100}));
    node
}

fn metered_standing(node: &Server) -> Value {
    figures(&node.post("/v1/peek", json!({"attributes": {"header.account": "acme"}})).json())
}

fn metered_bill(node: &Server) -> Value {
    pick(&rows(node, "")[0], &["used", "limit", "from_credit", "over"])
}

#[test]
fn forward_auth_draws_credit_and_its_receipt_returns_it() {
    on_every_store(|store| {
        let node = &serve_metered(store, &[]);
        let replies = [0; 4].map(|_| request("GET", &node.url("/v1/auth"), &ACME, ""));
        let seen = replies.each_ref().map(|it| (it.status, it.header("x-ratelimit-remaining")));
        assert_eq!(seen[..3], [(200, "140"), (200, "80"), (200, "20")]);
        assert_eq!(seen[3].0, 429);

        let receipt = |index: usize| replies[index].header("x-fixwin-receipt");
        node.post("/v1/settle", json!({"receipt": receipt(2), "status": 503}));
        node.post("/v1/settle", json!({"receipt": receipt(1), "meters": {"tokens": 30}}));
        assert_eq!(metered_standing(node), json!([90, 100, 110]));
        assert_eq!(metered_bill(node), json!([90, 100, 0, 0]));
    });
}

#[test]
fn proxy_settles_its_meter_against_credit() {
    on_every_store(|store| {
        let (upstream, receiver, port) = (Receiver::start(), Receiver::start(), free_port());
        let (url, hook, listen) = (upstream.url(), receiver.url(), port.to_string());
        let flags = [["--upstream", &url, "--proxy-listen", &listen], webhook_flags(&hook)];
        let node = &serve_metered(store, &flags.concat());
        let call = |tokens: u64| {
            let body = json!({"tokens": tokens}).to_string();
            request("POST", &format!("http://127.0.0.1:{port}/"), &ACME, &body)
        };
        for (tokens, expected) in [(70, [70, 100, 130]), (10, [80, 100, 120]), (40, [100, 80, 80])]
        {
            assert_eq!(call(tokens).status, 200);
            eventually_eq(|| metered_standing(node), json!(expected));
        }
        upstream.answer_with(Some(500));
        assert_eq!(call(5).header("x-ratelimit-remaining"), "80");
        upstream.answer_with(Some(200));
        assert_eq!(call(95).status, 200);
        eventually_eq(|| metered_bill(node), json!([215, 100, 100, 15]));
        await_events(&receiver, &[node], &["acme 100", "acme spent"]);
        assert_eq!(call(1).status, 429);
    });
}

fn ask_as_envoy(node: &Server, mut descriptor: Value) -> u16 {
    descriptor["entries"] = json!([{"key": "account", "value": "acme"}]);
    node.post("/json", json!({"domain": "edge", "descriptors": [descriptor]})).status
}

#[test]
fn envoys_late_charges_and_negative_hits_move_credit() {
    let policy = plan("limit: 100, meter: tokens, notify: [80%, 100%]")
        + "\nmeters: { tokens: { estimate: 1 } }";
    on_every_store(|store| {
        let receiver = Receiver::start();
        let node =
            &serve_with(Command::new(FIXWIN), &policy, store, &webhook_flags(&receiver.url()));
        let gate = || ask_as_envoy(node, json!({"hitsAddend": 0}));
        let charge = |hits: u64| ask_as_envoy(node, json!({"hitsAddend": hits}));
        let give_back =
            |hits: u64| ask_as_envoy(node, json!({"hitsAddend": hits, "isNegativeHits": true}));
        grant(node, "acme", 50);
        charge(80);
        await_events(&receiver, &[node], &["acme 80"]);
        charge(40);
        assert_eq!((gate(), standing(node, "acme")), (200, json!([100, 30, 30])));
        give_back(5);
        assert_eq!(standing(node, "acme"), json!([100, 35, 35]));
        give_back(25);
        assert_eq!(standing(node, "acme"), json!([90, 50, 60]));
        charge(60);
        assert_eq!((gate(), standing(node, "acme")), (429, json!([100, 0, 0])));
        charge(7);
        assert_eq!(bill(node, "acme"), json!([157, 100, 50, 7]));
        await_events(&receiver, &[node], &["acme 100", "acme 80", "acme spent"]);

        grant(node, "acme", 10);
        assert_eq!(gate(), 200);
    });
}

#[test]
fn envoy_passes_a_soft_limit() {
    let node = &serve_with(Command::new(FIXWIN), &plan("limit: 2, soft: true"), "memory", &[]);
    assert_eq!([2, 3, 0].map(|hits| ask_as_envoy(node, json!({"hitsAddend": hits}))), [200; 3]);
    assert_eq!(bill(node, "acme"), json!([5, 2, 0, 3]));
}
