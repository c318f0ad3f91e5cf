use std::net::{SocketAddr, ToSocketAddrs};

use clap::builder::NonEmptyStringValueParser;
use tokio::runtime::Builder;

use super::policy_source::PolicySource;
use super::store::StoreArgs;
use crate::serve::{self, Settings};

#[derive(clap::Args)]
#[command(
    after_help = "With no policy, one rule named `default` allows 10 a second to each address."
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicySource,
    /// Where the API and pages listen, for trusted callers
    #[arg(long, value_name = "ADDR", env = "FIXWIN_LISTEN", default_value = "127.0.0.1:8080", value_parser = parse_listen)]
    listen: SocketAddr,
    /// The bearer token for admin routes; without one, they work only on loopback
    #[arg(long, value_name = "TOKEN", env = "FIXWIN_ADMIN_TOKEN", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    admin_token: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let policy = args.policy.load()?;
    let settings = Settings { listen: args.listen, admin_token: args.admin_token };
    // With one core there is no work to steal, and the simpler scheduler is faster.
    let is_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut runtime =
        if is_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime
        .enable_all()
        .build()?
        .block_on(async { serve::run(policy, args.store.open().await?, settings).await })
}

/// A port alone is a port on loopback.
fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = match text.trim_start_matches(':').parse::<u16>() {
        Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
        Err(_) => text.to_socket_addrs(),
    };
    let address = resolved.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address.ok_or("write an address and a port, as in 127.0.0.1:8080")
}
