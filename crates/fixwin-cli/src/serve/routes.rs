//! Which handler answers which path on the API listener.

use std::mem::take;
use std::net::IpAddr;
use std::sync::Arc;

use http::header::ALLOW;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use serde_json::json;

use super::node::Node;
use super::reply::{self, Problem, Reply};
use super::{access, api, forward_auth, pages, playground};

pub async fn answer(node: Arc<Node>, mut request: Request<Incoming>, peer: IpAddr) -> Reply {
    let outcome = match request.uri().path() {
        "/v1/auth" => forward_auth::standard(&node, take(request.headers_mut()), peer).await,
        "/v1/auth/nginx" => Ok(forward_auth::nginx(&node, take(request.headers_mut()), peer).await),
        // Boxed, so that the future of the routes above stays small.
        _ => Box::pin(other_routes(&node, request)).await,
    };
    outcome.unwrap_or_else(Problem::into_reply)
}

async fn other_routes(node: &Node, request: Request<Incoming>) -> Result<Reply, Problem> {
    match request.uri().path() {
        "/v1/check" => api::check(node, &posted(request).await?).await,
        "/v1/peek" => api::peek(node, &posted(request).await?).await,
        "/v1/refund" => api::refund(node, &posted(request).await?).await,
        "/v1/reset" => {
            node.admin.admit(&request)?;
            api::reset(node, &posted(request).await?).await
        }
        "/healthz" | "/readyz" => {
            got(&request).map(|()| reply::json(StatusCode::OK, &json!({ "status": "ok" })))
        }
        "/playground/run" => {
            got(&request)?;
            playground::run(request.uri().query().unwrap_or_default()).await
        }
        path if let Some(page) = pages::find(path) => got(&request).map(|()| page),
        _ => Err(Problem::new(
            StatusCode::NOT_FOUND,
            "no such route; try POST /v1/check or /v1/auth",
        )),
    }
}

async fn posted(request: Request<Incoming>) -> Result<bytes::Bytes, Problem> {
    if request.method() != Method::POST {
        return Err(wrong_method("POST"));
    }
    access::require_same_origin(&request)?;
    super::wire::read_body(request.into_body()).await
}

fn got(request: &Request<Incoming>) -> Result<(), Problem> {
    if matches!(*request.method(), Method::GET | Method::HEAD) {
        Ok(())
    } else {
        Err(wrong_method("GET, HEAD"))
    }
}

fn wrong_method(allowed: &'static str) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"))
        .with_header(ALLOW, allowed)
}
