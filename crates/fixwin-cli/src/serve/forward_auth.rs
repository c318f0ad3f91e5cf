//! A proxy asks whether to let a request through.

use std::net::IpAddr;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};

use super::http_source::Forwarded;
use super::node::Node;
use super::reply::{self, Problem, Reply};
use crate::policy::Request;

/// For Traefik and Caddy, which relay any refusal to the client as it is.
pub async fn standard(
    node: &Node,
    mut headers: HeaderMap,
    proxy: IpAddr,
) -> Result<Reply, Problem> {
    let policy = node.policy();
    let source = Forwarded { headers: &headers, proxy, trusted: &policy.trusted_proxies };
    let plan = policy.plan(&Request::read(&policy, &source), 1)?;
    let verdict = node.check(&policy, plan).await;
    Ok(verdict.refusal().unwrap_or_else(|| {
        // The request's map has room already, and hyper hands it on to the next request.
        let mut reply = reply::empty(StatusCode::OK);
        headers.clear();
        *reply.headers_mut() = headers;
        verdict.with_headers(reply)
    }))
}

/// nginx turns any refusal but 401 and 403 into a 500, and hangs up on an answer with a body.
pub async fn nginx(node: &Node, headers: HeaderMap, proxy: IpAddr) -> Reply {
    let (mut head, _body) =
        standard(node, headers, proxy).await.unwrap_or_else(Problem::into_reply).into_parts();
    head.status =
        if head.status.is_success() { StatusCode::NO_CONTENT } else { StatusCode::FORBIDDEN };
    head.headers.remove(CONTENT_TYPE);
    Reply::from_parts(head, Default::default())
}
