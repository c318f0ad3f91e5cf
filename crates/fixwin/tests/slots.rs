//! `concurrent` in the middleware, in a real axum server.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use fixwin::tower::RateLimitLayer;
use fixwin::{Backend, Engine, FileStore, MemoryStore, RedisOptions, RedisStore};
use fixwin_testkit::{Cluster, Redis, eventually_eq};
use futures_util::{StreamExt, stream};
use tokio::net::TcpListener;
use tokio::sync::broadcast;

/// A stream's first line comes at once. Each handler then waits to be told to go on.
fn app(go_on: broadcast::Sender<()>) -> Router {
    let handler = async move |Path(ending): Path<String>| {
        let mut told = go_on.subscribe();
        match &ending[..] {
            "empty" => return Body::empty(),
            "panic" => panic!("as the test wants"),
            "silence" => drop(told.recv().await),
            _ => {}
        }
        let last = async move {
            let _ = told.recv().await;
            assert!(ending != "late-panic", "as the test wants");
            if ending == "error" { Err("it broke") } else { Ok("last\n") }
        };
        Body::from_stream(stream::iter([Ok("first\n")]).chain(stream::once(last)))
    };
    Router::new().route("/{ending}", get(handler))
}

/// Sends a request, and reads to the line that has `awaited`, unless that is empty.
#[track_caller]
fn call(server: SocketAddr, ending: &str, awaited: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.write_all(format!("GET /{ending} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes()).unwrap();
    assert!(
        awaited.is_empty()
            || BufReader::new(&stream).lines().any(|it| it.unwrap().contains(awaited))
    );
    stream
}

async fn slot_comes_back_however_the_request_ends(store: Backend) {
    let engine = Engine::new("rules: [{ name: a, concurrent: 1 }]".parse().unwrap(), store);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (server, go_on) = (listener.local_addr().unwrap(), broadcast::Sender::new(1));
    let app = app(go_on.clone()).layer(RateLimitLayer::with_engine(engine.clone()));
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    let plan = engine.plan(&[("", ""); 0]).unwrap();
    let await_slots = |slots| {
        let start = Instant::now();
        eventually_eq(|| pollster::block_on(engine.peek(&plan)).usages()[0].used(), slots);
        assert!(start.elapsed().as_secs() < 10, "the slot has only expired");
    };

    for ending in ["whole", "error", "late-panic"] {
        let _client = call(server, ending, "first");
        call(server, "empty", " 429 ");
        go_on.send(()).unwrap();
        await_slots(0);
    }
    for (ending, awaited) in [("whole", "first"), ("silence", "")] {
        let client = call(server, ending, awaited);
        await_slots(1);
        drop(client);
        await_slots(0);
    }
    assert_eq!(BufReader::new(call(server, "panic", "")).lines().count(), 0);
    await_slots(0);
    let _one_after_another = [0; 20].map(|_| call(server, "empty", " 200 "));
}

#[tokio::test(flavor = "multi_thread")]
async fn slot_comes_back_in_memory_and_on_disk() {
    slot_comes_back_however_the_request_ends(MemoryStore::new().into()).await;
    let folder = tempfile::tempdir().unwrap();
    slot_comes_back_however_the_request_ends(FileStore::open(folder.path()).unwrap().into()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slot_comes_back_on_redis_and_on_a_cluster() {
    let (redis, cluster) = (Redis::start(""), Cluster::start());
    for url in [redis.url(), cluster.url()] {
        let options = RedisOptions::new(&url).unwrap().timeout(Duration::from_secs(10));
        slot_comes_back_however_the_request_ends(
            RedisStore::connect(options).await.unwrap().into(),
        )
        .await;
    }
}
