//! The errors that several routes share, as `/openapi.json` lists them.

use std::collections::BTreeMap;

use utoipa::IntoResponses;
use utoipa::openapi::{Content, Ref, RefOr, Response, ResponseBuilder};

type Responses = BTreeMap<String, RefOr<Response>>;

/// Those of every route that takes a JSON body.
pub struct BodyErrors;

impl IntoResponses for BodyErrors {
    fn responses() -> Responses {
        errors(&[
            ("400", "The message names the bad field; nothing is changed"),
            ("403", "The caller is a web page of another origin"),
            ("405", "The method is not POST"),
            ("408", "The body took more than 10 s"),
            ("413", "The body is larger than 128 KiB"),
        ])
    }
}

/// Those of every admin route.
pub struct AdminErrors;

impl IntoResponses for AdminErrors {
    fn responses() -> Responses {
        errors(&[
            ("401", "The admin token is missing or wrong"),
            ("403", "No admin token is set and this is not loopback, or the origin is another"),
        ])
    }
}

fn errors(descriptions: &[(&str, &str)]) -> Responses {
    let error = |(status, description): &(&str, &str)| {
        let message = Content::new(Some(Ref::from_schema_name("Message")));
        let response =
            ResponseBuilder::new().description(*description).content("application/json", message);
        (status.to_string(), response.into())
    };
    descriptions.iter().map(error).collect()
}

/// The header that makes a call safe to repeat.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "`idempotency` reads the header; this only describes it")]
pub struct IdempotencyKey {
    /// A repeat with the same key and body gets the first reply, and changes nothing.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255, nullable = false)]
    key: Option<String>,
}
