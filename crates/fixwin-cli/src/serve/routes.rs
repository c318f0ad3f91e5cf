//! Which handler answers which path on the API listener.

use std::mem::take;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::ALLOW;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use serde_json::json;

use super::node::Node;
use super::reply::{self, Problem, Reply};
use super::{access, api, dashboard, envoy, forward_auth, observe, openapi, pages, playground};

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
        "/v1/lookup" => {
            node.admin.admit(&request)?;
            api::lookup(node, &posted(request).await?).await
        }
        "/dashboard/data" => {
            got(&request).and_then(|()| node.admin.admit(&request))?;
            Ok(dashboard::data(node).await)
        }
        "/json" => envoy::json::should_limit(node, &posted(request).await?).await,
        "/healthcheck" => got(&request).map(|()| upstream_health(node)),
        "/healthz" => got(&request).map(|()| health()),
        "/readyz" => got(&request).map(|()| readiness(node)),
        "/metrics" => got(&request).map(|()| metrics(node)),
        "/openapi.json" => {
            got(&request).map(|()| reply::json(StatusCode::OK, &openapi::document()))
        }
        "/playground/run" => {
            got(&request)?;
            playground::run(request.uri().query().unwrap_or_default()).await
        }
        path if let Some(page) = pages::find(path) => got(&request).map(|()| page),
        _ => Err(Problem::new(StatusCode::NOT_FOUND, "no such route; /openapi.json lists them")),
    }
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Alive")))]
fn health() -> Reply {
    reply::json(StatusCode::OK, &json!({ "status": "ok" }))
}

/// Whether to send traffic here. A node stays ready while its store is down.
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "Ready"), (status = 503, description = "Draining")))]
fn readiness(node: &Node) -> Reply {
    if node.is_draining.load(Relaxed) {
        return reply::json(StatusCode::SERVICE_UNAVAILABLE, &json!({ "status": "draining" }));
    }
    health()
}

/// Readiness, as envoyproxy/ratelimit words it.
#[utoipa::path(get, path = "/healthcheck", responses((status = 200, description = "OK"), (status = 500, description = "Draining")))]
fn upstream_health(node: &Node) -> Reply {
    if node.is_draining.load(Relaxed) {
        return reply::empty(StatusCode::INTERNAL_SERVER_ERROR);
    }
    reply::content(StatusCode::OK, "text/plain", "OK")
}

/// This node's figures, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics text")))]
fn metrics(node: &Node) -> Reply {
    reply::content(
        StatusCode::OK,
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
        observe::exposition(node),
    )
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
