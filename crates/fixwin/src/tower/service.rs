use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use http_body_util::Either;
use tower_service::Service;

use super::rejection::grpc_error;
use super::{RateLimitLayer, ResponseBody};
use crate::http::Answer;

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
        // The one that was polled is ready; its clone may not be.
        let fresh = self.inner.clone();
        Box::pin(limit(self.layer.clone(), std::mem::replace(&mut self.inner, fresh), request))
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
    let own = |response: Response<String>| {
        Ok(response.map(|body| ResponseBody { either: Either::Right(body.into()) }))
    };
    let (mut head, body) = request.into_parts();
    let mut applying = Vec::with_capacity(layer.rules.len());
    for (rule, per) in &layer.rules {
        match per.key_of(&head, &layer) {
            Ok(key) => applying.extend(key.map(|key| (rule, per, key))),
            Err(rejection) => return own(rejection.response(&head)),
        }
    }
    let cost = (layer.cost)(&head);
    let charges: Vec<_> =
        applying.iter().map(|(rule, _, key)| key.charge(rule).cost(cost)).collect();
    let mut decision = layer.backend.check(&charges).await;
    if let Some(refusal) = refusal(&layer, &head, &Answer::new(&charges, &decision)) {
        return own(refusal);
    }

    head.extensions.insert(decision.clone());
    let mut response = inner.call(Request::from_parts(head, body)).await?;
    let status = response.status();
    let refunds =
        decision.undo(&charges, |index| applying[index].1.free_statuses.contains(&status));
    if !refunds.is_empty() {
        // The store logs its outage, and a lost refund is no reason to lose the response.
        let _ = layer.backend.refund(&refunds).await;
    }
    let answer = Answer::new(&charges, &decision);
    answer.write_headers(&layer.styles, response.headers_mut());
    answer.expose_headers(&layer.styles, response.headers_mut());
    Ok(response.map(|body| ResponseBody { either: Either::Left(body) }))
}

fn refusal(
    layer: &RateLimitLayer,
    request: &Parts,
    answer: &Answer<'_>,
) -> Option<Response<String>> {
    let message = answer.message()?;
    let mut response = match &layer.refusal {
        Some(custom) => custom(answer),
        None => grpc_error(request, answer.status(), &message).or_else(|| answer.refusal(&[]))?,
    };
    answer.write_headers(&layer.styles, response.headers_mut());
    answer.expose_headers(&layer.styles, response.headers_mut());
    Some(response)
}
