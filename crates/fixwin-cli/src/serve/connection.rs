//! HTTP/1.1 or HTTP/2 on one accepted connection.

use std::convert::Infallible;
use std::error::Error;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::watchdog::{Activity, TICK, Watchdog, Watched};

const MAX_HEAD_BYTES: u32 = 128 << 10;
const MAX_STREAMS: u32 = 1024;

type BoxError = Box<dyn Error + Send + Sync>;

/// Answers a request, given the address of the peer that sent it.
pub trait Handler: Clone + Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
    type Future: Future<Output = Response<Self::Body>> + Send + 'static;

    fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> Self::Future;
}

impl<H, F, B> Handler for H
where
    H: Fn(Request<Incoming>, IpAddr) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
    type Future = F;

    fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> F {
        self(request, peer)
    }
}

pub async fn serve(
    stream: TcpStream,
    peer: IpAddr,
    place: OwnedSemaphorePermit,
    handler: impl Handler,
) {
    let activity = Arc::new(Activity::default());
    let stream = Watched::new(stream, activity.clone(), place);
    let mut watchdog = Watchdog::new(activity.clone());
    let service = service_fn(move |request| {
        let in_flight = activity.begin_request();
        // The closure carries `in_flight` until the last of the body has gone.
        let hold = move |error| -> BoxError {
            let _ = &in_flight;
            Into::into(error)
        };
        let answer = handler.answer(request, peer.to_canonical());
        answer.map(|response| Ok::<_, Infallible>(response.map(|body| body.map_err(hold))))
    });

    let mut builder = Builder::new(TokioExecutor::new());
    // Answers are small: copying one into a single buffer beats a vectored write.
    builder.http1().writev(false).header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES as usize);
    builder.http2().max_header_list_size(MAX_HEAD_BYTES).max_concurrent_streams(MAX_STREAMS);
    let mut connection =
        pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));

    while !ends_within_tick(connection.as_mut()).await {
        if watchdog.has_expired() {
            // Lets HTTP/2 say goodbye, so that its client knows which requests to send again.
            connection.as_mut().graceful_shutdown();
            ends_within_tick(connection).await;
            return;
        }
    }
}

/// Like `tokio::time::timeout`, which would register its timer anew on every request.
async fn ends_within_tick(mut connection: Pin<&mut impl Future>) -> bool {
    let (mut tick, mut is_registered) = (pin!(tokio::time::sleep(TICK)), false);
    poll_fn(|cx| {
        if connection.as_mut().poll(cx).is_ready() {
            return Poll::Ready(true);
        }
        if std::mem::replace(&mut is_registered, true) && !tick.is_elapsed() {
            return Poll::Pending;
        }
        // Tokio skips the registration when the task is out of budget, so it must not be.
        pin!(tokio::task::coop::unconstrained(tick.as_mut())).poll(cx).map(|()| false)
    })
    .await
}
