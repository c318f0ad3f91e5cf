//! The routes that only an operator may call. All of them are guarded here, and nowhere else.

pub mod adjustments;
pub mod counters;
pub mod customer;
mod dashboard;
pub mod explain;
mod gate;
pub mod limits;
mod listed;
mod rules;
pub mod usage;

use std::sync::Arc;

use http::{Method, Request};
use percent_encoding::percent_decode_str;

pub use self::gate::{AdminToken, Gate};
use super::idempotency;
use super::node::Node;
use super::reply::{self, AnyReply, Problem};
use super::request::{body_of, json_body, parse_json, require_delete, require_get, wrong_method};
use crate::serve::transport::Inbound;

/// The id follows.
const ADJUSTMENT: &str = "/v1/adjustments/";

#[derive(Clone, Copy)]
pub enum Route {
    Reset,
    Lookup,
    Explain,
    History,
    Limits,
    Usage,
    Customer,
    DashboardData,
    Adjustments,
    Adjustment,
}

impl Route {
    pub fn at(path: &str) -> Option<Self> {
        match path {
            "/v1/reset" => Some(Self::Reset),
            "/v1/lookup" => Some(Self::Lookup),
            "/v1/explain" => Some(Self::Explain),
            "/v1/history" => Some(Self::History),
            "/v1/usage" => Some(Self::Usage),
            "/v1/customer" => Some(Self::Customer),
            "/dashboard/data" => Some(Self::DashboardData),
            "/v1/adjustments" => Some(Self::Adjustments),
            _ if path.starts_with(ADJUSTMENT) => Some(Self::Adjustment),
            _ => rule_of_limits(path).map(|_| Self::Limits),
        }
    }
}

fn rule_of_limits(path: &str) -> Option<String> {
    let name = path.strip_prefix("/v1/rules/")?.strip_suffix("/limits")?;
    Some(percent_decode_str(name).decode_utf8_lossy().into_owned())
}

pub async fn answer(
    node: &Arc<Node>,
    gate: &Gate,
    route: Route,
    request: Request<Inbound>,
) -> Result<AnyReply, Problem> {
    gate.admit(&request)?;
    let outcome = match route {
        Route::Reset => counters::reset(node, json_body(request).await?).await,
        Route::Lookup => counters::lookup(node, json_body(request).await?).await,
        Route::History => counters::history(node, json_body(request).await?).await,
        Route::Limits => {
            let name = rule_of_limits(request.uri().path()).unwrap_or_default();
            let body = parse_json(&body_of("PUT", request, limits::MAX_BODY_BYTES).await?)?;
            limits::set_limits(node, &name, body).await
        }
        Route::Explain => explain::explain(node, json_body(request).await?).await,
        Route::Customer => customer::customer(node, json_body(request).await?).await,
        Route::Adjustments => match *request.method() {
            Method::GET | Method::HEAD => {
                adjustments::list(node, request.uri().query().unwrap_or_default())
            }
            Method::POST => {
                let order = request.headers().get(idempotency::KEY).cloned();
                let create =
                    async |node: Arc<Node>, body| adjustments::create(&node, order, body).await;
                idempotency::once(node, request, adjustments::REPEAT_MEMORY, create).await
            }
            _ => Err(wrong_method("GET, HEAD, POST")),
        },
        Route::Adjustment => {
            require_delete(&request)?;
            adjustments::delete(node, request.uri().path().trim_start_matches(ADJUSTMENT)).await
        }
        Route::Usage => {
            require_get(&request)?;
            return usage::export(node, request.uri().query().unwrap_or_default()).await;
        }
        Route::DashboardData => {
            require_get(&request)?;
            Ok(dashboard::data(node).await)
        }
    };
    outcome.map(reply::whole)
}
