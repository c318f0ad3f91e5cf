use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use http_body_util::Either;
use tower_service::Service;

use super::{RateLimitLayer, ResponseBody};
use crate::Decision;
use crate::http::grpc;
use crate::policy::Plan;

/// The service that [`RateLimitLayer`] makes. It limits in `call`, never in `poll_ready`, so one
/// client's refusal holds up nobody else.
#[derive(Debug, Clone)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) layer: Arc<RateLimitLayer>,
}

type Limited<B> = Response<ResponseBody<B>>;

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Send + 'static,
{
    type Response = Limited<Out>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Limited<Out>, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // `poll_ready` readied this very service and not its clone, so the request takes this one.
        let clone = self.inner.clone();
        let ready = std::mem::replace(&mut self.inner, clone);
        Box::pin(limit(self.layer.clone(), ready, request))
    }
}

async fn limit<S, In, Out>(
    layer: Arc<RateLimitLayer>,
    mut inner: S,
    request: Request<In>,
) -> Result<Limited<Out>, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    let (mut head, body) = request.into_parts();
    let plan = match layer.plan(&head) {
        Ok(plan) => plan,
        Err(rejection) => return Ok(own_response(rejection.response(&head))),
    };
    let mut admission = layer.engine.admit(&plan).await;
    if let Some(refusal) = refusal(&layer, &head, &plan, admission.decision()) {
        return Ok(own_response(refusal));
    }
    head.extensions.insert(admission.decision().clone());
    head.extensions.insert(admission.meters().clone());
    let mut response = inner.call(Request::from_parts(head, body)).await?;
    admission.answered(response.status()).await;
    plan.write_headers(admission.decision(), response.headers_mut());
    plan.expose_headers(admission.decision(), response.headers_mut());
    let mut meters = admission.into_meters();
    if !meters.holds_slot() {
        std::mem::take(&mut meters).finish().await;
    }
    Ok(response.map(|body| ResponseBody { either: Either::Left(body), meters }))
}

/// The response to a refused request. One that was set in code beats the policy's.
fn refusal(
    layer: &RateLimitLayer,
    request: &Parts,
    plan: &Plan,
    decision: &Decision,
) -> Option<Response<String>> {
    let Some(custom) = layer.refusal.as_ref().filter(|_| !decision.is_allowed()) else {
        let refusal = plan.refusal_for(decision, &request.headers)?;
        return Some(grpc::for_client(&request.method, request.version, refusal));
    };
    let mut response = plan.with_answer(decision, |answer| custom(answer));
    plan.write_headers(decision, response.headers_mut());
    plan.expose_headers(decision, response.headers_mut());
    Some(response)
}

fn own_response<B>(response: Response<String>) -> Limited<B> {
    response.map(|body| ResponseBody { either: Either::Right(body.into()), ..Default::default() })
}
