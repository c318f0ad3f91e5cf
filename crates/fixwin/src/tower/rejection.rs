//! The responses that the middleware makes itself.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// A request that cannot be counted.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(
        "fixwin cannot limit by address, because the server supplies none. With axum, serve \
         into_make_service_with_connect_info::<SocketAddr>(); otherwise call RateLimitLayer::peer_address."
    )]
    NoPeerAddress,
    #[error("header.{0} has two different values, and a rule counts by it; send one")]
    TwoValues(HeaderName),
}

impl Rejection {
    pub fn response(&self, request: &Parts) -> Response<String> {
        let status = match self {
            Self::TwoValues(_) => StatusCode::BAD_REQUEST,
            Self::NoPeerAddress => {
                tracing::error!("{self}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let message = self.to_string();
        grpc_error(request, status, &message).unwrap_or_else(|| {
            let mut response = Response::new(format!("{{\"message\":\"{message}\"}}\n"));
            *response.status_mut() = status;
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
        })
    }
}

/// The same error as gRPC tells it, if the request is gRPC: a 200 with no body.
pub(super) fn grpc_error(
    request: &Parts,
    status: StatusCode,
    message: &str,
) -> Option<Response<String>> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let content_type = request
        .headers
        .get(CONTENT_TYPE)
        .filter(|kind| kind.as_bytes().starts_with(b"application/grpc"))?;
    // A proxy that asks on a client's behalf passes its headers on, and would take the 200 for a yes.
    let is_web = content_type.as_bytes().starts_with(b"application/grpc-web");
    if request.method != Method::POST || !(is_web || request.version == Version::HTTP_2) {
        return None;
    }
    let code = match status {
        StatusCode::BAD_REQUEST => "3",
        StatusCode::TOO_MANY_REQUESTS => "8",
        StatusCode::SERVICE_UNAVAILABLE => "14",
        _ => "13",
    };
    let response =
        Response::builder().header(CONTENT_TYPE, content_type).header("grpc-status", code);
    response
        .header("grpc-message", utf8_percent_encode(message, ESCAPED).to_string())
        .body(String::new())
        .ok()
}
