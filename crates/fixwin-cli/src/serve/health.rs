//! The routes for probes and for Prometheus.

use http::StatusCode;
use serde_json::json;

use super::node::Node;
use super::observe;
use super::reply::{self, Reply};

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", operation_id = "health", responses((status = 200, description = "Alive")))]
pub fn liveness() -> Reply {
    reply::json(StatusCode::OK, &json!({ "status": "ok" }))
}

/// Whether to send traffic here. A node stays ready while its store is down, if it knows the adjustments.
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "Ready"), (status = 503, description = "Draining, or without the adjustments")))]
pub fn readiness(node: &Node) -> Reply {
    if node.drain.has_begun() {
        return reply::json(StatusCode::SERVICE_UNAVAILABLE, &json!({ "status": "draining" }));
    }
    if !node.engine.has_adjustments() {
        let status = "waiting for the store's adjustments";
        return reply::json(StatusCode::SERVICE_UNAVAILABLE, &json!({ "status": status }));
    }
    liveness()
}

/// Readiness, as envoyproxy/ratelimit words it.
#[utoipa::path(get, path = "/healthcheck", operation_id = "upstream_health", responses((status = 200, description = "OK"), (status = 500, description = "Not ready")))]
pub fn envoy_readiness(node: &Node) -> Reply {
    if !readiness(node).status().is_success() {
        return reply::empty(StatusCode::INTERNAL_SERVER_ERROR);
    }
    reply::content(StatusCode::OK, "text/plain", "OK")
}

/// This node's figures, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics text")))]
pub fn metrics(node: &Node) -> Reply {
    reply::content(
        StatusCode::OK,
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
        observe::exposition(&node.metrics, &node.engine, node.decision_log.as_deref()),
    )
}
