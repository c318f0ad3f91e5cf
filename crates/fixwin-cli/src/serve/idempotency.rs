//! `Idempotency-Key`: a repeat of a request gets the first reply, and changes nothing.

use std::sync::Arc;
use std::time::Duration;

use fixwin::{Attempt, Claim};
use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::node::Node;
use super::reply::{self, Problem, Reply};
use super::request::{parse_json, posted_body};
use super::transport::Inbound;

pub const KEY: HeaderName = HeaderName::from_static("idempotency-key");
const MAX_KEY_BYTES: usize = 255;

/// A repeat asks after an attempt that is under way this many times, at pauses that double.
const POLLS: u32 = 9;
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// A reply as the store holds it, in JSON.
#[derive(Serialize, Deserialize)]
struct SavedReply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

/// Answers a POST by `work`. If it has a key, repeats get the same reply for as long as `life`.
pub async fn once<T, F>(
    node: &Arc<Node>,
    request: Request<Inbound>,
    life: Duration,
    work: impl FnOnce(Arc<Node>, T) -> F,
) -> Result<Reply, Problem>
where
    T: DeserializeOwned,
    F: Future<Output = Result<Reply, Problem>> + Send + 'static,
{
    let key = key_of(&request)?;
    let body = posted_body(request).await?;
    let work = work(node.clone(), parse_json(&body)?);
    let Some(key) = key else { return work.await };
    // A client that writes its JSON afresh for a retry may order it otherwise.
    let mut content: Value = parse_json(&body)?;
    content.sort_all_objects();

    // A caller that hangs up is the one most likely to repeat, so the work goes on without it.
    let (node, hold) = (node.clone(), node.drain.hold());
    let task = tokio::spawn(async move {
        let _hold = hold;
        for poll in 0..POLLS {
            match node.engine.attempt(&key, content.to_string().as_bytes()).await? {
                Attempt::First(claim) => return end(claim, work.await, life).await,
                Attempt::Done(json) => return replay(&json).ok_or_else(lost),
                Attempt::OtherRequest => {
                    let message = "Idempotency-Key: it was used with another body";
                    return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, message));
                }
                Attempt::UnderWay => tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(poll)).await,
            }
        }
        let message = "Idempotency-Key: the first request with it is still under way";
        Err(Problem::new(StatusCode::CONFLICT, message).with_header(RETRY_AFTER, "1"))
    });
    task.await.map_err(|_| lost())?
}

/// Each route has keys of its own.
fn key_of<B>(request: &Request<B>) -> Result<Option<Vec<u8>>, Problem> {
    let Some(key) = request.headers().get(KEY) else { return Ok(None) };
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let message = format!("Idempotency-Key: it has from 1 to {MAX_KEY_BYTES} bytes");
        return Err(Problem::bad_request(message));
    }
    Ok(Some([request.uri().path().as_bytes(), b" ", key.as_bytes()].concat()))
}

/// An error has changed nothing, so a repeat may do better.
async fn end(
    claim: Claim,
    outcome: Result<Reply, Problem>,
    life: Duration,
) -> Result<Reply, Problem> {
    let (head, body) = match outcome {
        Ok(reply) if !reply.status().is_server_error() => reply.into_parts(),
        failure => {
            claim.give_up().await;
            return failure;
        }
    };
    let Ok(body) = body.collect().await.map(|body| body.to_bytes());
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let headers = head.headers.iter().map(|(name, it)| (name.to_string(), text(it.as_bytes())));
    let saved =
        SavedReply { status: head.status.as_u16(), headers: headers.collect(), body: text(&body) };
    claim.done(serde_json::to_string(&saved).map_err(|_| lost())?, life).await;
    Ok(Reply::from_parts(head, body.into()))
}

fn replay(json: &str) -> Option<Reply> {
    let SavedReply { status, headers, body } = serde_json::from_str(json).ok()?;
    let mut reply = reply::empty(StatusCode::from_u16(status).ok()?).map(|_| body.into());
    for (name, value) in headers {
        let name = HeaderName::try_from(name).ok()?;
        reply.headers_mut().append(name, HeaderValue::try_from(value).ok()?);
    }
    Some(reply)
}

fn lost() -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "Idempotency-Key: the first reply was lost")
}
