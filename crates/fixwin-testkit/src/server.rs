use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Reply, Signal, eventually, free_port, try_request};

const ADMIN_ROUTES: &[&str] = &[
    "/v1/adjustments",
    "/v1/audit",
    "/v1/customer",
    "/v1/explain",
    "/v1/history",
    "/v1/lookup",
    "/v1/reset",
    "/v1/rules/",
    "/v1/usage",
    "/dashboard/",
];

/// A running `fixwin serve`.
pub struct Server {
    pub process: Process,
    pub port: u16,
    pub folder: TempDir,
    command: Command,
}

impl Server {
    /// Serves `policy`, unless it is empty.
    pub fn start(binary: impl AsRef<Path>, policy: &str, flags: &[&str]) -> Self {
        Self::start_with(Command::new(binary.as_ref()), policy, flags)
    }

    /// Appends `serve` and its flags to `command`. The server gets a state folder of its own, unless
    /// `command` sets or removes `STATE_DIRECTORY`.
    pub fn start_with(mut command: Command, policy: &str, flags: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        command
            .current_dir(&folder)
            .args(["serve", "--listen", &format!("127.0.0.1:{port}")])
            .args(flags);
        if !policy.is_empty() {
            fs::write(folder.path().join("policy.yaml"), policy).unwrap();
            command.args(["--config", "policy.yaml"]);
        }
        if !command.get_envs().any(|(name, _)| name == "STATE_DIRECTORY") {
            let state = folder.path().join("state");
            fs::create_dir(&state).unwrap();
            command.env("STATE_DIRECTORY", state);
        }
        let process = Process::listening(&mut command, port);
        let server = Self { process, port, folder, command };
        // Every listener is bound before any answers.
        server.get("/healthz");
        server
    }

    /// Kills the server if it runs, and starts it again with the same flags, port and folder.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::listening(&mut self.command, self.port);
        self.get("/healthz");
    }

    /// The same, for a start that must fail. Its log is then the process's.
    #[track_caller]
    pub fn fail_to_restart(&mut self) -> ExitStatus {
        self.process.kill();
        self.process = Process::start(&mut self.command);
        self.await_exit()
    }

    /// Sends SIGTERM, and waits for the drain to end.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.await_exit()
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("the server has exited", || self.process.exit_status().is_some());
        self.process.exit_status().unwrap()
    }

    pub fn policy_file(&self) -> PathBuf {
        self.folder.path().join("policy.yaml")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// The token that the server has made for itself, if it has.
    pub fn admin_token(&self) -> Option<String> {
        let (_, state) = self.command.get_envs().find(|(name, _)| *name == "STATE_DIRECTORY")?;
        Some(fs::read_to_string(Path::new(state?).join("admin-token")).ok()?.trim().to_owned())
    }

    /// The value of `Authorization` for that token.
    pub fn bearer(&self) -> Option<String> {
        self.admin_token().map(|token| format!("Bearer {token}"))
    }

    /// A call of an admin route carries the server's own token.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        self.try_send(method, path, headers, body).unwrap()
    }

    /// The same, to a server that may be gone, or may abort its response.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Reply, ureq::Error> {
        let has_token = headers.iter().any(|(name, _)| *name == "authorization");
        let is_admin = !has_token && ADMIN_ROUTES.iter().any(|route| path.starts_with(route));
        let bearer = is_admin.then(|| self.bearer()).flatten();
        let token = bearer.iter().map(|bearer| ("authorization", bearer.as_str()));
        let headers = Vec::from_iter(headers.iter().copied().chain(token));
        try_request(method, &self.url(path), &headers, body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[], &body.to_string())
    }

    #[track_caller]
    pub fn check(&self, attributes: Value) -> Reply {
        self.post("/v1/check", json!({ "attributes": attributes }))
    }

    /// What the first rule that applies has counted.
    #[track_caller]
    pub fn used(&self, attributes: Value) -> u64 {
        self.post("/v1/peek", json!({ "attributes": attributes })).json()["rules"][0]["used"]
            .as_u64()
            .unwrap()
    }
}
