//! The gRPC listener's services.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use tonic::body::Body;
use tonic::server::UnaryService;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_server::HealthServer;
use tonic_prost::ProstCodec;
use tower_service::Service;

use super::Envoy;
use super::health::DrainHealth;
use super::proto::{RateLimitRequest, RateLimitResponse};
use crate::serve::request::read_body;
use crate::serve::transport::Inbound;

const METHOD: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub struct Grpc {
    envoy: Arc<Envoy>,
}

impl Grpc {
    pub fn new(envoy: Arc<Envoy>) -> Self {
        Self { envoy }
    }

    pub async fn answer(self: Arc<Self>, request: http::Request<Inbound>) -> http::Response<Body> {
        // tonic would reserve the length that a message declares, and wait for ever.
        let (head, body) = request.into_parts();
        let request = match read_body(&head.headers, body, MAX_MESSAGE_BYTES).await {
            Ok(message) => http::Request::from_parts(head, Full::new(message)),
            Err(problem) => return problem.into_grpc().into_http(),
        };
        if request.uri().path() != METHOD {
            return Box::pin(self.health(request)).await;
        }
        let mut server = tonic::server::Grpc::new(ProstCodec::default())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        server.unary(ShouldRateLimit(&self.envoy), request).await
    }

    /// The health service also answers every unknown method, with UNIMPLEMENTED.
    async fn health(&self, request: http::Request<Full<Bytes>>) -> http::Response<Body> {
        let health = DrainHealth(self.envoy.node.drain.clone());
        let Ok(response) = HealthServer::new(health).call(request).await;
        response
    }
}

struct ShouldRateLimit<'a>(&'a Envoy);

impl<'a> UnaryService<RateLimitRequest> for ShouldRateLimit<'a> {
    type Response = RateLimitResponse;
    type Future =
        Pin<Box<dyn Future<Output = Result<Response<RateLimitResponse>, Status>> + Send + 'a>>;

    fn call(&mut self, request: Request<RateLimitRequest>) -> Self::Future {
        let envoy = self.0;
        Box::pin(async move {
            envoy
                .should_rate_limit(request.get_ref())
                .await
                .map(Response::new)
                .map_err(Status::invalid_argument)
        })
    }
}
