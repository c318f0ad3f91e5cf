//! Settles a request's meters with the amounts in its response.
//!
//! `body` passes the response on, and shows each piece to a `reading`. That has a scanner from
//! `scan` for each meter, and settles at the end. If the client hangs up first, `abandoned` bounds
//! how long the upstream is still read.

mod abandoned;
mod body;
mod reading;
pub mod scan;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fixwin::Meters;
use fixwin::policy::AmountSource;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tokio::sync::oneshot;

use self::abandoned::Abandoned;
pub use self::body::MeteredBody;
use self::reading::Reading;
pub use self::scan::{BodyScanner, Sum};
use super::Relayed;
use super::llm::Call;
use super::llm::unasked::Filter;
use crate::serve::node::Node;
use crate::serve::reply::Problem;

const MAX_ABANDONED: usize = 4096;

pub struct Metering {
    node: Arc<Node>,
    abandoned: Abandoned,
}

/// Whether the response will hold the amount of any of `meters`, or its end will free a slot. Usage
/// that the proxy has asked for must be hidden even if no rule has counted the call after all.
pub fn is_needed(meters: &Meters, call: Option<&Call>) -> bool {
    call.is_some_and(|call| call.has_unasked_usage) || meters.holds_slot() || has_amounts(meters)
}

/// Whether the response will hold the amount of any of `meters`.
pub fn has_amounts(meters: &Meters) -> bool {
    meters.list().iter().any(|meter| meter.source.is_some())
}

/// Asks the upstream not to compress a body that will be scanned.
pub fn ask_for_plain_body(meters: &Meters, call: &Call, headers: &mut HeaderMap) {
    let reads_body = |it: &AmountSource| !matches!(it, AmountSource::Header(_));
    if call.has_unasked_usage || meters.list().iter().flat_map(|it| &it.source).any(reads_body) {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}

fn has_plain_events(response: &HeaderMap) -> bool {
    response.get(CONTENT_TYPE).is_none_or(|it| it.as_bytes().starts_with(b"text/event-stream"))
        && response.get(CONTENT_ENCODING).is_none_or(|it| it == "identity")
}

impl Metering {
    /// After a client hangs up, its response is read for up to `patience`.
    pub fn new(node: Arc<Node>, patience: Duration) -> Self {
        Self { abandoned: Abandoned::new(MAX_ABANDONED, patience, node.drain.clone()), node }
    }

    /// Runs `exchange`, and gives its response a body that settles the meters. If it `has_amounts`, it
    /// goes on without its client, and holds its slots meanwhile.
    pub async fn follow(
        &self,
        call: Call,
        has_amounts: bool,
        exchange: impl Future<Output = (Relayed, Meters)> + Send + 'static,
    ) -> Result<Response<MeteredBody>, Problem> {
        let node = self.node.clone();
        let abandoned = self.abandoned.clone();
        let hold = node.drain.hold();
        let (mut client, response) = oneshot::channel();
        // hyper drops the caller when the client hangs up, so the exchange has a task of its own.
        tokio::spawn(async move {
            let mut exchange = pin!(exchange);
            let outcome = tokio::select! {
                outcome = &mut exchange => Some(outcome),
                () = client.closed() => if has_amounts { abandoned.finish(exchange).await } else { None },
            };
            let Some((response, meters)) = outcome else { return };
            let (mut head, body) = response.into_parts();
            let filter =
                (call.has_unasked_usage && has_plain_events(&head.headers)).then(Filter::default);
            if filter.is_some() {
                head.headers.remove(CONTENT_LENGTH);
            }
            let reading = Reading::new(meters, call, &head.headers, node.metrics.clone(), hold);
            let body = MeteredBody::new(body, reading, filter, abandoned).await;
            // If the client has gone, this drops the body, which then reads on by itself.
            let _ = client.send(Response::from_parts(head, body));
        });
        response.await.map_err(|_| Problem::new(StatusCode::BAD_GATEWAY, "the response was lost"))
    }
}
