//! Responses, and the one place where an error becomes one.

use std::borrow::Cow;

use bytes::Bytes;
use fixwin::StoreError;
use fixwin::admin::{AdjustError, ExportError};
use fixwin::policy::Ambiguous;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::transport::budget::NoRoom;

pub type Reply = Response<Full<Bytes>>;

/// A [`Reply`], or a response that is made as it is sent. An error aborts that one.
pub type AnyReply = Response<Either<Full<Bytes>, UnsyncBoxBody<Bytes, ExportError>>>;

pub fn whole(reply: Reply) -> AnyReply {
    reply.map(Either::Left)
}

pub fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply
}

pub fn content(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = empty(status).map(|_| Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn json(status: StatusCode, body: &impl Serialize) -> Reply {
    let mut bytes = Vec::with_capacity(512);
    match serde_json::to_writer(&mut bytes, body) {
        Ok(()) => bytes.push(b'\n'),
        Err(_) => return empty(StatusCode::INTERNAL_SERVER_ERROR),
    }
    content(status, "application/json", bytes)
}

/// What happened, in words.
#[derive(Serialize, ToSchema)]
pub struct Message<'a> {
    pub message: &'a str,
}

/// An error that fixwin answers itself.
#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    message: Cow<'static, str>,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into(), header: None }
    }

    pub fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: &'static str) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn with_header(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    /// For a problem with a field that lies within `parent`.
    pub fn within(self, parent: &str) -> Self {
        Self { message: format!("{parent}.{}", self.message).into(), ..self }
    }

    pub fn into_grpc(self) -> tonic::Status {
        match self.status {
            StatusCode::PAYLOAD_TOO_LARGE => tonic::Status::out_of_range(self.message),
            StatusCode::SERVICE_UNAVAILABLE => tonic::Status::unavailable(self.message),
            _ => tonic::Status::invalid_argument(self.message),
        }
    }

    pub fn into_reply(self) -> Reply {
        self.into_response().map(Full::from)
    }

    pub fn into_response(self) -> Response<String> {
        let mut response = Response::new(format!("{}\n", json!({ "message": self.message })));
        *response.status_mut() = self.status;
        let always = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
        for (name, value) in always.into_iter().chain(self.header) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl From<NoRoom> for Problem {
    fn from(_: NoRoom) -> Self {
        let message = "too many bodies are on their way just now; try again";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).with_header(RETRY_AFTER, "1")
    }
}

impl From<Ambiguous> for Problem {
    fn from(error: Ambiguous) -> Self {
        Self::bad_request(error.to_string())
    }
}

impl From<AdjustError> for Problem {
    fn from(error: AdjustError) -> Self {
        match error {
            AdjustError::Invalid(cause) => Self::bad_request(cause),
            AdjustError::Full(cause) => Self::new(StatusCode::CONFLICT, cause),
            AdjustError::Store(error) => error.into(),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store is unavailable: {error}"))
    }
}
