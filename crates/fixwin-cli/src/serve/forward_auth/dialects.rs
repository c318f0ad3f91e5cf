//! Each proxy describes the request in its own way. These functions restate it in the `X-Forwarded-*`
//! headers, and so overwrite any that the client sent and the proxy passed on.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::source::{FORWARDED_HOST, FORWARDED_METHOD, FORWARDED_URI};
use crate::serve::reply::Problem;

/// What Envoy puts before the request's own path.
pub const ENVOY_PREFIX: &str = "/v1/auth/envoy";

const ORIGINAL_METHOD: HeaderName = HeaderName::from_static("x-original-method");
const ORIGINAL_URL: HeaderName = HeaderName::from_static("x-original-url");
const SENT_FROM: HeaderName = HeaderName::from_static("x-sent-from");

pub fn from_ingress_nginx(mut headers: HeaderMap) -> Result<HeaderMap, Problem> {
    const MISSING: &str = "/v1/auth/ingress-nginx needs X-Original-URL and X-Original-Method, as \
        ingress-nginx sends them; for plain nginx use /v1/auth/nginx";
    let [Some(method), Some(url)] =
        [ORIGINAL_METHOD, ORIGINAL_URL].map(|name| headers.get(name).cloned())
    else {
        // nginx does not show the answer's body to anyone.
        tracing::warn!("{MISSING}");
        return Err(Problem::bad_request(MISSING));
    };
    let (host, target) = split_url(url.as_bytes())
        .ok_or_else(|| Problem::bad_request("the request's host cannot be told from its path"))?;
    restate(&mut headers, method.as_bytes(), host, target)?;
    Ok(headers)
}

/// Envoy's call has the request's own method and host.
pub fn from_envoy(call: Parts) -> Result<HeaderMap, Problem> {
    let Parts { method, uri, mut headers, .. } = call;
    let target = uri.path_and_query().and_then(|it| it.as_str().strip_prefix(ENVOY_PREFIX));
    let host_header = headers.get(HOST).cloned();
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    let host = authority.or(host_header.as_ref().map(HeaderValue::as_bytes));
    let [method, target] = [method.as_str(), target.unwrap_or_default()].map(str::as_bytes);
    restate(&mut headers, method, host.unwrap_or_default(), target)?;
    Ok(headers)
}

/// These headers need no restating, unless ingress-nginx has left them to the client.
pub fn as_forwarded(headers: HeaderMap) -> Result<HeaderMap, Problem> {
    const WRONG_ROUTE: &str = "ingress-nginx would let clients choose the path that rules see on this route; end its auth-url in /v1/auth/ingress-nginx";
    if headers.get(SENT_FROM).is_some_and(|sender| sender == "nginx-ingress-controller") {
        tracing::warn!("{WRONG_ROUTE}");
        return Err(Problem::bad_request(WRONG_ROUTE));
    }
    Ok(headers)
}

/// The host and the target of a URL that nginx has glued together from the client's `Host` and
/// target. A `?` or `#` before the first slash may come from either, so that URL has no one reading.
fn split_url(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = &url[memchr::memmem::find(url, b"://")? + "://".len()..];
    let (host, target) = rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest)?);
    target.starts_with(b"/").then_some((host, target))
}

fn restate(
    headers: &mut HeaderMap,
    method: &[u8],
    host: &[u8],
    target: &[u8],
) -> Result<(), Problem> {
    for (name, value) in
        [(FORWARDED_METHOD, method), (FORWARDED_HOST, host), (FORWARDED_URI, target)]
    {
        let value = HeaderValue::from_bytes(value)
            .map_err(|_| Problem::bad_request("the request's target has a control character"))?;
        headers.insert(name, value);
    }
    Ok(())
}
