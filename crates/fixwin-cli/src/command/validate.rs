use std::fmt::Write;
use std::path::PathBuf;

use serde_json::json;

use super::output;
use crate::number::counted;
use crate::policy::{Document, Policy};

#[derive(clap::Args)]
pub struct Args {
    /// The policy file (YAML)
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let policy = Policy::parse(&Document::read(&args.file)?)?;
    if args.json {
        return output::json(&as_json(&policy));
    }
    let mut text =
        format!("The policy is valid and has {}.\n", counted(policy.rules.len() as u64, "rule"));
    for rule in &policy.rules {
        writeln!(text, "\n{}: {}", rule.rule.name(), policy.describe(rule).join("\n  "))?;
    }
    if !policy.exemptions().is_empty() {
        writeln!(text, "\nNo rule applies when:\n  {}", policy.exemptions().join("\n  or "))?;
    }
    output::text(&text)?;
    policy.warnings().iter().for_each(|warning| output::warning(warning));
    Ok(())
}

fn as_json(policy: &Policy) -> serde_json::Value {
    let rules = policy.rules.iter().map(|rule| {
        json!({
            "name": rule.rule.name(),
            "limit": rule.rule.limit().amount(),
            "window": rule.rule.limit().window().to_string(),
            "per": policy.key_names(rule),
            "shadow": rule.rule.is_shadow(),
            "description": policy.describe(rule).join("; "),
        })
    });
    let rules: Vec<_> = rules.collect();
    json!({ "valid": true, "rules": rules, "exempt": policy.exemptions(), "warnings": policy.warnings() })
}
