//! `/openapi.json`, from the handlers' own annotations and types.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::{api, envoy, forward_auth, routes};

#[derive(OpenApi)]
#[openapi(
    info(title = "fixwin", description = "A fixed window counter rate limiter."),
    paths(
        api::check,
        api::peek,
        api::refund,
        api::lookup,
        api::reset,
        forward_auth::standard,
        forward_auth::nginx,
        routes::health,
        routes::readiness,
        routes::metrics,
        envoy::json::should_limit,
        routes::upstream_health,
    )
)]
struct Api;

pub fn document() -> utoipa::openapi::OpenApi {
    let mut document = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin", bearer);
    document
}
