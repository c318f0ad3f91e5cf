//! Sizing a limit, and simulating what it does. No I/O and no clock.

mod arrivals;
mod explain;
mod limiter;
mod scenario;
mod simulation;
mod sizing;
mod stretch;

pub use scenario::Scenario;
pub use simulation::{Detail, Run, simulate};
pub use sizing::{Demand, Sizing};

/// Inputs that are each valid, but not together.
#[derive(Debug, thiserror::Error)]
#[error("--{flag}: {cause}")]
pub struct Infeasible {
    pub flag: &'static str,
    pub cause: String,
}
