//! A proxy asks whether to let a request through.

mod auth_request;
mod dialects;
mod source;

use std::net::IpAddr;

use http::request::Parts;
use http::{HeaderMap, HeaderName, Response, StatusCode};
use http_body_util::Full;
use utoipa::ToSchema;

pub use self::dialects::ENVOY_PREFIX;
use self::source::Forwarded;
use super::node::Node;
use super::reply::{Message, Problem, Reply};

/// For the app to settle the request with, if a rule has a meter or `free_statuses`.
const RECEIPT: HeaderName = HeaderName::from_static("x-fixwin-receipt");

/// A refusal, as GitHub's API words one.
#[derive(ToSchema)]
#[expect(dead_code, reason = "the engine writes the body; this only describes it for OpenAPI")]
struct RefusalBody {
    message: String,
    documentation_url: String,
}

/// Forward auth for Traefik and Caddy, which relay any refusal to the client as it is.
///
/// Any method. The original request is in X-Forwarded-Method, -Uri, -Host, -For and the other headers.
#[utoipa::path(get, path = "/v1/auth", responses(
    (status = 200, description = "Allowed"),
    (status = 429, description = "Refused", body = RefusalBody),
    (status = 403, description = "Blocked", body = RefusalBody),
    (status = 503, description = "Refused because the store is down", body = RefusalBody),
    (status = 400, description = "A key has two different values", body = Message),
))]
pub async fn standard(node: &Node, call: Parts, proxy: IpAddr) -> Reply {
    answer(node, dialects::as_forwarded(call.headers), proxy).await.map(Full::from)
}

/// Forward auth for nginx's auth_request.
///
/// nginx turns any refusal but 401 and 403 into a 500, and hangs up on an answer with a body. So the
/// refusal is in X-Fixwin-Status, X-Fixwin-Content-Type and X-Fixwin-Body.
#[utoipa::path(get, path = "/v1/auth/nginx", responses(
    (status = 204, description = "Allowed"),
    (status = 403, description = "Refused"),
))]
pub async fn nginx(node: &Node, call: Parts, proxy: IpAddr) -> Reply {
    auth_request::reply(answer(node, dialects::as_forwarded(call.headers), proxy).await)
}

/// Forward auth for ingress-nginx's auth-url, answered as /v1/auth/nginx answers.
///
/// The original request is in X-Original-URL, X-Original-Method, X-Forwarded-For and the other headers.
#[utoipa::path(get, path = "/v1/auth/ingress-nginx", responses(
    (status = 204, description = "Allowed"),
    (status = 403, description = "Refused, or the call does not describe a request"),
))]
pub async fn ingress_nginx(node: &Node, call: Parts, proxy: IpAddr) -> Reply {
    auth_request::reply(answer(node, dialects::from_ingress_nginx(call.headers), proxy).await)
}

/// Forward auth for Envoy's HTTP ext_authz, with /v1/auth/envoy as its path_prefix.
///
/// Any method. The original request has the call's method, host and headers, and the rest of its path.
#[utoipa::path(get, path = "/v1/auth/envoy/{path}",
    params(("path" = String, Path, description = "The original path, which may hold slashes")),
    responses(
        (status = 200, description = "Allowed"),
        (status = 429, description = "Refused, also because the store is down", body = RefusalBody),
        (status = 403, description = "Blocked", body = RefusalBody),
        (status = 400, description = "A key has two different values", body = Message),
    ),
)]
pub async fn envoy(node: &Node, call: Parts, proxy: IpAddr) -> Reply {
    let mut answer = answer(node, dialects::from_envoy(call), proxy).await;
    // Envoy takes a 5xx for our failure, and `failure_mode_allow` would let the request through.
    if answer.status().is_server_error() {
        *answer.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    answer.map(Full::from)
}

/// What the client is to be told about the request that `X-Forwarded-*` headers describe.
async fn answer(
    node: &Node,
    described: Result<HeaderMap, Problem>,
    proxy: IpAddr,
) -> Response<String> {
    let mut headers = match described {
        Ok(headers) => headers,
        Err(problem) => return problem.into_response(),
    };
    let planner = node.engine.planner();
    let trusted = planner.policy().trusted_proxies();
    let plan = match planner.plan(&Forwarded { headers: &headers, proxy, trusted }) {
        Ok(plan) => plan,
        Err(error) => return Problem::from(error).into_response(),
    };
    let decision = node.engine.decide(&plan).await;
    if let Some(refusal) = plan.refusal_for(&decision, &headers) {
        return refusal;
    }
    // Reusing the request's header map saves an allocation.
    headers.clear();
    plan.write_headers(&decision, &mut headers);
    let receipt = plan.is_corrected_later(&decision).then(|| plan.receipt(&decision)).flatten();
    headers.extend(receipt.and_then(|it| Some((RECEIPT, it.to_string().try_into().ok()?))));
    let mut allowed = Response::default();
    *allowed.headers_mut() = headers;
    allowed
}
