//! The middleware, in real axum and tonic servers.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Path;
use axum::routing::any;
use fixwin::http::TrustedProxies;
use fixwin::tower::{Per, RateLimitLayer};
use fixwin::{MemoryStore, RedisOptions, RedisStore, Rule};
use fixwin_testkit::{Redis, request};
use http::header::AUTHORIZATION;
use http::{Method, Response, StatusCode};
use tokio::net::TcpListener;
use tonic::transport::server::{TcpConnectInfo, TcpIncoming};
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

fn rule(name: &str, limit: u64) -> Rule {
    Rule::new(name, format!("{limit}/3660d").parse().unwrap())
}

fn in_memory() -> RateLimitLayer {
    RateLimitLayer::new(MemoryStore::new())
}

fn app(layer: RateLimitLayer) -> Router {
    Router::new()
        .route("/{status}", any(async |Path(status)| StatusCode::from_u16(status).unwrap()))
        .layer(layer)
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A server that answers `/STATUS` with that status.
async fn serve(layer: RateLimitLayer) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(
        axum::serve(listener, app(layer).into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn token_rule_on_redis_has_costs_and_free_statuses() {
    let redis = Redis::start("");
    let options =
        RedisOptions::new(&redis.url()).unwrap().timeout(std::time::Duration::from_secs(10));
    let layer = RateLimitLayer::new(RedisStore::connect(options).await.unwrap())
        .rule(rule("core", 6), Per::header(AUTHORIZATION).free_statuses([StatusCode::NOT_MODIFIED]))
        .cost(|request| if request.method == Method::POST { 5 } else { 1 });
    let url = serve(layer).await;
    let call = |method, status, token| {
        let reply = request(method, &format!("{url}/{status}"), &[("authorization", token)], "");
        (reply.status, reply.header("x-ratelimit-used").to_owned())
    };
    assert_eq!(call("POST", 200, "Bearer a"), (200, "5".into()));
    assert_eq!(call("GET", 304, "Bearer a"), (304, "5".into()));
    assert_eq!(call("GET", 200, "bearer  a"), (200, "6".into()));
    assert_eq!(call("GET", 200, "Bearer a"), (429, "6".into()));
    assert_eq!(call("GET", 200, ""), (200, "1".into()));
    let twice = request(
        "GET",
        &format!("{url}/200"),
        &[("authorization", "a"), ("authorization", "b")],
        "",
    );
    assert_eq!(twice.status, 400);
}

#[tokio::test(flavor = "multi_thread")]
async fn forwarded_address_counts_only_from_a_trusted_proxy() {
    let layer = || in_memory().rule(rule("address", 1), Per::address());
    let loopback = TrustedProxies::new(["127.0.0.0/8".parse().unwrap()]);
    for (layer, statuses) in
        [(layer(), [200, 429]), (layer().trusted_proxies(loopback), [200, 200])]
    {
        let url = format!("{}/200", serve(layer).await);
        assert_eq!(
            ["192.0.2.1", "192.0.2.2"].map(|ip| request(
                "GET",
                &url,
                &[("x-forwarded-for", ip)],
                ""
            )
            .status),
            statuses
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn custom_refusal_keeps_the_headers() {
    let by_query = Per::key(|request| request.uri.query().map(str::to_owned));
    let refusal = |_: &fixwin::http::Answer<'_>| {
        Response::builder().status(403).body("slow down".to_owned()).unwrap()
    };
    let url = serve(in_memory().rule(rule("query", 1), by_query).refusal(refusal)).await;
    let [_, other, refused] =
        ["a", "b", "a"].map(|key| request("GET", &format!("{url}/200?{key}"), &[], ""));
    assert_eq!((other.status, refused.status, refused.body.as_str()), (200, 403, "slow down"));
    assert!(
        !refused.header("retry-after").is_empty()
            && refused.header("access-control-expose-headers").contains("Retry-After")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_peer_address_is_loud() {
    let (listener, url) = listen().await;
    tokio::spawn(
        axum::serve(listener, app(in_memory().rule(rule("address", 5), Per::address())))
            .into_future(),
    );
    let reply = request("GET", &format!("{url}/200"), &[], "");
    assert!(
        reply.status == 500
            && reply.json()["message"]
                .as_str()
                .unwrap()
                .contains("into_make_service_with_connect_info")
    );
}

#[tokio::test]
async fn tonic_client_is_told_resource_exhausted() {
    let (listener, url) = listen().await;
    let layer = in_memory()
        .rule(rule("address", 1), Per::address())
        .peer_address(|known| known.get::<TcpConnectInfo>()?.remote_addr());
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder()
            .layer(layer)
            .add_service(health)
            .serve_with_incoming(TcpIncoming::from(listener)),
    );
    let mut client =
        HealthClient::new(Endpoint::from_shared(url).unwrap().connect().await.unwrap());
    let allowed = client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(allowed.metadata().get("x-ratelimit-remaining").unwrap(), "0");
    let refused = client.check(HealthCheckRequest::default()).await.unwrap_err();
    assert!(
        refused.code() == tonic::Code::ResourceExhausted
            && refused.metadata().contains_key("retry-after")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn policy_sees_the_whole_path_and_supplied_attributes_hide_the_clients() {
    let policy = "rules: [{ name: a, limit: 1, window: 3660d, per: header.x-account, when: { path: /v1/* }, free_statuses: 304 }]";
    let engine = fixwin::Engine::new(policy.parse().unwrap(), MemoryStore::new());
    let layer = RateLimitLayer::with_engine(engine).attribute("header.x-account", |_| Some("ann"));
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, Router::new().nest("/v1", app(layer))).into_future());
    let statuses = [(304, "a"), (200, "b"), (200, "c")].map(|(status, forged)| {
        request("GET", &format!("{url}/v1/{status}"), &[("x-account", forged)], "").status
    });
    assert_eq!(statuses, [304, 200, 429]);
}

#[tokio::test(flavor = "multi_thread")]
async fn handler_reports_an_amount_at_once_or_after_its_response() {
    let policy =
        "rules: [{ name: budget, limit: 1000, window: 3660d, meter: tokens, free_statuses: 5xx }]
meters: { tokens: { estimate: 50 } }";
    let engine = fixwin::Engine::new(policy.parse().unwrap(), MemoryStore::new());
    let (keep, kept) = std::sync::mpsc::channel();
    let handler =
        async move |Path(status), axum::Extension(meters): axum::Extension<fixwin::Meters>| {
            match status {
                202 => keep.send(meters).unwrap(),
                204 => {}
                _ => meters.report("tokens", 300),
            }
            StatusCode::from_u16(status).unwrap()
        };
    let layer = RateLimitLayer::with_engine(engine.clone());
    let (listener, url) = listen().await;
    let app = Router::new().route("/{status}", any(handler)).layer(layer);
    tokio::spawn(axum::serve(listener, app).into_future());
    let get = |status: u16| request("GET", &format!("{url}/{status}"), &[], "").status;
    let plan = engine.policy().plan(&[("", ""); 0]).unwrap();
    let used = || pollster::block_on(engine.peek(&plan)).usages()[0].used();

    assert_eq!(
        [200, 503, 204].map(|status| (get(status), used())),
        [(200, 300), (503, 300), (204, 350)]
    );
    assert_eq!(get(202), 202);
    kept.recv().unwrap().report("tokens", 900);
    fixwin_testkit::eventually("the late amount is settled", || used() == 1250);
    assert_eq!(get(200), 429);
}

#[tokio::test(flavor = "multi_thread")]
async fn policy_names_the_address_header_for_proxies_that_the_layer_trusts() {
    let policy =
        "rules: [{ name: a, limit: 1, window: 3660d, per: ip }]\nclient_ip_header: X-Real-IP";
    let engine = fixwin::Engine::new(policy.parse().unwrap(), MemoryStore::new());
    let loopback = TrustedProxies::new(["127.0.0.0/8".parse().unwrap()]);
    let url = serve(RateLimitLayer::with_engine(engine).trusted_proxies(loopback)).await + "/200";
    let ask = |ip| request("GET", &url, &[("x-real-ip", ip)], "").status;
    assert_eq!(["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(ask), [200, 200, 429]);
}

fn statuses<const N: usize>(url: &str, asked: [u16; N]) -> [u16; N] {
    asked.map(|status| request("GET", &format!("{url}/{status}"), &[], "").status)
}

#[tokio::test(flavor = "multi_thread")]
async fn request_without_its_key_is_counted_unless_it_may_skip_or_another_key_counts_it() {
    let by_token = || Per::header(AUTHORIZATION);
    let one = |per| in_memory().rule(rule("token", 1), per);
    for (layer, second) in [
        (one(by_token()), 429),
        (one(Per::key(|_| None::<String>)), 429),
        (one(by_token()).rule(rule("shadow", 9).shadow(true), Per::address()), 429),
        (one(by_token()).rule(rule("address", 9), Per::address()), 200),
        (one(by_token().skip_missing()), 200),
    ] {
        assert_eq!(statuses(&serve(layer).await, [200, 200]), [200, second]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_failures_earn_a_ban() {
    let policy =
        "rules: [{ name: a, limit: 3, window: 3660d, per: ip, free_statuses: [2xx], ban: 1h }]";
    let engine = fixwin::Engine::new(policy.parse().unwrap(), MemoryStore::new());
    let bans = || engine.admin().list_adjustments(true).len();
    let layer = RateLimitLayer::with_engine(engine.clone());
    let (gate, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let held = async move || {
        let (release, released) = tokio::sync::oneshot::channel::<()>();
        gate.send(release).unwrap();
        let _ = released.await;
    };
    let (listener, url) = listen().await;
    let app = app(layer.clone()).route("/held/login", any(held).layer(layer));
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );

    std::thread::scope(|scope| {
        let login = || request("GET", &format!("{url}/held/login"), &[], "").status;
        let logins = [0; 3].map(|_| scope.spawn(login));
        fixwin_testkit::eventually("all three have arrived", || arrivals.len() == 3);
        assert_eq!((statuses(&url, [200]), bans()), ([429], 0));
        while arrivals.try_recv().is_ok() {}
        assert_eq!(logins.map(|login| login.join().unwrap()), [200; 3]);
    });
    assert_eq!(statuses(&url, [401, 200, 401, 401, 200]), [401, 200, 401, 401, 429]);
    assert_eq!(bans(), 1);
}
