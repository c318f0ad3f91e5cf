//! Where a node keeps what must outlast it.

use std::fmt::Display;
use std::path::PathBuf;

use super::WrongCall;

#[derive(clap::Args)]
#[group(skip)]
pub struct StateArgs {
    /// The node's own folder, for its counts and its admin token [default: $STATE_DIRECTORY, or else ~/.local/state/fixwin/PORT]
    #[arg(long, value_name = "DIR", env = "FIXWIN_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

/// The path of a node's state folder, which may not be there yet.
pub struct StateDir {
    path: Option<PathBuf>,
    is_named: bool,
}

impl StateArgs {
    /// The folder of the node that listens on `port`.
    pub fn of_port(&self, port: u16) -> StateDir {
        // systemd joins several folders with colons.
        let of_service = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        let of_user =
            || xdg::BaseDirectories::with_prefix("fixwin").get_state_file(port.to_string());
        let path =
            self.state_dir.clone().or_else(of_service).filter(|it| !it.as_os_str().is_empty());
        StateDir { path: path.or_else(of_user), is_named: self.state_dir.is_some() }
    }
}

impl StateDir {
    pub fn path(&self) -> Result<PathBuf, &'static str> {
        self.path.clone().ok_or("this user has no home folder")
    }

    /// Runs `open` on the folder. A node can do without one, as in a read-only container, so only a
    /// folder that the user named must work.
    pub fn open_if_usable<T, E: Display>(
        &self,
        without: &str,
        open: impl FnOnce(PathBuf) -> Result<T, E>,
    ) -> Result<Option<T>, WrongCall> {
        let path = self.path().map_err(str::to_owned);
        match path.and_then(|path| open(path).map_err(|error| error.to_string())) {
            Ok(opened) => Ok(Some(opened)),
            Err(error) if self.is_named => Err(WrongCall(format!("--state-dir: {error}"))),
            Err(error) => {
                tracing::warn!("{without}; name a folder with --state-dir: {error}");
                Ok(None)
            }
        }
    }
}
