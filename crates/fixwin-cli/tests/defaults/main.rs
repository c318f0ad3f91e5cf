//! The real binary is safe with no options: a test of a default passes it nothing but addresses.

mod app;
mod attributes;
mod bodies;
mod floods;
mod identity;
mod logins;
mod missing_keys;
mod store;
mod token;

use std::fs;
use std::path::Path;
use std::process::Command;

use fixwin_testkit::{Process, Reply, Server, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;

const FIXWIN: &str = env!("CARGO_BIN_EXE_fixwin");
/// No test meets this window's boundary.
const QUOTA: &str = "show: account
rules: [{ name: quota, limit: 5, window: 3660d, per: account, keep: 1d }]";

fn serve(policy: &str) -> Server {
    Server::start(FIXWIN, policy, &[])
}

fn read(path_in_repository: &str) -> String {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    fs::read_to_string(repository.join(path_in_repository)).unwrap()
}

/// The binary, run by a user with this home folder and no settings.
fn at_home(home: impl AsRef<Path>) -> Command {
    let mut command = Command::new(FIXWIN);
    command.env("HOME", home.as_ref()).env_remove("XDG_STATE_HOME").env_remove("STATE_DIRECTORY");
    command
}

/// No folder can be made below a plain file.
fn without_state_folder() -> Command {
    at_home(FIXWIN)
}

/// Runs a command to its end, and gives its exit status and all that it printed.
#[track_caller]
fn outcome(command: &mut Command) -> (i32, String) {
    let mut process = Process::start(command);
    eventually("the command has ended", || process.exit_status().is_some());
    (process.exit_status().unwrap().code().unwrap(), process.log())
}

/// The same, in a new home folder that holds `policy.yaml`.
#[track_caller]
fn outcome_with(policy: &str, args: &str) -> (i32, String) {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("policy.yaml"), policy).unwrap();
    outcome(at_home(&home).current_dir(&home).args(args.split(' ')))
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[track_caller]
fn spend(node: &Server, account: &str, cost: u64) -> Reply {
    node.post("/v1/check", json!({"attributes": {"account": account}, "cost": cost}))
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in {text}");
    }
}
