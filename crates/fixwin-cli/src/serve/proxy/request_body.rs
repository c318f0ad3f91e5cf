//! The body of a client's request, which is read to its end even if nobody wants it.
//!
//! Closing a socket that has unread bytes resets it. The client may then lose the response, and a
//! proxy in front reports a 502.

use std::future::poll_fn;
use std::mem::take;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::serve::reply::Problem;
use crate::serve::transport::Inbound;
use crate::serve::transport::budget::{Account, NoRoom, Share};
use crate::serve::transport::watchdog::InFlight;

/// What a body takes while it is passed on, with its connection to the upstream.
const STREAMING_BYTES: usize = 128 << 10;
const MAX_DISCARDED_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

/// The default is no body, which allocates nothing.
#[derive(Default)]
pub struct RequestBody(Option<Box<Parts>>);

/// In the order in which they are passed on.
struct Parts {
    account: Account,
    read_ahead: Bytes,
    unread: Option<Unread>,
    trailers: Option<HeaderMap>,
}

struct Unread {
    body: Incoming,
    /// Present while the client waits for `100 Continue`, which hyper sends at the first read.
    answered: Option<oneshot::Receiver<()>>,
    _held: (InFlight, Share),
}

impl RequestBody {
    /// `answered` is for a client that expects `100 Continue`. It must end when the response is
    /// ready, and it is dropped if the client is asked for the body before that.
    pub fn new(
        head: &HeaderMap,
        Inbound { body, upload }: Inbound,
        answered: Option<oneshot::Receiver<()>>,
    ) -> Result<Self, NoRoom> {
        let Some((in_flight, account)) = upload else { return Ok(Self::default()) };
        let share = account.share_for_waiting(head, STREAMING_BYTES)?;
        let unread = Some(Unread { body, answered, _held: (in_flight, share) });
        Ok(Self(Some(Box::new(Parts {
            account,
            read_ahead: Bytes::new(),
            unread,
            trailers: None,
        }))))
    }

    pub fn awaits_continue(&self) -> bool {
        let unread = self.0.as_ref().and_then(|parts| parts.unread.as_ref());
        unread.is_some_and(|unread| unread.answered.is_some())
    }

    /// Gives the whole body, or `None` if it is longer than `max_bytes`. Either way, all of it is
    /// still passed on. The client may pause for up to `stall_timeout`.
    pub async fn read_ahead(
        &mut self,
        max_bytes: usize,
        stall_timeout: Duration,
    ) -> Result<Option<Bytes>, Problem> {
        if self.size_hint().lower() > max_bytes as u64 {
            return Ok(None);
        }
        let Some(parts) = &mut self.0 else { return Ok(Some(Bytes::new())) };
        let Some(Unread { body, .. }) =
            parts.unread.as_ref().filter(|_| parts.read_ahead.is_empty())
        else {
            return Ok((parts.read_ahead.len() <= max_bytes).then(|| parts.read_ahead.clone()));
        };
        let mut buffer =
            parts.account.buffer(body.size_hint().exact().map_or(max_bytes, |it| it as usize));
        while buffer.as_ref().len() <= max_bytes {
            let next = timeout(stall_timeout, poll_fn(|cx| parts.poll_client(cx)));
            let Some(frame) = next.await.map_err(|_| late_body())? else { break };
            match frame.map_err(|_| broken_body())?.into_data() {
                Ok(data) => buffer.push(&data)?,
                Err(frame) => parts.trailers = frame.into_trailers().ok(),
            }
        }
        parts.read_ahead = buffer.into_bytes();
        Ok((parts.read_ahead.len() <= max_bytes).then(|| parts.read_ahead.clone()))
    }

    /// Puts `text` in place of a `range` of a body that was read ahead. Gives the new length.
    pub fn splice(&mut self, range: Range<usize>, text: &[u8]) -> Result<usize, NoRoom> {
        let Some(parts) = &mut self.0 else { return Ok(0) };
        let pieces = [&parts.read_ahead[..range.start], text, &parts.read_ahead[range.end..]];
        let length = pieces.iter().map(|piece| piece.len()).sum();
        let mut buffer = parts.account.buffer(length);
        pieces.into_iter().try_for_each(|piece| buffer.push(piece))?;
        (parts.read_ahead, parts.trailers) = (buffer.into_bytes(), None);
        Ok(length)
    }

    /// The body, if it has all been read ahead and has no trailers.
    pub fn whole(&self) -> Option<Bytes> {
        let Some(parts) = &self.0 else { return Some(Bytes::new()) };
        (parts.unread.is_none() && parts.trailers.is_none()).then(|| parts.read_ahead.clone())
    }
}

pub fn broken_body() -> Problem {
    Problem::bad_request("the request's body is cut short or malformed")
}

pub fn late_body() -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the rest of the request's body did not come")
}

impl Parts {
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(unread) = &mut self.unread else { return Poll::Ready(None) };
        unread.answered = None;
        let frame = ready!(Pin::new(&mut unread.body).poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) || unread.body.is_end_stream() {
            self.unread = None;
        }
        Poll::Ready(frame)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(parts) = &mut self.0 else { return Poll::Ready(None) };
        if !parts.read_ahead.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(take(&mut parts.read_ahead)))));
        }
        let frame = ready!(parts.poll_client(cx));
        Poll::Ready(frame.or_else(|| parts.trailers.take().map(Frame::trailers).map(Ok)))
    }

    fn is_end_stream(&self) -> bool {
        self.whole().is_some_and(|bytes| bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(parts) = &self.0 else { return SizeHint::with_exact(0) };
        let rest = parts.unread.as_ref().map_or(Some(0), |unread| unread.body.size_hint().exact());
        match rest.filter(|_| parts.trailers.is_none()) {
            Some(rest) => SizeHint::with_exact(rest.saturating_add(parts.read_ahead.len() as u64)),
            None => SizeHint::default(),
        }
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(unread) = self.unread.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(DISCARD_TIMEOUT, discard(unread)));
        }
    }
}

async fn discard(mut unread: Unread) {
    // A read before the response would ask for the body. Some clients send it without being asked.
    if let Some(answered) = unread.answered.take() {
        let _ = answered.await;
    }
    let mut discarded = 0;
    while discarded <= MAX_DISCARDED_BYTES
        && let Some(Ok(frame)) = unread.body.frame().await
    {
        discarded += frame.data_ref().map_or(0, Bytes::len);
    }
}
