use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};

use crate::Meters;

type BoxError = Box<dyn Error + Send + Sync>;

pin_project_lite::pin_project! {
    /// The inner service's body, or one that the middleware made.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        pub(super) either: Either<B, Full<Bytes>>,
        // Holds the request's slots until the body ends or is dropped.
        pub(super) meters: Meters,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = self.project();
        let frame = ready!(this.either.as_mut().poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) || this.either.is_end_stream() {
            *this.meters = Meters::default();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.either.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.either.size_hint()
    }
}

/// An empty body, as other middleware needs for responses of its own.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { either: Either::Right(Full::default()), meters: Meters::default() }
    }
}
