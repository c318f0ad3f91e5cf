//! The admin token that a node makes for itself, and `fixwin token`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use super::serve::parse_listen;
use super::state::{StateArgs, StateDir};
use super::{WrongCall, output};
use crate::serve::{AdminToken, MIN_TOKEN_CHARS};

const FILE: &str = "admin-token";

#[derive(clap::Args)]
pub struct Args {
    /// Where the node listens
    #[arg(long, value_name = "ADDR", env = "FIXWIN_LISTEN", default_value = "127.0.0.1:8080", value_parser = parse_listen)]
    listen: SocketAddr,

    #[command(flatten)]
    state: StateArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let folder = args.state.of_port(args.listen.port()).path().map_err(anyhow::Error::msg)?;
    let token = read(&folder).map_err(|error| {
        anyhow::anyhow!(
            "{error}; `fixwin serve` makes the token unless it gets --admin-token, and --listen and \
             --state-dir say whose to print"
        )
    })?;
    output::text(&format!("{token}\n"))
}

/// The token that was `given`, or else the one in the node's state folder.
pub fn for_node(
    given: Option<String>,
    listen: SocketAddr,
    state: &StateDir,
) -> Result<AdminToken, WrongCall> {
    let Some(given) = given else {
        let own =
            state.open_if_usable("the admin routes need --admin-token", |it| read_or_make(&it))?;
        return Ok(own.map_or(AdminToken::None, AdminToken::Own));
    };
    let least = if listen.ip().to_canonical().is_loopback() { 1 } else { MIN_TOKEN_CHARS };
    if given.trim().chars().count() < least {
        return Err(WrongCall(format!(
            "--admin-token: this one could be guessed; give at least {MIN_TOKEN_CHARS} characters, or leave \
             it out and fixwin makes one"
        )));
    }
    Ok(AdminToken::Given(given.trim().to_owned()))
}

fn read(folder: &Path) -> io::Result<String> {
    let path = folder.join(FILE);
    let about =
        |kind, cause| io::Error::new(kind, format!("cannot read {}: {cause}", path.display()));
    let text = fs::read_to_string(&path).map_err(|error| about(error.kind(), error.to_string()))?;
    if text.trim().len() < MIN_TOKEN_CHARS {
        return Err(about(ErrorKind::InvalidData, "it holds no token; delete it".to_owned()));
    }
    Ok(text.trim().to_owned())
}

fn read_or_make(folder: &Path) -> io::Result<String> {
    match read(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => make(folder).map_err(|error| {
            io::Error::other(format!("cannot write to {}: {error}", folder.display()))
        }),
        found => found,
    }
}

/// The file gets its name last, so that no crash leaves half of a token.
fn make(folder: &Path) -> io::Result<String> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    let (token, draft) = (BASE64.encode(secret), folder.join(format!("{FILE}.new")));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{token}")?;
    file.sync_all()?;
    fs::rename(draft, folder.join(FILE))?;
    Ok(token)
}
