use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::uri::{PathAndQuery, Scheme};
use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;

use super::Relayed;
use crate::serve::reply::Problem;

const SMALL_BODY_BYTES: u64 = 16 << 10;
const BUFFER_BYTES: usize = 128 << 10;
const MAX_IDLE_CONNECTIONS: usize = 1024;
/// Below the 5 s after which Node.js and Apache hang up, so that no request meets a closing socket.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

type Upload = Either<Incoming, BoxBody<Bytes, hyper::Error>>;

/// The server behind the proxy, and a pool of HTTP/1.1 connections to it.
pub struct Upstream {
    url: Uri,
    pub timeout: Duration,
    client: Client<HttpsConnector<HttpConnector>, Upload>,
    is_failing: AtomicBool,
}

pub fn parse_upstream(text: &str) -> Result<Uri, &'static str> {
    let is_http =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && !text.contains('@');
    let url =
        text.parse().ok().filter(is_http).ok_or("write a URL such as http://127.0.0.1:3000")?;
    if url.path_and_query().is_some_and(|rest| rest != "/") {
        return Err("leave out the path: each request's own is forwarded as it was sent");
    }
    Ok(url)
}

impl Upstream {
    pub fn new(url: Uri, timeout: Duration, tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        Self {
            url,
            timeout,
            client: builder.http1_writev(false).http1_max_buf_size(BUFFER_BYTES).build(connector),
            is_failing: AtomicBool::new(false),
        }
    }

    pub async fn send(&self, mut request: Request<Incoming>) -> Result<Relayed, Problem> {
        let mut target = self.url.clone().into_parts();
        target.path_and_query =
            request.uri().path_and_query().cloned().or(Some(PathAndQuery::from_static("/")));
        *request.uri_mut() =
            Uri::from_parts(target).map_err(|error| Problem::bad_request(error.to_string()))?;
        *request.version_mut() = Version::HTTP_11;
        // A server reached over TLS answers only to the name in its certificate.
        if self.url.scheme() == Some(&Scheme::HTTPS) {
            request.headers_mut().remove(HOST);
        }

        // The timeout is for a silent upstream, not for a long upload.
        let uploaded = (!request.body().is_end_stream()).then(Arc::<AtomicBool>::default);
        let request = request.map(|body| match uploaded.clone() {
            Some(uploaded) => {
                Either::Right(body.inspect_frame(move |_| uploaded.store(true, Relaxed)).boxed())
            }
            None => Either::Left(body),
        });
        let mut response = pin!(self.exchange(request));
        loop {
            match tokio::time::timeout(self.timeout, response.as_mut()).await {
                Ok(Ok(response)) => {
                    if self.is_failing.load(Relaxed) && self.is_failing.swap(false, Relaxed) {
                        tracing::info!("the upstream {self} answers again");
                    }
                    return Ok(response);
                }
                Ok(Err(error)) => return Err(self.failure(StatusCode::BAD_GATEWAY, &error)),
                Err(_)
                    if uploaded.as_ref().is_some_and(|uploaded| uploaded.swap(false, Relaxed)) => {}
                Err(elapsed) => {
                    return Err(self.failure(StatusCode::GATEWAY_TIMEOUT, &elapsed.into()));
                }
            }
        }
    }

    async fn exchange(&self, request: Request<Upload>) -> anyhow::Result<Relayed> {
        let (mut head, body) = self.client.request(request).await?.into_parts();
        head.version = Version::HTTP_11;
        // Awaited here, a small body goes to the client in the same write as the head.
        let is_small =
            body.size_hint().exact().is_some_and(|bytes| (1..=SMALL_BODY_BYTES).contains(&bytes));
        let body = if is_small {
            Either::Right(body.collect().await?.to_bytes().into())
        } else {
            Either::Left(body)
        };
        Ok(Response::from_parts(head, body))
    }

    /// The cause goes to the log, once for each spell of failures, and never to the client.
    fn failure(&self, status: StatusCode, cause: &anyhow::Error) -> Problem {
        if !self.is_failing.swap(true, Relaxed) {
            tracing::warn!("the upstream {self} failed: {cause:#}");
        }
        Problem::new(status, "the upstream server did not answer")
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}
