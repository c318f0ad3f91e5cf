//! Checks and changes, as jobs for the script.

pub(super) mod check;
pub(super) mod correction;
pub(super) mod refusal_cache;
pub(super) mod steps;
