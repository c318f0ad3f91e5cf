//! Errors in the form that gRPC clients read: no body, and the error in the headers.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const STATUS: &str = "grpc-status";

pub fn is_grpc(request: &HeaderMap) -> bool {
    request.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Rewrites `response` for a request that [is gRPC](is_grpc). `cause` picks the error's code.
///
/// The HTTP status stays, because a proxy that asked by forward auth would let a 200 through.
pub fn rewrite_error(
    request: &HeaderMap,
    cause: StatusCode,
    message: &str,
    response: &mut Response<String>,
) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let code = match cause {
        StatusCode::BAD_REQUEST => 3,          // INVALID_ARGUMENT
        StatusCode::UNAUTHORIZED => 16,        // UNAUTHENTICATED
        StatusCode::FORBIDDEN => 7,            // PERMISSION_DENIED
        StatusCode::TOO_MANY_REQUESTS => 8,    // RESOURCE_EXHAUSTED
        StatusCode::SERVICE_UNAVAILABLE => 14, // UNAVAILABLE
        _ => 13,                               // INTERNAL
    };
    response.body_mut().clear();
    let headers = response.headers_mut();
    if let Some(content_type) = request.get(CONTENT_TYPE) {
        headers.insert(CONTENT_TYPE, content_type.clone());
    }
    headers.insert(STATUS, HeaderValue::from(code));
    if let Ok(message) = utf8_percent_encode(message, ESCAPED).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
}

/// Gives a gRPC error the 200 that the protocol asks for, if it goes straight to a gRPC client.
///
/// A forward auth call copies such a client's headers, but it is a GET or HTTP/1.1, which gRPC is not.
pub fn for_client(
    method: &Method,
    version: Version,
    mut error: Response<String>,
) -> Response<String> {
    let headers = error.headers();
    let is_web = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/grpc-web");
    let is_direct = version == Version::HTTP_2 || headers.get(CONTENT_TYPE).is_some_and(is_web);
    if headers.contains_key(STATUS) && method == Method::POST && is_direct {
        *error.status_mut() = StatusCode::OK;
    }
    error
}
