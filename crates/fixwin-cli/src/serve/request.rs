//! What every route asks of a request: the right method, a valid query, and a JSON body of bounded size.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use fixwin::http::host_of;
use futures_util::FutureExt;
use http::header::{ALLOW, ORIGIN};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use super::reply::Problem;

const MAX_BODY_BYTES: usize = 128 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub fn require_get<B>(request: &Request<B>) -> Result<(), Problem> {
    match *request.method() {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(wrong_method("GET, HEAD")),
    }
}

pub fn require_delete<B>(request: &Request<B>) -> Result<(), Problem> {
    match *request.method() {
        Method::DELETE => require_same_origin(request),
        _ => Err(wrong_method("DELETE")),
    }
}

/// The JSON body of a POST.
pub async fn json_body<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Problem> {
    parse_json(&posted_body(request).await?)
}

pub async fn posted_body(request: Request<Incoming>) -> Result<Bytes, Problem> {
    if request.method() != Method::POST {
        return Err(wrong_method("POST"));
    }
    require_same_origin(&request)?;
    read_body(request.into_body()).await
}

/// The parameters of a query string. An error names the bad one.
pub fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T, Problem> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| Problem::bad_request(error.to_string()))
}

pub fn wrong_method(allowed: &'static str) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"))
        .with_header(ALLOW, allowed)
}

/// A browser lets any web page POST a form to any address, but it names that page in `Origin`.
fn require_same_origin<B>(request: &Request<B>) -> Result<(), Problem> {
    let headers = request.headers();
    let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
    // A page cannot forge this header, and it still holds behind a proxy that rewrites `Host`.
    let browser_says_same = headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
    let origin_host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    let hosts_match = origin_host
        .zip(host_of(request.uri(), headers))
        .is_some_and(|((_scheme, origin), host)| origin.as_bytes().eq_ignore_ascii_case(host));
    if browser_says_same || hosts_match {
        return Ok(());
    }
    Err(Problem::forbidden("Origin: a web page of another origin may not call this API"))
}

async fn read_body(body: Incoming) -> Result<Bytes, Problem> {
    let mut whole = pin!(Limited::new(body, MAX_BODY_BYTES).collect());
    // Most bodies come with their head, and need no timer.
    let outcome = match whole.as_mut().now_or_never() {
        Some(read) => Ok(read),
        None => tokio::time::timeout(BODY_TIMEOUT, whole).await,
    };
    match outcome {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let message = format!("the body is larger than {} KiB", MAX_BODY_BYTES >> 10);
            Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message))
        }
        Ok(Err(error)) => Err(Problem::bad_request(format!("the body could not be read: {error}"))),
        Err(_) => Err(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took more than {BODY_TIMEOUT:?}"),
        )),
    }
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // Without this test, serde would read a JSON array as the fields of a struct, in order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::bad_request("the body must be a JSON object"));
    }
    serde_json::from_slice(body).map_err(|error| {
        // Finding the name of the bad field is slow, so only a bad body is read again for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(body),
        );
        Problem::bad_request(match tracked {
            Err(tracked) if error.is_data() => tracked.to_string(),
            _ => format!("the body is not valid JSON: {error}"),
        })
    })
}
