//! Who counts as an operator.

use std::net::SocketAddr;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{Request, StatusCode};

use crate::serve::reply::Problem;
use fixwin::http::{host_of, parse_address};

pub enum Gate {
    /// Kept as a digest, because those compare in constant time.
    Token(blake3::Hash),
    /// There is no token, and only this machine can reach the listener.
    Loopback,
    /// There is no token, and others can reach the listener.
    Closed,
}

impl Gate {
    pub fn new(token: Option<&str>, listen: SocketAddr) -> Self {
        match token {
            Some(token) => Self::Token(blake3::hash(token.trim().as_bytes())),
            None if listen.ip().to_canonical().is_loopback() => Self::Loopback,
            None => Self::Closed,
        }
    }

    pub fn admit<B>(&self, request: &Request<B>) -> Result<(), Problem> {
        match self {
            Self::Token(token)
                if bearer(request).is_some_and(|given| blake3::hash(given) == *token) =>
            {
                Ok(())
            }
            Self::Token(_) => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "send the admin token as Authorization: Bearer TOKEN",
            )
            .with_header(WWW_AUTHENTICATE, "Bearer")),
            // Any other `Host` may be a hostile web page that has pointed its own name at 127.0.0.1.
            Self::Loopback
                if host_of(request.uri(), request.headers()).is_some_and(is_loopback_name) =>
            {
                Ok(())
            }
            Self::Loopback => Err(Problem::forbidden(
                "without --admin-token, admin routes answer only under a loopback Host",
            )),
            Self::Closed => Err(Problem::forbidden(
                "the listener is not on loopback, so admin routes need --admin-token",
            )),
        }
    }
}

fn bearer<B>(request: &Request<B>) -> Option<&[u8]> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

fn is_loopback_name(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || parse_address(name.as_bytes()).is_some_and(|ip| ip.is_loopback())
    })
}
