//! An axum server with a limit for each address and one for everybody.
//!
//! ```sh
//! cargo run -p fixwin --features tower --example axum
//! curl -i http://127.0.0.1:3000/
//! ```

use std::net::SocketAddr;

use axum::routing::get;
use axum::{Extension, Router};
use fixwin::tower::{Per, RateLimitLayer};
use fixwin::{Decision, Limit, MemoryStore, Rule};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    serve(TcpListener::bind("127.0.0.1:3000").await?, Limit::per_minute(5)).await
}

async fn serve(listener: TcpListener, for_each_address: Limit) -> std::io::Result<()> {
    let limits = RateLimitLayer::new(MemoryStore::new())
        .rule(Rule::new("address", for_each_address), Per::address())
        .rule(Rule::new("global", Limit::per_second(1000)), Per::everybody());
    let app = Router::new().route("/", get(hello)).layer(limits);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
}

async fn hello(Extension(decision): Extension<Decision>) -> String {
    format!("Hello. You have {} left.\n", decision.remaining().unwrap_or_default())
}

#[tokio::test(flavor = "multi_thread")]
async fn third_request_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(serve(listener, "2/3660d".parse().unwrap()));
    let [first, _, third] = [0; 3].map(|_| fixwin_testkit::curl(&[&url]));
    assert_eq!(
        (first.body.as_str(), first.header("x-ratelimit-used")),
        ("Hello. You have 1 left.\n", "1")
    );
    assert!(
        third.status == 429
            && third.json()["message"].as_str().unwrap().starts_with("API rate limit exceeded")
    );
}
