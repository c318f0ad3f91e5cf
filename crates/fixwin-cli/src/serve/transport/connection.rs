//! HTTP/1.1 or HTTP/2 on one accepted connection.

use std::convert::Infallible;
use std::error::Error;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;

use super::Drain;
use super::budget::Account;
use super::watchdog::{Activity, InFlight, Timeouts, Watchdog, Watched, ends_within_tick};

const MAX_HEAD_BYTES: u32 = 128 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client can open this many at once, and each takes memory before the budget sees it.
const MAX_STREAMS: u32 = 256;

type BoxError = Box<dyn Error + Send + Sync>;

/// The body of a request.
pub struct Inbound {
    pub body: Incoming,
    /// There unless the body is empty. A handler that reads the body after it has answered holds this
    /// until then, or those bytes would be taken for the slow head of the next request.
    pub upload: Option<(InFlight, Account)>,
}

/// Answers a request, given the address of the peer that sent it.
pub trait Handler: Clone + Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
    type Future: Future<Output = Response<Self::Body>> + Send + 'static;

    fn answer(&self, request: Request<Inbound>, peer: IpAddr) -> Self::Future;
}

impl<H, F, B> Handler for H
where
    H: Fn(Request<Inbound>, IpAddr) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
    type Future = F;

    fn answer(&self, request: Request<Inbound>, peer: IpAddr) -> F {
        self(request, peer)
    }
}

pub struct Connection {
    pub peer: IpAddr,
    pub drain: Drain,
    pub timeouts: Timeouts,
    pub tls: Option<TlsAcceptor>,
}

impl Connection {
    pub async fn serve(
        self,
        stream: TcpStream,
        permit: OwnedSemaphorePermit,
        handler: impl Handler,
    ) {
        let activity = Arc::new(Activity::default());
        let stream = Watched::new(stream, activity.clone(), Some(permit));
        let Some(tls) = self.tls.clone() else {
            return self.serve_http(stream, activity, handler).await;
        };
        // Boxed, so that plain connections do not each carry the state of TLS.
        Box::pin(async {
            if let Ok(Ok(stream)) =
                tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await
            {
                self.serve_http(stream, activity, handler).await;
            }
        })
        .await;
    }

    async fn serve_http<S>(self, stream: S, activity: Arc<Activity>, handler: impl Handler)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let mut watchdog = Watchdog::new(activity.clone(), self.timeouts);
        let is_draining = || self.drain.has_begun();
        let (is_http2, account) = (AtomicBool::new(false), Account::default());
        let service = service_fn(|request: Request<Incoming>| {
            is_http2.store(request.version() == Version::HTTP_2, Relaxed);
            let is_last = is_draining() && request.version() != Version::HTTP_2;
            let in_flight = activity.begin_request();
            let upload = (!request.body().is_end_stream())
                .then(|| (activity.begin_request(), account.clone()));
            handler.answer(request.map(|body| Inbound { body, upload }), self.peer).map(
                move |mut response| {
                    if is_last {
                        response
                            .headers_mut()
                            .entry(CONNECTION)
                            .or_insert(HeaderValue::from_static("close"));
                    }
                    // The request is in flight until its body has been sent. The body owns this closure,
                    // and the closure owns `in_flight`.
                    let hold = move |error| -> BoxError {
                        let _ = &in_flight;
                        Into::into(error)
                    };
                    Ok::<_, Infallible>(response.map(|body| body.map_err(hold)))
                },
            )
        });

        let mut builder = Builder::new(TokioExecutor::new());
        // Answers are small, so copying one into a single buffer beats a vectored write. The watchdog
        // takes the place of the timeout for headers.
        builder
            .http1()
            .writev(false)
            .header_read_timeout(None)
            .max_buf_size(MAX_HEAD_BYTES as usize);
        builder.http2().max_header_list_size(MAX_HEAD_BYTES).max_concurrent_streams(MAX_STREAMS);
        let mut connection =
            pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));

        let mut has_expired = false;
        while !ends_within_tick(connection.as_mut()).await && !has_expired {
            has_expired = watchdog.has_expired(is_http2.load(Relaxed));
            // Closing HTTP/2 is safe at any time: GOAWAY tells the client which requests to resend.
            // Closing HTTP/1.1 could lose a request on its way here, so a busy connection is closed
            // by a `Connection: close` on its next response instead.
            if has_expired || (is_draining() && (is_http2.load(Relaxed) || watchdog.is_quiet())) {
                connection.as_mut().graceful_shutdown();
            }
        }
    }
}
