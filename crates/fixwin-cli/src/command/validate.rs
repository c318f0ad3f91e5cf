use std::fmt::Write;
use std::path::PathBuf;

use fixwin::policy::Detail;
use fixwin::policy::text::{counted, grouped};
use fixwin::{Policy, Rule};
use serde_json::{Value, json};

use super::policy_source::quote_the_file;
use super::{WrongCall, output};
use crate::envoy_rules::{EnvoyRules, read_files};

#[derive(clap::Args)]
pub struct Args {
    /// The policy file (YAML)
    #[arg(required_unless_present = "envoy_config", conflicts_with = "envoy_config")]
    file: Option<PathBuf>,
    /// Check envoyproxy/ratelimit's rule files instead: a file or a folder
    #[arg(long, value_name = "PATH")]
    envoy_config: Option<PathBuf>,
    /// Let several rule files have the same domain
    #[arg(long, requires = "envoy_config")]
    envoy_merge_domains: bool,
    /// Exit with status 2 if there is any warning
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(path) = &args.file {
        let policy = Policy::from_file(path).map_err(quote_the_file)?;
        report(args, &policy_text(&policy)?, policy_json(&policy), policy.warnings())?;
    }
    if let Some(path) = &args.envoy_config {
        let files = read_files(path)
            .and_then(|documents| EnvoyRules::parse(&documents, args.envoy_merge_domains))
            .map_err(quote_the_file)?;
        let rules: Value = files.rules.iter().map(|rule| rule_json(&rule.rule)).collect();
        report(args, &envoy_text(&files)?, json!({ "rules": rules }), &files.warnings)?;
    }
    Ok(())
}

fn report(args: &Args, text: &str, mut json: Value, warnings: &[String]) -> anyhow::Result<()> {
    let printed = if args.json {
        json["valid"] = true.into();
        json["warnings"] = warnings.into();
        output::json(&json)
    } else {
        let printed = output::text(text);
        warnings.iter().for_each(|warning| output::warning(warning));
        printed
    };
    // This comes before a printing error, because a closed pipe counts as success.
    if args.strict && !warnings.is_empty() {
        let count = counted(warnings.len() as u64, "warning");
        return Err(WrongCall(format!("{count}, and --strict allows none")).into());
    }
    printed
}

fn policy_text(policy: &Policy) -> anyhow::Result<String> {
    let count = counted(policy.rules().len() as u64, "rule");
    let mut text = format!("The policy is valid and has {count}.\n");
    for rule in policy.rules() {
        writeln!(
            text,
            "\n{}: {}",
            rule.name(),
            rule.describe(Detail::QuotingTheFile).join("\n  ")
        )?;
    }
    let exemptions = policy.exemptions(Detail::QuotingTheFile);
    if !exemptions.is_empty() {
        writeln!(text, "\nNo rule applies when:\n  {}", exemptions.join("\n  or "))?;
    }
    write!(text, "\n{}", policy.settings().join("\n"))?;
    Ok(text)
}

fn policy_json(policy: &Policy) -> Value {
    let rules = policy.rules().iter().map(|rule| {
        let mut fields = rule_json(&rule.rule);
        fields["per"] = rule.key_names().into();
        fields["description"] = rule.describe(Detail::QuotingTheFile).join("; ").into();
        fields
    });
    json!({ "rules": rules.collect::<Value>(), "exempt": policy.exemptions(Detail::QuotingTheFile) })
}

fn envoy_text(files: &EnvoyRules) -> anyhow::Result<String> {
    let count = counted(files.rules.len() as u64, "limit");
    let mut text = format!("The rule files are valid and have {count}.\n\n");
    for rule in files.rules.iter().map(|rule| &rule.rule) {
        let amount = grouped(rule.limit().amount());
        let shadow = if rule.is_shadow() { ", in shadow" } else { "" };
        writeln!(text, "{}: {amount} per {}{shadow}", rule.name(), rule.limit().window())?;
    }
    Ok(text)
}

fn rule_json(rule: &Rule) -> Value {
    json!({
        "name": rule.name(),
        "limit": rule.limit().amount(),
        "window": rule.limit().window().to_string(),
        "shadow": rule.is_shadow(),
    })
}
