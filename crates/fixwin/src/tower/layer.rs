use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::ConnectInfo;
use http::request::Parts;
use http::{Extensions, Response};
use tower_layer::Layer;

use super::rejection::Rejection;
use super::{Per, RateLimit};
use crate::http::{Answer, HeaderStyle, TrustedProxies};
use crate::{Backend, Rule};

type RefusalFn = dyn Fn(&Answer<'_>) -> Response<String> + Send + Sync;
type PeerFn = dyn Fn(&Extensions) -> Option<SocketAddr> + Send + Sync;

/// Limits the requests of a service by any number of rules, spent together or not at all.
///
/// See the [module's example](super).
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer {
    pub(super) backend: Backend,
    pub(super) rules: Vec<(Rule, Per)>,
    pub(super) styles: Vec<HeaderStyle>,
    pub(super) cost: Arc<dyn Fn(&Parts) -> u64 + Send + Sync>,
    pub(super) refusal: Option<Arc<RefusalFn>>,
    trusted_proxies: TrustedProxies,
    peer_address: Arc<PeerFn>,
}

impl RateLimitLayer {
    /// A layer with no rules yet, that counts in a [`MemoryStore`](crate::MemoryStore), a
    /// `RedisStore` or a [`Backend`].
    pub fn new(store: impl Into<Backend>) -> Self {
        Self {
            backend: store.into(),
            rules: Vec::new(),
            styles: vec![HeaderStyle::GitHub],
            cost: Arc::new(|_| 1),
            refusal: None,
            trusted_proxies: TrustedProxies::default(),
            peer_address: Arc::new(|known| {
                known.get::<ConnectInfo<SocketAddr>>().map(|info| info.0).or(known.get().copied())
            }),
        }
    }

    /// Adds a rule.
    pub fn rule(mut self, rule: Rule, per: Per) -> Self {
        self.rules.push((rule, per));
        self
    }

    /// Sets what a request costs under every rule: 1 by default.
    pub fn cost(self, cost: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        Self { cost: Arc::new(cost), ..self }
    }

    /// Sets which response headers are sent: GitHub's by default.
    pub fn headers(self, styles: impl IntoIterator<Item = HeaderStyle>) -> Self {
        Self { styles: styles.into_iter().collect(), ..self }
    }

    /// Sets whose `X-Forwarded-For` [`Per::address`] believes: nobody's by default.
    pub fn trusted_proxies(self, trusted_proxies: TrustedProxies) -> Self {
        Self { trusted_proxies, ..self }
    }

    /// Makes the response to a refused request. The rate limit headers are added to it.
    pub fn refusal(
        self,
        refusal: impl Fn(&Answer<'_>) -> Response<String> + Send + Sync + 'static,
    ) -> Self {
        Self { refusal: Some(Arc::new(refusal)), ..self }
    }

    /// Sets where the peer's address is found. By default it is axum's `ConnectInfo<SocketAddr>`, or
    /// a plain `SocketAddr`, in the request's extensions. For tonic:
    ///
    /// ```
    /// # let layer = fixwin::tower::RateLimitLayer::new(fixwin::MemoryStore::new());
    /// use tonic::transport::server::TcpConnectInfo;
    ///
    /// let layer = layer.peer_address(|extensions| extensions.get::<TcpConnectInfo>()?.remote_addr());
    /// ```
    pub fn peer_address(
        self,
        find: impl Fn(&Extensions) -> Option<SocketAddr> + Send + Sync + 'static,
    ) -> Self {
        Self { peer_address: Arc::new(find), ..self }
    }

    pub(super) fn client_address(&self, request: &Parts) -> Result<IpAddr, Rejection> {
        let peer = (self.peer_address)(&request.extensions).ok_or(Rejection::NoPeerAddress)?;
        Ok(self.trusted_proxies.client(peer.ip(), &request.headers).address)
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, layer: Arc::new(self.clone()) }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").field("rules", &self.rules).finish_non_exhaustive()
    }
}
