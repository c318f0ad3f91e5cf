use std::collections::VecDeque;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::abandoned::Abandoned;
use super::reading::{Ending, Reading};
use crate::serve::proxy::RelayedBody;
use crate::serve::proxy::llm::unasked::Filter;

/// What one poll of a body gives: a frame, an error, or `None` at the end.
type Piece = Option<Result<Frame<Bytes>, <RelayedBody as Body>::Error>>;

/// A response's body that settles the request's meters.
///
/// Each piece passes at once, except that the last waits for the settlement. So a client that has
/// the whole response has been charged for it.
pub struct MeteredBody {
    upstream: RelayedBody,
    /// It is `None` once the settlement has begun.
    reading: Option<Reading>,
    /// A task, so that it ends even if the client hangs up.
    settlement: Option<JoinHandle<()>>,
    /// What is next, with the last piece at the end.
    waiting: VecDeque<Piece>,
    filter: Option<Filter>,
    abandoned: Abandoned,
}

impl MeteredBody {
    pub(super) async fn new(
        upstream: RelayedBody,
        reading: Reading,
        filter: Option<Filter>,
        abandoned: Abandoned,
    ) -> Self {
        let mut body = Self {
            upstream,
            reading: None,
            settlement: None,
            waiting: VecDeque::new(),
            filter,
            abandoned,
        };
        if body.upstream.is_end_stream() {
            // The head is the whole response, so it is the head that waits.
            reading.settle(Ending::Whole).await;
        } else if !reading.is_over() {
            body.reading = Some(reading);
        } else {
            body.settlement = Some(tokio::spawn(reading.settle(Ending::Whole)));
        }
        body
    }
}

/// Shows `piece` to `reading`, and says whether it ends the response.
fn read(piece: &Piece, upstream: &RelayedBody, reading: Option<&mut Reading>) -> Option<Ending> {
    let frame = match piece {
        Some(Ok(frame)) => frame,
        Some(Err(_)) => return Some(Ending::CutShort),
        None => return Some(Ending::Whole),
    };
    if let Some(reading) = reading
        && let Some(bytes) = frame.data_ref()
    {
        reading.scan(bytes);
        if reading.is_over() {
            return Some(Ending::Whole);
        }
    }
    (frame.is_trailers() || upstream.is_end_stream()).then_some(Ending::Whole)
}

fn is_empty(piece: &Piece) -> bool {
    matches!(piece, Some(Ok(frame)) if frame.data_ref().is_some_and(Bytes::is_empty))
}

impl Body for MeteredBody {
    type Data = Bytes;
    type Error = <RelayedBody as Body>::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Piece> {
        let this = self.get_mut();
        while this.waiting.is_empty() {
            let mut piece = ready!(Pin::new(&mut this.upstream).poll_frame(cx));
            let ending = read(&piece, &this.upstream, this.reading.as_mut());
            if let Some(filter) = &mut this.filter {
                match piece.as_mut().and_then(|frame| frame.as_mut().ok()?.data_mut()) {
                    Some(bytes) => *bytes = filter.pass(take(bytes), ending.is_some()),
                    None => this
                        .waiting
                        .push_back(Some(Ok(Frame::data(filter.pass(Bytes::new(), true))))),
                }
            }
            let Some(ending) = ending else {
                if is_empty(&piece) {
                    continue;
                }
                return Poll::Ready(piece);
            };
            if let Some(reading) = this.reading.take() {
                this.settlement = Some(tokio::spawn(reading.settle(ending)));
            }
            this.waiting.push_back(piece);
        }
        if let Some(settlement) = &mut this.settlement {
            let _ = ready!(Pin::new(settlement).poll(cx));
            this.settlement = None;
        }
        Poll::Ready(this.waiting.pop_front().flatten())
    }

    fn is_end_stream(&self) -> bool {
        self.waiting.is_empty() && self.upstream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.waiting.is_empty() && self.filter.is_none() {
            self.upstream.size_hint()
        } else {
            SizeHint::default()
        }
    }
}

/// A client that hangs up has still used the upstream, so any amount is read without it.
impl Drop for MeteredBody {
    fn drop(&mut self) {
        let Some(mut reading) = self.reading.take().filter(Reading::needs_more) else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        let upstream = std::mem::replace(&mut self.upstream, Either::Right(Full::default()));
        let abandoned = self.abandoned.clone();
        runtime.spawn(async move {
            let ending = abandoned.finish(read_to_end(upstream, &mut reading)).await;
            reading.settle(ending.unwrap_or(Ending::CutShort)).await;
        });
    }
}

async fn read_to_end(mut upstream: RelayedBody, reading: &mut Reading) -> Ending {
    loop {
        let piece = upstream.frame().await;
        if let Some(ending) = read(&piece, &upstream, Some(&mut *reading)) {
            return ending;
        }
    }
}
