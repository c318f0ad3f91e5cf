//! The `FIXWIN_*` variables. They configure the server alone, and give way to typed flags.

use std::env;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::output;

/// Reads the command line and the variables, or ends the process with help or an error.
pub fn parse(command: Command) -> ArgMatches {
    let overruled = overruled_variables(&command);
    let prepare = |arg: Arg| {
        let is_overruled = overruled.iter().any(|overruled| overruled.id == *arg.get_id());
        if is_overruled || is_unset(&arg) {
            return arg.env(None);
        }
        // Any value may be a secret, and people paste `--help` into bug reports.
        let arg = arg.hide_env_values(true);
        if is_switch(&arg) { arg.value_parser(BoolishValueParser::new()) } else { arg }
    };
    let matches = command
        .clone()
        .mut_subcommand("serve", |serve| serve.mut_args(prepare))
        .mut_subcommand("token", |token| token.mut_args(prepare))
        .mut_subcommand("copy", |copy| copy.mut_args(prepare))
        .mut_subcommand("replay", without_variables)
        .get_matches();
    if let (Some("serve"), Some(serve)) =
        (matches.subcommand_name(), command.find_subcommand("serve"))
    {
        overruled.iter().for_each(|overruled| output::warning(&overruled.warning));
        warn_of_typos(serve);
    }
    matches
}

fn without_variables(command: Command) -> Command {
    command.mut_args(|arg| arg.env(None))
}

fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// An empty variable counts as unset, as Compose's `${X:-}` intends. So does a switch that is off,
/// which would otherwise demand the flags that it requires when on.
fn is_unset(arg: &Arg) -> bool {
    let Some(value) = arg.get_env().and_then(env::var_os) else { return false };
    let as_switch = BoolishValueParser::new().parse_ref(&Command::default(), None, &value);
    value.is_empty() || (is_switch(arg) && matches!(as_switch, Ok(false)))
}

/// A variable that is set, but cannot be used with a flag that was typed.
struct Overruled {
    id: clap::Id,
    warning: String,
}

fn overruled_variables(command: &Command) -> Vec<Overruled> {
    // This first reading only finds what was typed. The second one reports mistakes.
    let lenient = command.clone().mut_subcommand("serve", without_variables).ignore_errors(true);
    let matches = lenient.try_get_matches().unwrap_or_default();
    let (Some(("serve", matches)), Some(serve)) =
        (matches.subcommand(), command.find_subcommand("serve"))
    else {
        return Vec::new();
    };
    let is_typed =
        |arg: &Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let excludes = |one: &Arg, other: &Arg| serve.get_arg_conflicts_with(one).contains(&other);
    let overruled = |arg: &Arg| {
        let name = arg.get_env().filter(|name| env::var_os(name).is_some())?.display();
        let mut typed = serve.get_arguments().filter(|flag| is_typed(flag));
        let flag = typed.find(|flag| excludes(flag, arg) || excludes(arg, flag))?.get_long()?;
        let warning = format!("{name} is ignored, because --{flag} is given");
        Some(Overruled { id: arg.get_id().clone(), warning })
    };
    serve.get_arguments().filter(|arg| !is_unset(arg)).filter_map(overruled).collect()
}

/// Only near misses: Kubernetes sets variables such as `FIXWIN_PORT` for a service of that name.
fn warn_of_typos(serve: &Command) {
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
