//! The routes that only an operator may call. All of them are guarded here, and nowhere else.

pub mod adjustments;
pub mod audit;
pub mod counters;
pub mod customer;
mod dashboard;
pub mod explain;
mod gate;
pub mod limits;
mod listed;
mod rankings;
mod rules;
pub mod usage;

use std::path::PathBuf;
use std::sync::Arc;

use fixwin::policy::Document;
use http::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;

pub use self::gate::{AdminToken, MIN_TOKEN_CHARS};
use self::gate::{Gate, Operator};
use self::rankings::Rankings;
use super::node::Node;
use super::reply::{self, AnyReply, Problem, Reply};
use super::request::{body_of, json_body, parse_json, require_delete, require_get, wrong_method};
use super::{idempotency, reload};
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
    Ranking,
    Audit,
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
            "/dashboard/top" => Some(Self::Ranking),
            "/v1/audit" => Some(Self::Audit),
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

pub struct Routes {
    gate: Gate,
    rankings: Rankings,
}

impl Routes {
    pub fn start(
        node: &Node,
        token: &AdminToken,
        tokens_file: Option<PathBuf>,
        is_on_loopback: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let gate = Gate::new(token, tokens_file.is_some(), is_on_loopback);
        let routes = Arc::new(Self { gate, rankings: Rankings::default() });
        let Some(path) = tokens_file else { return Ok(routes) };
        let (loaded, target) = (Document::read(&path)?, routes.clone());
        routes.gate.load(&loaded)?;
        // A pipe can be read only once.
        if path.is_file() {
            reload::watch(node, path, loaded, Document::read, move |file| target.gate.load(file))?;
        }
        Ok(routes)
    }

    pub async fn answer(
        &self,
        node: &Arc<Node>,
        route: Route,
        request: Request<Inbound>,
    ) -> Result<AnyReply, Problem> {
        let by = self.gate.admit(&request)?;
        let query = &request.uri().query().unwrap_or_default().to_owned();
        let is_get = require_get(&request);
        let outcome = match route {
            Route::Lookup => counters::lookup(node, json_body(request).await?).await,
            Route::History => counters::history(node, json_body(request).await?).await,
            Route::Explain => explain::explain(node, json_body(request).await?).await,
            Route::Customer => customer::customer(node, json_body(request).await?).await,
            Route::Usage => return is_get.map(|()| usage::export(node, query))?.await,
            Route::DashboardData => Ok(is_get.map(|()| dashboard::data(node, &by))?.await),
            Route::Ranking => is_get.map(|()| self.rankings.answer(node, query))?.await,
            Route::Audit => is_get.map(|()| audit::list(node, query))?.await,
            Route::Adjustments if is_get.is_ok() => adjustments::list(node, query),
            Route::Adjustments if request.method() != Method::POST => {
                Err(wrong_method("GET, HEAD, POST"))
            }
            Route::Adjustments | Route::Adjustment | Route::Limits | Route::Reset => {
                by.require_write()?;
                // A caller that hangs up must not come between a change and its record.
                let (node, hold) = (node.clone(), node.drain.hold());
                let task =
                    tokio::spawn(async move { (change(&node, by, route, request).await, hold).0 });
                task.await.unwrap_or(Err(Problem::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "the change was cut off",
                )))
            }
        };
        outcome.map(reply::whole)
    }
}

async fn change(
    node: &Arc<Node>,
    by: Operator,
    route: Route,
    request: Request<Inbound>,
) -> Result<Reply, Problem> {
    match route {
        Route::Reset => counters::reset(node, &by, json_body(request).await?).await,
        Route::Limits => {
            let name = rule_of_limits(request.uri().path()).unwrap_or_default();
            let body = parse_json(&body_of("PUT", request, limits::MAX_BODY_BYTES).await?)?;
            limits::set_limits(node, &by, &name, body).await
        }
        Route::Adjustment => {
            require_delete(&request)?;
            adjustments::delete(node, &by, request.uri().path().trim_start_matches(ADJUSTMENT))
                .await
        }
        _ => {
            let order = request.headers().get(idempotency::KEY).cloned();
            let create = async move |node: Arc<Node>, body| {
                adjustments::create(&node, &by, order, body).await
            };
            idempotency::once(node, request, adjustments::REPEAT_MEMORY, create).await
        }
    }
}
