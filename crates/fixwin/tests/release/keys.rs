//! The keys that the released library wrote to Redis are the ones that today's goes on counting in.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use fixwin::tower::{Per, RateLimitLayer};
use fixwin::{Key, RedisOptions, RedisStore, Rule};
use fixwin_testkit::Redis;
use http::header::AUTHORIZATION;
use http::{HeaderName, Request};
use tower_service::Service;

fn rule(name: &str) -> Rule {
    Rule::new(name, "100/1d".parse().unwrap())
}

/// `spend` once made the keys in `released`, each with a count of 1, so now it must make them 2.
async fn assert_continues(released: &str, spend: impl AsyncFnOnce(RedisStore)) {
    let redis = Redis::start_at("2026-03-15 11:10:00");
    redis.restore(released);
    let options = RedisOptions::new(&redis.url()).unwrap().timeout(Duration::from_secs(10));
    spend(RedisStore::connect(options).await.unwrap()).await;
    let dump = redis.dump();
    let counts = dump.lines().filter(|line| line.ends_with(" 1") || line.ends_with(" 2"));
    assert_eq!(Vec::from_iter(counts), Vec::from_iter(released.replace(" 1\n", " 2\n").lines()));
}

#[tokio::test]
async fn keys_of_every_type_are_continued() {
    assert_continues(include_str!("0.1.0/keys.txt"), async |store| {
        let core = rule("core");
        let address = |text: &str| Key::from(text.parse::<IpAddr>().unwrap());
        let charges = [
            core.shared(),
            core.key("ann"),
            core.key(b"\xff\x00"),
            core.key([7; 16]),
            core.key(5),
            core.key(5_000_000_000_u64),
            core.key(address("192.0.2.1")),
            core.key(address("::ffff:192.0.2.2")),
            core.key(address("2001:db8::1")),
        ];
        assert!(store.check(&charges).await.unwrap().is_allowed());
    })
    .await;
}

#[tokio::test]
async fn keys_of_the_middleware_are_continued() {
    assert_continues(include_str!("0.1.0/tower-keys.txt"), async |store| {
        let layer = RateLimitLayer::new(store)
            .rule(rule("everybody"), Per::everybody())
            .rule(rule("address"), Per::address())
            .rule(rule("token"), Per::header(AUTHORIZATION))
            .rule(rule("account"), Per::header(HeaderName::from_static("x-account")))
            .rule(rule("path"), Per::key(|request| Some(request.uri.path().to_owned())));
        let mut app: Router = Router::new().fallback(get(async || "ok")).layer(layer);
        let request = Request::get("/Some/Path/")
            .header(AUTHORIZATION, "BEARER  token")
            .header("x-account", "Ann Lee")
            .extension("[2001:db8::1]:4000".parse::<SocketAddr>().unwrap());
        let response = app.call(request.body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(response.status(), 200);
    })
    .await;
}
