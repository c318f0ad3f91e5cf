//! Finds a meter's amount in a body that arrives in pieces, in constant memory.

mod events;
pub mod json;
pub mod paths;
mod sum;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use fixwin::policy::text::scaled;
use flate2::write::MultiGzDecoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use self::events::EventScanner;
use self::json::{JsonScanner, Sink};
pub use self::sum::Sum;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A number as a meter counts it: rounded up, and for money in millionths.
pub fn parse_amount(text: &[u8], is_money: bool) -> Option<u64> {
    scaled(str::from_utf8(text).ok()?, if is_money { 6 } else { 0 }).map(|(amount, _)| amount)
}

pub struct BodyScanner<S: Sink> {
    input: Input<S>,
    has_failed: bool,
}

enum Input<S: Sink> {
    Plain(Format<S>),
    Gzip(Box<MultiGzDecoder<Format<S>>>),
}

struct Format<S: Sink> {
    /// What may still come of a byte order mark.
    mark: &'static [u8],
    json: JsonScanner<S>,
    /// Present if the JSON comes in server-sent events.
    events: Option<EventScanner>,
}

impl<S: Sink> BodyScanner<S> {
    /// `None` if `headers` announce a body that cannot be scanned. Plain text is one: a model may
    /// have written all of it. A response with no type has events if the request `is_stream`.
    pub fn new(headers: &HeaderMap, is_stream: bool, json: JsonScanner<S>) -> Option<Self> {
        let content_type = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let content_type =
            content_type.or(is_stream.then_some("text/event-stream"))?.to_ascii_lowercase();
        let events = match content_type.split(';').next()?.trim() {
            "text/event-stream" => Some(EventScanner::default()),
            media_type if media_type.contains("json") => None,
            _ => return None,
        };
        let format = Format { mark: BYTE_ORDER_MARK, json, events };
        let encoding = headers.get(CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
        let input = match encoding.as_deref() {
            None | Some(b"identity") => Input::Plain(format),
            Some(b"gzip") => Input::Gzip(Box::new(MultiGzDecoder::new(format))),
            Some(_) => {
                tracing::warn!("a response's amount goes unread: its Content-Encoding is not gzip");
                return None;
            }
        };
        Some(Self { input, has_failed: false })
    }

    pub fn scan(&mut self, bytes: &[u8]) {
        match &mut self.input {
            Input::Plain(format) => format.scan(bytes),
            Input::Gzip(_) if self.has_failed => {}
            Input::Gzip(decoder) => {
                self.has_failed = decoder.write_all(bytes).and_then(|()| decoder.flush()).is_err();
            }
        }
    }

    pub fn sink(&self) -> &S {
        &self.format().json.sink
    }

    /// Whether the stream has said that it is over.
    pub fn is_done(&self) -> bool {
        self.format().events.as_ref().is_some_and(EventScanner::is_done)
    }

    /// Whether the body could not be decompressed to its end.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn format(&self) -> &Format<S> {
        match &self.input {
            Input::Plain(format) => format,
            Input::Gzip(decoder) => decoder.get_ref(),
        }
    }
}

impl<S: Sink> Format<S> {
    fn scan(&mut self, mut bytes: &[u8]) {
        while !self.mark.is_empty() && !bytes.is_empty() {
            (self.mark, bytes) = if self.mark[0] == bytes[0] {
                (&self.mark[1..], &bytes[1..])
            } else {
                (&[][..], bytes)
            };
        }
        match &mut self.events {
            Some(events) => events.scan(bytes, &mut self.json),
            None => self.json.scan(bytes),
        }
    }
}

impl<S: Sink> Write for Format<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
