use std::fmt::Write;
use std::path::PathBuf;

use fixwin::Policy;
use fixwin::http::parse_address;
use fixwin::policy::Detail;
use fixwin::policy::text::grouped;
use fixwin::policy::{Attribute, Explanation};
use http::header::AUTHORIZATION;

use super::output;
use super::policy_source::quote_the_file;

#[derive(clap::Args)]
pub struct Args {
    /// The policy file (YAML)
    #[arg(long, short, value_name = "FILE", env = "FIXWIN_CONFIG")]
    config: PathBuf,
    /// The request's attributes, such as ip=192.0.2.1 path=/login header.x-plan=pro
    #[arg(value_name = "NAME=VALUE", value_parser = parse_attribute)]
    attributes: Vec<(Attribute, String)>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let policy = Policy::from_file(&args.config).map_err(quote_the_file)?;
    for (name, _) in &args.attributes {
        if matches!(name, Attribute::Custom(_) | Attribute::Body(_))
            && !policy.attributes().contains(name)
        {
            output::warning(&format!("the policy does not look at `{name}`"));
        }
    }
    if args.attributes.iter().any(|(name, _)| *name == Attribute::Header(AUTHORIZATION)) {
        policy.load_keys();
    }
    let explanation = policy.explain_in(Detail::QuotingTheFile, args.attributes.as_slice());
    if args.json {
        return output::json(&explanation);
    }
    output::text(&in_words(&policy, &explanation)?)
}

fn in_words(policy: &Policy, explanation: &Explanation) -> anyhow::Result<String> {
    let mut text = String::new();
    if let Some(error) = &explanation.jwt_error {
        writeln!(text, "No claims: {error}.\n")?;
    }
    if let Some(error) = &explanation.error {
        writeln!(text, "The request gets a 400 and is not counted: {error}.\n")?;
    }
    for (rule, explained) in policy.rules().iter().zip(&explanation.rules) {
        let outcome = match (explained.limit, &explained.key) {
            (Some(limit), Some(key)) => {
                format!("applies, {} per {} for {key}", grouped(limit), rule.rule.limit().window())
            }
            _ => "does not apply".to_owned(),
        };
        writeln!(text, "{}: {outcome}\n  {}", explained.name, explained.reason)?;
    }
    Ok(text)
}

fn parse_attribute(argument: &str) -> Result<(Attribute, String), String> {
    let (name, value) = argument.split_once('=').ok_or("write NAME=VALUE, as in path=/login")?;
    let attribute = name.parse()?;
    if attribute == Attribute::Ip && !value.is_empty() && parse_address(value.as_bytes()).is_none()
    {
        return Err("ip must be an IPv4 or IPv6 address".to_owned());
    }
    Ok((attribute, value.to_owned()))
}
