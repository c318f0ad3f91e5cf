use fixwin::Decision;
use fixwin::http::Answer;
use http::Response;

use super::reply::{self, Reply};
use super::wire::Message;
use crate::policy::{Plan, Policy};

/// A decision, with what is needed to tell it to a client.
pub struct Verdict<'p> {
    pub policy: &'p Policy,
    pub plan: Plan<'p>,
    pub decision: Decision,
}

impl Verdict<'_> {
    pub fn answer(&self) -> Answer<'_> {
        Answer::new(&self.plan.charges, &self.decision)
    }

    /// Why the request was refused, if it was.
    pub fn message(&self) -> Option<String> {
        self.plan.lack_message(&self.decision).or_else(|| self.answer().message())
    }

    pub fn with_headers<B>(&self, mut response: Response<B>) -> Response<B> {
        self.answer().write_headers(&self.policy.headers, response.headers_mut());
        response
    }

    /// The response, if the request was refused.
    pub fn refusal(&self) -> Option<Reply> {
        let message = Message { message: &self.message()? };
        Some(self.with_headers(reply::json(self.answer().status(), &message)))
    }
}
