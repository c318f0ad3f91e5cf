//! The input is read as each of the short values: a path, a limit, a window and a Redis URL.

use fixwin::policy::text::normalize_path;
use fixwin::{Limit, RedisOptions, Window};

use crate::{Target, owned};

pub const TARGET: Target = Target { seeds: || owned(SEEDS), check };

const SEEDS: &[&str] = &[
    "/a/../B;x//%2e%2E/c%2Fd/",
    "/login",
    "5_000/1d 2h30m5s1ms",
    "1/minute",
    "9/3660d",
    "3/month",
    "a:1,[::1]:2/main/3?sentinel_username=b",
    "host/0",
];

fn check(input: &[u8]) {
    normal_path_has_no_spelling_left_to_vary(input);
    let text = String::from_utf8_lossy(input);
    if let Ok(limit) = text.parse::<Limit>() {
        assert_eq!(limit.to_string().parse(), Ok(limit));
    }
    if let Ok(window) = text.parse::<Window>() {
        assert!(!window.length().is_zero());
    }
    redis_url_never_shows_its_password(&text);
}

fn normal_path_has_no_spelling_left_to_vary(path: &[u8]) {
    let normal = normalize_path(path);
    let mut segments = normal.strip_prefix(b"/").unwrap().split(|&byte| byte == b'/');
    assert!(*normal == *b"/" || segments.all(|segment| !matches!(segment, b"" | b"." | b"..")));
    let respellings = [
        [b"//", path, b"/."].concat(),
        [b"/x/../", path, b";y"].concat(),
        path.to_ascii_uppercase(),
    ];
    for respelled in respellings {
        assert_eq!(normalize_path(&respelled), normal);
    }
}

/// Whatever follows the password, what is shown does not depend on it.
fn redis_url_never_shows_its_password(rest: &str) {
    for scheme in ["redis", "rediss+sentinel"] {
        let shown = |password| {
            format!("{:?}", RedisOptions::new(&format!("{scheme}://user:{password}@{rest}")))
        };
        assert_eq!(shown("s3cret"), shown("hunter"));
    }
}
