//! What a node and script.lua say to each other: the names of keys, jobs, and calls.

pub(super) mod call;
pub(super) mod clock;
pub(super) mod counter_key;
pub(super) mod job;
pub(super) mod periods;
