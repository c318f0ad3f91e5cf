//! `fixwin serve`: the listeners, and the front ends behind them.

mod access;
mod api;
mod connection;
mod forward_auth;
mod http_source;
mod listener;
mod node;
mod pages;
mod playground;
mod receipt;
mod reply;
mod routes;
mod verdict;
mod watchdog;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use fixwin::Backend;

use self::listener::Listener;
use self::node::Node;
use crate::policy::Policy;

pub struct Settings {
    pub listen: SocketAddr,
    pub admin_token: Option<String>,
}

pub async fn run(policy: Policy, backend: Backend, settings: Settings) -> anyhow::Result<()> {
    let api = Listener::bind(settings.listen, "--listen")?;
    for rule in &policy.rules {
        tracing::info!("rule {}: {}", rule.rule.name(), policy.describe(rule)[0]);
    }
    tracing::info!("listening on {}", api.url());
    tracing::info!("playground: {}/playground", api.url());
    tracing::info!("try: curl -i {}/v1/auth", api.url());
    let node = Arc::new(Node::new(policy, backend, &settings));
    api.serve(move |request, peer| routes::answer(node.clone(), request, peer)).await;
    Ok(())
}
