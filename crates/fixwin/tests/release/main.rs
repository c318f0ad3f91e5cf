//! The library still finds the counters that release 0.1.0 (commit b2abf85) wrote.
//!
//! The key files hold `Redis::dump` after one run of their test with that release, on an empty
//! Redis. Never edit them.

mod keys;
