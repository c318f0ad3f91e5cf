//! Policies, from text to charges.

mod bans;
mod client;
mod explain;
mod files;
#[cfg(feature = "jwt")]
mod jwt;
mod limits;
mod llm;
mod matching;
mod refusals;
mod secrets;
mod warnings;

use fixwin::policy::Document;
use fixwin::policy::{InvalidFile, Policy};

fn parse(text: &str) -> Result<Policy, InvalidFile> {
    Policy::parse(&Document { name: "policy.yaml".into(), text: text.into() })
}
