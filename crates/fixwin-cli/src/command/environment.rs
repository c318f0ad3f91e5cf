//! The `FIXWIN_*` variables.

use std::env;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

use super::output;

/// Variables configure the server alone, and an empty one is unset, as Compose's `${X:-}` intends.
pub fn settle(command: Command) -> Command {
    let settle = |arg: Arg| match arg.get_env().map(env::var_os) {
        Some(Some(value)) if value.is_empty() => arg.env(None),
        Some(_) if matches!(arg.get_action(), ArgAction::SetTrue) => {
            arg.value_parser(BoolishValueParser::new())
        }
        _ => arg,
    };
    command
        .mut_subcommand("serve", |serve| serve.mut_args(settle))
        .mut_subcommand("replay", |replay| replay.mut_args(|arg| arg.env(None)))
}

/// Only near misses: Kubernetes sets variables such as `FIXWIN_PORT` for a service of that name.
pub fn warn_of_typos(serve: &Command) {
    let known: Vec<_> = serve.get_arguments().filter_map(|arg| arg.get_env()?.to_str()).collect();
    for name in env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| !known.contains(&name.as_str()))
    {
        if let Some(meant) =
            known.iter().find(|known| strsim::damerau_levenshtein(&name, known) <= 1)
        {
            output::warning(&format!("{name} is ignored; did you mean {meant}?"));
        }
    }
}
