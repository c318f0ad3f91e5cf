//! An application to put behind the proxy.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::body::Body;
use fixwin_testkit::{Reply, Server, request};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::RwLock;

use crate::{FIXWIN, address};

/// Answers with the status in `x-status`, or 200, and with the length of the request's body.
pub struct App {
    pub url: String,
    pub requests: Arc<AtomicUsize>,
    /// Answers wait while this is locked.
    pub gate: Arc<RwLock<()>>,
    _runtime: Runtime,
}

impl App {
    pub fn start() -> Self {
        let (requests, gate) = (Arc::<AtomicUsize>::default(), Arc::<RwLock<()>>::default());
        let shared = (requests.clone(), gate.clone());
        let answer = async move |headers: HeaderMap, mut body: Body| {
            let ((requests, gate), mut length) = (shared, 0);
            while let Some(Ok(frame)) = body.frame().await {
                length += frame.data_ref().map_or(0, |data| data.len());
            }
            requests.fetch_add(1, Relaxed);
            drop(gate.read().await);
            let status = headers.get("x-status").map_or(&b"200"[..], |it| it.as_bytes());
            (StatusCode::from_bytes(status).unwrap(), length.to_string())
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, requests, gate, _runtime: runtime }
    }
}

pub struct Proxied {
    pub node: Server,
    pub app: App,
    pub address: String,
}

impl Proxied {
    pub fn start(policy: &str) -> Self {
        Self::start_with(Command::new(FIXWIN), policy, &[])
    }

    pub fn start_with(command: Command, policy: &str, flags: &[&str]) -> Self {
        let (app, address) = (App::start(), address());
        let addresses = ["--upstream", &app.url, "--proxy-listen", &address];
        let node = Server::start_with(command, policy, &[&addresses, flags].concat());
        Self { node, app, address }
    }

    #[track_caller]
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        request("POST", &format!("http://{}{path}", self.address), headers, body)
    }
}

pub const JSON: (&str, &str) = ("content-type", "application/json");
pub const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
pub const MULTIPART: (&str, &str) = ("content-type", "multipart/form-data; boundary=Edge");

pub fn multipart(fields: &[(&str, &str)]) -> String {
    let part = |(name, value): &(&str, &str)| {
        format!("--Edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    fields.iter().map(part).collect::<String>() + "--Edge--\r\n"
}
