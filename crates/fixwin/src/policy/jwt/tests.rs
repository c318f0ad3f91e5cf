//! What depends on the time. The rest is in `tests/policy/jwt.rs`.

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use super::*;

const SECRET: &[u8] = b"0123456789abcdef0123456789abcdef";

fn token(claims: &Value) -> Vec<u8> {
    let key = EncodingKey::from_secret(SECRET).unwrap();
    jsonwebtoken::encode(&Header::default(), claims, &key).unwrap().into_bytes()
}

#[test]
fn a_remembered_token_ends_at_its_expiry() {
    let (keys, token) = (Keys::of_secret(SECRET).unwrap(), token(&json!({ "exp": 1000 })));
    let at = |millis| keys.verify(&token, Timestamp::from_millis(millis));
    let first = at(0).unwrap();
    assert!(Arc::ptr_eq(&first, &at(999_999).unwrap()), "it was verified again");
    assert_eq!(at(1_000_000).unwrap_err(), NoClaims::Expired { secs: 0 });
    assert_eq!(at(1_060_000).unwrap_err(), NoClaims::Expired { secs: 60 });
}

#[test]
fn a_token_starts_a_little_before_its_time() {
    let (keys, token) = (Keys::of_secret(SECRET).unwrap(), token(&json!({ "nbf": 1000.0 })));
    let at = |secs| keys.verify(&token, Timestamp::from_secs(secs));
    assert_eq!(at(994).unwrap_err(), NoClaims::NotYetValid { secs: 6 });
    assert!(at(995).is_ok());
}
