//! Which front end answers which path on the API listener.

use std::net::IpAddr;
use std::sync::Arc;

use http::{Request, StatusCode};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::envoy::{self, Envoy};
use super::node::Node;
use super::reply::{self, AnyReply, Problem, Reply};
use super::request::{json_body, require_get};
use super::transport::Inbound;
use super::{admin, api, forward_auth, health, idempotency, pages};

pub struct Routes {
    pub node: Arc<Node>,
    pub envoy: Arc<Envoy>,
    pub admin: Arc<admin::Routes>,
}

impl Routes {
    pub async fn answer(self: Arc<Self>, request: Request<Inbound>, peer: IpAddr) -> AnyReply {
        let node = &self.node;
        let head = |request: Request<Inbound>| request.into_parts().0;
        reply::whole(match request.uri().path() {
            "/v1/auth" => forward_auth::standard(node, head(request), peer).await,
            "/v1/auth/nginx" => forward_auth::nginx(node, head(request), peer).await,
            "/v1/auth/ingress-nginx" => {
                forward_auth::ingress_nginx(node, head(request), peer).await
            }
            path if is_below(forward_auth::ENVOY_PREFIX, path) => {
                forward_auth::envoy(node, head(request), peer).await
            }
            "/v1/check" if !request.headers().contains_key(idempotency::KEY) => {
                match json_body(request).await {
                    Ok(body) => api::check(node, body).await.unwrap_or_else(Problem::into_reply),
                    Err(problem) => problem.into_reply(),
                }
            }
            // Boxed, so that a decision does not carry the state of every other route.
            _ => match Box::pin(self.other_routes(request)).await {
                Ok(reply) => return reply,
                Err(problem) => problem.into_reply(),
            },
        })
    }

    async fn other_routes(&self, request: Request<Inbound>) -> Result<AnyReply, Problem> {
        let node = &self.node;
        let outcome = match request.uri().path() {
            "/v1/check" => {
                let check = async |node: Arc<Node>, body| api::check(&node, body).await;
                idempotency::once(node, request, api::REPEAT_MEMORY, check).await
            }
            "/v1/peek" => api::peek(node, json_body(request).await?).await,
            "/v1/refund" => api::refund(node, json_body(request).await?).await,
            "/v1/settle" => api::settle(node, json_body(request).await?).await,
            "/json" => envoy::json::should_limit(&self.envoy, json_body(request).await?).await,
            "/healthcheck" => require_get(&request).map(|()| health::envoy_readiness(node)),
            "/healthz" => require_get(&request).map(|()| health::liveness()),
            "/readyz" => require_get(&request).map(|()| health::readiness(node)),
            "/metrics" => require_get(&request).map(|()| health::metrics(node)),
            "/openapi.json" => require_get(&request).map(|()| openapi_document()),
            "/playground/" => {
                require_get(&request).map(|()| pages::playground::redirect(request.uri().query()))
            }
            "/playground/run" => {
                require_get(&request)?;
                pages::playground::run(request.uri().query().unwrap_or_default()).await
            }
            path if let Some(route) = admin::Route::at(path) => {
                return Box::pin(self.admin.answer(node, route, request)).await;
            }
            path if let Some(page) = pages::find(path) => require_get(&request).map(|()| page),
            _ => {
                Err(Problem::new(StatusCode::NOT_FOUND, "no such route; /openapi.json lists them"))
            }
        };
        outcome.map(reply::whole)
    }
}

fn is_below(prefix: &str, path: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('/'))
}

#[derive(OpenApi)]
#[openapi(
    info(title = "fixwin", description = "A fixed window counter rate limiter."),
    paths(
        api::check,
        api::peek,
        api::refund,
        api::settle,
        admin::adjustments::create,
        admin::adjustments::list,
        admin::adjustments::delete,
        admin::audit::list,
        admin::limits::set_limits,
        admin::counters::lookup,
        admin::counters::history,
        admin::counters::reset,
        admin::explain::explain,
        admin::usage::export,
        admin::customer::customer,
        forward_auth::standard,
        forward_auth::nginx,
        forward_auth::ingress_nginx,
        forward_auth::envoy,
        health::liveness,
        health::readiness,
        health::metrics,
        envoy::json::should_limit,
        health::envoy_readiness,
    )
)]
struct Api;

/// Generated from the handlers' own annotations and types.
fn openapi_document() -> Reply {
    let mut document = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin", bearer);
    reply::json(StatusCode::OK, &document)
}
