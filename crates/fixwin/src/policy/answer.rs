//! A decision on a plan, as an HTTP client is told it.

use http::header::{CONTENT_TYPE, ORIGIN, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::Plan;
use super::refusal::Refusal;
use crate::Decision;
use crate::http::{Answer, grpc};

impl Plan {
    /// The whole response to a refused request, as the policy's `refusal` words it. `None` if the
    /// request was allowed.
    ///
    /// The request's headers say whether it needs CORS headers, or an error in gRPC's form.
    pub fn refusal_for(
        &self,
        decision: &Decision,
        request: &HeaderMap,
    ) -> Option<Response<String>> {
        if decision.is_allowed() {
            return None;
        }
        let refusing = decision.refusing_charge().and_then(|index| self.charges.get(index));
        let of_rule = refusing.and_then(|charge| charge.rule.refusal.as_ref());
        let wording = of_rule.or(self.refusal.as_ref());
        let url = wording.and_then(|wording| wording.documentation_url.as_deref());

        self.with_answer(decision, |answer| {
            let url = url.unwrap_or(Answer::DOCUMENTATION_URL);
            let mut response = answer.refusal_linking_to(url, &self.headers)?;
            answer.expose_headers(&self.headers, response.headers_mut());
            if let Some(charge) = refusing.filter(|it| it.required_attribute().is_some()) {
                blame_the_request(charge.lacks_token, &mut response);
            }
            let cause = response.status();
            if let Some(wording) = wording {
                reword(wording, answer, request, &mut response);
            }
            if grpc::is_grpc(request) {
                grpc::rewrite_error(request, cause, &answer.message()?, &mut response);
            }
            Some(response)
        })
    }

    /// Sets the rate limit headers, in the styles that the policy names.
    pub fn write_headers(&self, decision: &Decision, headers: &mut HeaderMap) {
        self.with_answer(decision, |answer| answer.write_headers(&self.headers, headers));
    }

    /// Lets scripts on other origins read the rate limit headers.
    pub fn expose_headers(&self, decision: &Decision, headers: &mut HeaderMap) {
        self.with_answer(decision, |answer| answer.expose_headers(&self.headers, headers));
    }

    /// Lends `read` the status, message and time to retry, for a response of your own.
    pub fn with_answer<T>(&self, decision: &Decision, read: impl FnOnce(&Answer<'_>) -> T) -> T {
        let charges = self.store_charges();
        let answer = Answer::new(&charges, decision);
        read(&self.required_attribute(decision).map_or(answer, |name| answer.missing(name)))
    }

    /// The attribute for lack of which the request was refused.
    pub(crate) fn required_attribute(&self, decision: &Decision) -> Option<&str> {
        self.charges.get(decision.refusing_charge()?)?.required_attribute()
    }
}

/// A client that gets a 429 waits and tries again, where it should mend its request or its token.
fn blame_the_request(lacks_token: bool, response: &mut Response<String>) {
    *response.status_mut() = StatusCode::BAD_REQUEST;
    if lacks_token {
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
}

fn reword(
    wording: &Refusal,
    answer: &Answer<'_>,
    request: &HeaderMap,
    response: &mut Response<String>,
) {
    if let Some(origins) = &wording.allow_origins {
        origins.write_headers(request.get(ORIGIN), response.headers_mut());
    }
    // A block or an outage keeps its own status and message, so that it is not taken for a limit.
    if answer.status() != StatusCode::TOO_MANY_REQUESTS {
        return;
    }
    *response.status_mut() = wording.status.unwrap_or(response.status());
    if let Some(content_type) = &wording.content_type {
        response.headers_mut().insert(CONTENT_TYPE, content_type.clone());
    }
    if let Some(template) = &wording.body
        && let (rule, Some(usage)) = answer.refusing_rule()
    {
        *response.body_mut() = template.render(&rule, usage, answer.retry_after_secs());
    }
}
