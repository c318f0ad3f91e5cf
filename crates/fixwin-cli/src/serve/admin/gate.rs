//! Who counts as an operator: whoever has the token. Where a call comes from says nothing, because a
//! proxy on the same machine makes every call a local one.

use std::io::{IsTerminal, Write, stderr, stdout};

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{Request, StatusCode};

use crate::serve::reply::Problem;

pub enum AdminToken {
    /// The node made it, and keeps it in its state folder.
    Own(String),
    Given(String),
    /// The node has no state folder, and was given none.
    None,
}

impl AdminToken {
    /// Shows a link that opens the dashboard at `url`, to a terminal and to nothing else. A browser
    /// sends no fragment, so no server's log gets the token either.
    pub fn show_link(&self, url: &str) {
        let Self::Own(token) = self else { return };
        let line = format!("\nOpen the dashboard: {url}/#token={token}\n\n");
        if stdout().is_terminal() {
            let _ = stdout().write_all(line.as_bytes());
        } else if stderr().is_terminal() {
            let _ = stderr().write_all(line.as_bytes());
        }
    }
}

pub struct Gate {
    /// Kept as a digest, because those compare in constant time.
    token: Option<blake3::Hash>,
    advice: &'static str,
}

impl Gate {
    pub fn new(token: &AdminToken) -> Self {
        let (token, advice) = match token {
            AdminToken::Own(token) => (
                Some(token),
                "send the admin token as Authorization: Bearer TOKEN; `fixwin token` prints it",
            ),
            AdminToken::Given(token) => {
                (Some(token), "send the admin token as Authorization: Bearer TOKEN")
            }
            AdminToken::None => {
                (None, "this node has no state folder, so its admin routes need --admin-token")
            }
        };
        Self { token: token.map(|token| blake3::hash(token.as_bytes())), advice }
    }

    pub fn admit<B>(&self, request: &Request<B>) -> Result<(), Problem> {
        if self.token.is_some() && bearer(request).map(blake3::hash) == self.token {
            return Ok(());
        }
        Err(Problem::new(StatusCode::UNAUTHORIZED, self.advice)
            .with_header(WWW_AUTHENTICATE, "Bearer"))
    }
}

fn bearer<B>(request: &Request<B>) -> Option<&[u8]> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}
