//! What every route asks of a request: the right method, a valid query, and a JSON body of bounded size.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use fixwin::http::host_of;
use futures_util::FutureExt;
use http::header::{ALLOW, ORIGIN};
use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use serde::de::DeserializeOwned;

use super::reply::Problem;
use super::transport::Inbound;
use crate::number;

const DEFAULT_PAGE: u64 = 100;
const MAX_PAGE: u64 = 1000;
const MAX_BODY_BYTES: usize = 128 << 10;
/// What a request takes while it waits for its body.
const WAITING_BYTES: usize = 16 << 10;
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
pub async fn json_body<T: DeserializeOwned>(request: Request<Inbound>) -> Result<T, Problem> {
    parse_json(&posted_body(request).await?)
}

pub async fn posted_body(request: Request<Inbound>) -> Result<Bytes, Problem> {
    body_of("POST", request, MAX_BODY_BYTES).await
}

pub async fn body_of(
    method: &'static str,
    request: Request<Inbound>,
    max_bytes: usize,
) -> Result<Bytes, Problem> {
    if request.method() != method {
        return Err(wrong_method(method));
    }
    require_same_origin(&request)?;
    let (head, body) = request.into_parts();
    read_body(&head.headers, body, max_bytes).await
}

/// The parameters of a query string. An error names the bad one.
pub fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T, Problem> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| Problem::bad_request(error.to_string()))
}

/// The `count` of a query. It comes as text, so that it may have separators, as in `1_000`.
pub fn page_size(count: Option<String>) -> Result<usize, Problem> {
    let count = count.map_or(Ok(DEFAULT_PAGE), |text| number::whole(&text, 1..=MAX_PAGE));
    Ok(count.map_err(|cause| Problem::bad_request(format!("count: {cause}")))? as usize)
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

/// All of a body that is small enough for the budget, and comes in time.
pub async fn read_body(
    head: &HeaderMap,
    body: Inbound,
    max_bytes: usize,
) -> Result<Bytes, Problem> {
    let Inbound { mut body, upload } = body;
    let Some((_, account)) = upload else { return Ok(Bytes::new()) };
    let data = |frame: hyper::Result<Frame<Bytes>>| {
        let unreadable =
            |error| Problem::bad_request(format!("the body could not be read: {error}"));
        frame.map(|frame| frame.into_data().unwrap_or_default()).map_err(unreadable)
    };
    let mut piece =
        body.frame().now_or_never().flatten().map(data).transpose()?.unwrap_or_default();
    // Most bodies come whole with their head, and need no timer and no share.
    if body.is_end_stream() && piece.len() <= max_bytes {
        return Ok(piece);
    }
    let rest = async {
        let _share = account.share_for_waiting(head, WAITING_BYTES)?;
        let mut buffer = account.buffer(max_bytes);
        while buffer.as_ref().len() + piece.len() <= max_bytes {
            buffer.push(&std::mem::take(&mut piece))?;
            let Some(frame) = body.frame().await else { return Ok(buffer.into_bytes()) };
            piece = data(frame)?;
        }
        Err(too_large(max_bytes))
    };
    let late = || {
        Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took more than {BODY_TIMEOUT:?}"),
        )
    };
    Box::pin(tokio::time::timeout(BODY_TIMEOUT, rest)).await.map_err(|_| late())?
}

pub fn too_large(max_bytes: usize) -> Problem {
    let most = ByteSize(max_bytes as u64).to_string().replace(".0 ", " ");
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {most}"))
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
