//! The claims of a verified bearer token, as attributes named `jwt.NAME`.
//!
//! Such a name is a custom attribute, so a trusted caller can supply it too, and reaches the same
//! counter. The token only fills in what the caller left out.

mod claims;
mod jwks;
mod key_set;
mod keys;
mod no_claims;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use http::header::AUTHORIZATION;

use self::claims::Claims;
pub(super) use self::jwks::Jwks;
pub(super) use self::keys::Keys;
use self::no_claims::NoClaims;
use super::{Attribute, Policy, Source};
use crate::Timestamp;
use crate::http::Client;

const MAX_TOKEN_BYTES: usize = 16 << 10;

/// The policy's `jwt` field.
pub(super) struct Jwt {
    pub keys: Keys,
    /// A token must have one of these, unless there are none. The same goes for `audiences`.
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    /// Each claim's name as the policy wrote it. An attribute's own name is in lower case.
    pub spellings: HashMap<Attribute, String>,
}

impl Jwt {
    /// The claims of the request's token, or why there are none.
    pub fn claims(
        &self,
        source: &(impl Source + ?Sized),
        now: Timestamp,
    ) -> Result<Arc<Claims>, NoClaims> {
        let claims = self.keys.verify(bearer_token(source)?, now)?;
        claims.require_one_of("iss", &self.issuers)?;
        claims.require_one_of("aud", &self.audiences)?;
        Ok(claims)
    }

    pub fn describe(&self) -> String {
        let mut text = format!("Bearer tokens are verified with {}", self.keys);
        for (claim, wanted) in [("iss", &self.issuers), ("aud", &self.audiences)] {
            if !wanted.is_empty() {
                text += &format!("; {claim} must be {}", wanted.join(" or "));
            }
        }
        text + "."
    }
}

impl fmt::Debug for Jwt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Jwt").field(&self.describe()).finish()
    }
}

/// A request's own attributes, and the claims of its token.
pub(crate) struct WithClaims<'a, S: ?Sized> {
    jwt: &'a Jwt,
    source: &'a S,
    claims: Arc<Claims>,
}

impl<S: Source + ?Sized> Source for WithClaims<'_, S> {
    fn each<'a>(&'a self, attribute: &Attribute, found: &mut dyn FnMut(&'a [u8])) {
        let mut is_supplied = false;
        self.source.each(attribute, &mut |value| {
            is_supplied |= !value.is_empty();
            found(value);
        });
        let Some(name) = claim_name(attribute).filter(|_| !is_supplied) else { return };
        let found = |value: &'a str| found(value.as_bytes());
        match self.jwt.spellings.get(attribute) {
            Some(spelling) => self.claims.values(|it| it == spelling).for_each(found),
            // A block can name a claim that the policy does not, and keeps no spelling.
            None => self.claims.values(|it| it.eq_ignore_ascii_case(name)).for_each(found),
        }
    }

    fn client(&self) -> Option<Client> {
        self.source.client()
    }
}

impl Policy {
    /// Gets the keys that `jwt.jwks` names, and keeps them fresh on a thread until the policy is
    /// dropped. Waits up to 5 seconds for a URL. If that fails, the thread goes on trying.
    ///
    /// An [`Engine`](crate::Engine) does this for its policy, so only a policy that is used alone
    /// needs the call.
    pub fn load_keys(&self) {
        if let Some(jwt) = &self.jwt {
            jwt.keys.start();
        }
    }

    /// Starts with the keys of the policy that this one replaces, if both name the same URL.
    pub(crate) fn load_keys_after(&self, replaced: &Self) {
        if let (Some(jwt), Some(replaced)) = (&self.jwt, &replaced.jwt) {
            jwt.keys.inherit(&replaced.keys);
        }
        self.load_keys();
    }

    /// Drops the policy's `jwt` field, so that no token is verified. This is for a replay, which
    /// must not call the issuer, and whose tokens have expired.
    pub fn ignore_tokens(&mut self) {
        self.jwt = None;
    }

    /// `None` unless the request has a token that the policy accepts.
    #[inline]
    pub(crate) fn with_claims<'a, S: Source + ?Sized>(
        &'a self,
        source: &'a S,
    ) -> Option<WithClaims<'a, S>> {
        self.verified(source)?.ok()
    }

    /// `None` if the policy has no `jwt`.
    #[inline]
    pub(super) fn verified<'a, S: Source + ?Sized>(
        &'a self,
        source: &'a S,
    ) -> Option<Result<WithClaims<'a, S>, NoClaims>> {
        let jwt = self.jwt.as_ref()?;
        Some(jwt.claims(source, Timestamp::coarse()).map(|claims| WithClaims {
            jwt,
            source,
            claims,
        }))
    }
}

/// `sub` for `jwt.sub`.
pub(super) fn claim_name(attribute: &Attribute) -> Option<&str> {
    match attribute {
        Attribute::Custom(name) => name.strip_prefix("jwt."),
        _ => None,
    }
}

fn bearer_token(source: &(impl Source + ?Sized)) -> Result<&[u8], NoClaims> {
    let (mut header, mut is_unclear) = (None, false);
    source.each(&Attribute::Header(AUTHORIZATION), &mut |value| {
        is_unclear |= header.replace(value).is_some_and(|earlier| earlier != value);
    });
    if is_unclear {
        return Err(NoClaims::SeveralHeaders);
    }
    let token = match header.unwrap_or_default().trim_ascii().split_at_checked("bearer".len()) {
        Some((scheme, [b' ' | b'\t', token @ ..])) if scheme.eq_ignore_ascii_case(b"bearer") => {
            token.trim_ascii_start()
        }
        _ => return Err(NoClaims::NoToken),
    };
    if token.len() > MAX_TOKEN_BYTES { Err(NoClaims::TooLarge) } else { Ok(token) }
}
