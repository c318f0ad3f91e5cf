//! Results go to standard output, and all else to standard error.

use std::io::{Write, stderr, stdout};

use serde::Serialize;

pub fn text(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(stdout(), "{}", text.trim_end())?)
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    text(&serde_json::to_string_pretty(value)?)
}

pub fn warning(message: &str) {
    let _ = writeln!(stderr(), "warning: {message}");
}
