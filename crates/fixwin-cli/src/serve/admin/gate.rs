//! Who counts as an operator: whoever has a token. Where a call comes from says nothing, because a
//! proxy on the same machine makes every call a local one.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::Arc;

use arc_swap::ArcSwap;
use fixwin::policy::{Document, InvalidFile};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{Request, StatusCode};
use serde::{Deserialize, Serialize};

use crate::serve::reply::Problem;

/// A shorter token could be guessed over a network.
pub const MIN_TOKEN_CHARS: usize = 16;
const MAX_NAME_CHARS: usize = 64;
/// What the audit calls the holder of `--admin-token`, or of the node's own.
const OWNER: &str = "admin";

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

#[derive(Clone, Serialize)]
pub struct Operator {
    pub name: String,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Read,
    Write,
}

impl Operator {
    pub fn require_write(&self) -> Result<(), Problem> {
        (self.role == Role::Write)
            .then_some(())
            .ok_or(Problem::forbidden("this token may only read"))
    }
}

/// Each token is kept as a digest, because those compare in constant time.
type Tokens = Vec<(blake3::Hash, Operator)>;

pub struct Gate {
    owner: Tokens,
    of_file: ArcSwap<Tokens>,
    /// A token that is shorter is turned down.
    least_chars: usize,
    advice: &'static str,
}

/// An entry of `--admin-tokens`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    role: String,
    token: String,
}

impl Gate {
    pub fn new(token: &AdminToken, has_file: bool, is_on_loopback: bool) -> Self {
        let (token, advice) = match token {
            AdminToken::Own(token) => (
                Some(token),
                "send the admin token as Authorization: Bearer TOKEN; `fixwin token` prints it",
            ),
            AdminToken::Given(token) => {
                (Some(token), "send the admin token as Authorization: Bearer TOKEN")
            }
            AdminToken::None if has_file => {
                (None, "send an admin token as Authorization: Bearer TOKEN")
            }
            AdminToken::None => {
                (None, "this node has no state folder, so its admin routes need --admin-token")
            }
        };
        let owner = |token: &String| {
            (blake3::hash(token.as_bytes()), Operator { name: OWNER.to_owned(), role: Role::Write })
        };
        let least_chars = if is_on_loopback { 1 } else { MIN_TOKEN_CHARS };
        Self {
            owner: Vec::from_iter(token.map(owner)),
            of_file: ArcSwap::default(),
            least_chars,
            advice,
        }
    }

    /// Replaces the tokens of the file. No error quotes it, since any word in it may be a token.
    pub fn load(&self, file: &Document) -> Result<(), InvalidFile> {
        let entries = serde_saphyr::from_str::<Option<Vec<Entry>>>(&file.text).map_err(|error| {
            let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
            InvalidFile::new(&file.name, format!("{line}write a list of entries such as {{ name: support, role: read, token: … }}"))
        })?;
        let mut tokens = Tokens::new();
        for (index, entry) in entries.into_iter().flatten().enumerate() {
            let token = self.token_of(&entry, &tokens);
            tokens.push(token.map_err(|cause| {
                InvalidFile::new(&file.name, format!("entry {}: {cause}", index + 1))
            })?);
        }
        self.of_file.store(Arc::new(tokens));
        Ok(())
    }

    /// Several tokens may have one name, so that one can be replaced without a gap.
    fn token_of(
        &self,
        entry: &Entry,
        earlier: &Tokens,
    ) -> Result<(blake3::Hash, Operator), String> {
        let (name, token) = (entry.name.trim(), entry.token.trim());
        let digest = blake3::hash(token.as_bytes());
        let role = match &*entry.role.trim().to_lowercase() {
            "read" => Role::Read,
            "write" => Role::Write,
            _ => return Err("role: it is read or write".to_owned()),
        };
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control)
        {
            return Err(format!("name: give 1 to {MAX_NAME_CHARS} characters on one line"));
        }
        if token.chars().count() < self.least_chars {
            return Err(format!(
                "token: this one could be guessed; give at least {MIN_TOKEN_CHARS} characters"
            ));
        }
        if let Some((_, other)) =
            self.owner.iter().chain(earlier).find(|(other, _)| *other == digest)
        {
            return Err(format!("token: {} has the same one", other.name));
        }
        Ok((digest, Operator { name: name.to_owned(), role }))
    }

    pub fn admit<B>(&self, request: &Request<B>) -> Result<Operator, Problem> {
        let (given, of_file) = (bearer(request).map(blake3::hash), self.of_file.load());
        let found =
            self.owner.iter().chain(of_file.iter()).find(|(token, _)| Some(*token) == given);
        found.map(|(_, operator)| operator.clone()).ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, self.advice)
                .with_header(WWW_AUTHENTICATE, "Bearer")
        })
    }
}

fn bearer<B>(request: &Request<B>) -> Option<&[u8]> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}
