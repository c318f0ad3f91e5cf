//! `fixwin copy`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use fixwin::copy::{Copied, CopyError, LeftBehind, Location, Obstacle, Progress, copy};
use fixwin::policy::Document;
use fixwin::{Policy, StoreError};
use indicatif::{ProgressBar, ProgressStyle};

use super::serve::parse_listen;
use super::state::StateArgs;
use super::store::{DEFAULT_FOLDER, RedisFlags};
use super::{WrongCall, output};
use crate::number::{self, counted};
use crate::replay::time_text;

#[derive(clap::Args)]
pub struct Args {
    /// The policy that the source was used with (YAML)
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// The source: disk for the one in the node's state folder, file:DIR, or a Redis URL as for serve --store
    // Kept as text, because clap would repeat a bad value, with its password, in the error.
    #[arg(long, value_name = "STORE", env = "FIXWIN_FROM")]
    from: String,
    /// The target, written in the same way
    #[arg(long, value_name = "STORE", env = "FIXWIN_TO")]
    to: String,

    /// Where the node listens, which tells its state folder
    #[arg(long, value_name = "ADDR", env = "FIXWIN_LISTEN", default_value = "127.0.0.1:8080", value_parser = parse_listen)]
    listen: SocketAddr,
    #[command(flatten)]
    state: StateArgs,

    #[command(flatten)]
    redis: RedisArgs,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Redis")]
struct RedisArgs {
    /// How long a round trip may take before the copy fails
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = number::duration)]
    store_timeout: Duration,
    /// What the source's keys start with
    #[arg(long, value_name = "TEXT", default_value = "fixwin")]
    from_prefix: String,
    /// A private CA (PEM) to trust for the source
    #[arg(long, value_name = "FILE")]
    from_ca: Option<PathBuf>,
    /// A client certificate chain (PEM) for the source
    #[arg(long, value_name = "FILE", requires = "from_key")]
    from_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "from_cert")]
    from_key: Option<PathBuf>,
    /// What the target's keys start with
    #[arg(long, value_name = "TEXT", default_value = "fixwin")]
    to_prefix: String,
    /// A private CA (PEM) to trust for the target
    #[arg(long, value_name = "FILE")]
    to_ca: Option<PathBuf>,
    /// A client certificate chain (PEM) for the target
    #[arg(long, value_name = "FILE", requires = "to_key")]
    to_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "to_cert")]
    to_key: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let policy = Policy::parse(&Document::read(&args.config)?)?;
    let RedisArgs { from_prefix: prefix, from_ca: ca, from_cert: cert, from_key: key, .. } =
        &args.redis;
    let from = args.locate(&args.from, &RedisFlags { name: "--from", prefix, ca, cert, key })?;
    let RedisArgs { to_prefix: prefix, to_ca: ca, to_cert: cert, to_key: key, .. } = &args.redis;
    let to = args.locate(&args.to, &RedisFlags { name: "--to", prefix, ca, cert, key })?;

    let style = ProgressStyle::with_template("{msg:13} {wide_bar} {percent:>3}%, {elapsed}")?;
    let bar = ProgressBar::new(1).with_style(style).with_message("opening");
    bar.enable_steady_tick(Duration::from_millis(250));
    let show = |Progress { step, done, total, .. }| {
        bar.set_message(step);
        bar.set_length(total);
        bar.set_position(done);
    };
    let outcome = tokio::runtime::Runtime::new()?.block_on(copy(&policy, &from, &to, show));
    bar.finish_and_clear();

    let copied = outcome.map_err(|error| match error {
        CopyError::Invalid(_)
        | CopyError::Source(StoreError::Setup(_))
        | CopyError::Target(StoreError::Setup(_)) => WrongCall(error.to_string()).into(),
        _ => anyhow::anyhow!("{error}; run the copy again before the target is used"),
    })?;
    if !copied.found_any {
        output::warning(
            "the source has nothing to copy; check its address, and its prefix if it is Redis",
        );
    }
    output::text(&report(&copied, &from))
}

impl Args {
    fn locate(&self, store: &str, flags: &RedisFlags<'_>) -> Result<Location, WrongCall> {
        let wrong = |cause| WrongCall(format!("{}: {cause}", flags.name));
        match (store, store.strip_prefix("file:")) {
            ("memory", _) => {
                Err(wrong("memory belongs to one process, so no other can copy it or fill it"))
            }
            ("disk", _) => {
                let state = self.state.of_port(self.listen.port()).path().map_err(wrong)?;
                Ok(Location::Disk(state.join(DEFAULT_FOLDER)))
            }
            (_, Some(folder)) => Ok(Location::Disk(folder.into())),
            _ if !store.contains("://") => Err(wrong("write disk, file:DIR or a Redis URL")),
            _ => {
                Ok(Location::Redis(flags.options(store)?.timeout(self.redis.store_timeout).into()))
            }
        }
    }
}

fn report(copied: &Copied, from: &Location) -> String {
    let mut lines = vec![format!(
        "Copied {}, {} and {} that the target lacked.",
        counted(copied.counts, "count"),
        counted(copied.adjustments, "adjustment"),
        counted(copied.bans, "ban"),
    )];
    let mut left = Vec::from_iter(&copied.left_behind);
    left.sort_by_key(|it| it.obstacle);
    for group in left.chunk_by(|a, b| a.obstacle == b.obstacle) {
        lines.push(format!("\nNot moved: {}", explanation(group[0].obstacle)));
        lines.extend(group.iter().map(|it| describe(it)));
    }
    if matches!(from, Location::Redis(_)) {
        lines.push(
            "\nNot moved: the replies to Idempotency-Keys, and which events were sent. Redis cannot list them."
                .to_owned(),
        );
    }
    lines.join("\n")
}

fn describe(left: &LeftBehind) -> String {
    let rule = left.rule.as_deref().unwrap_or("rules that the policy does not have");
    match left.extent {
        Some((counts, until)) => {
            format!("  {rule}: {}, until {}", counted(counts, "count"), time_text(until))
        }
        None => format!("  {rule}"),
    }
}

fn explanation(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Unlisted => {
            "the counts of these rules, except for keys that kept usage or an adjustment names.\n\
             Redis does not say whose a count is. To move a rule's counts, give it `keep` a window ahead."
        }
        Obstacle::Format3 => {
            "counts that release 0.2.0 wrote (format 3), and whose keys nothing names.\n\
             Each can move once this release has added to it, so first serve from the disk for a while."
        }
        Obstacle::OtherFingerprints => {
            "counts whose keys nothing names, because the target has counts of its own.\n\
             To move them, copy to a new folder."
        }
        Obstacle::Overflow => {
            "the overflow counters that keys past `max_keys` share.\n\
             To move every key, raise `max_keys` a window ahead."
        }
    }
}
