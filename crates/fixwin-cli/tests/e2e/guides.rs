//! Each guide, typed into a real shell as its reader would.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use fixwin_testkit::free_port;

use crate::manual::fenced_blocks;
use crate::{FIXWIN, repository};

const API: u16 = 8080;
const PROXY: u16 = 8000;
/// The ports in the guides. A test puts a free one in the place of each.
const PORTS: [u16; 6] = [3000, 6390, PROXY, API, 8081, 8082];
const END_OF_OUTPUT: &str = "--- end of output ---";

#[test]
fn protect_an_api() {
    follow("protect-an-api.md");
}

#[test]
fn monthly_quotas() {
    follow("monthly-quotas.md");
}

#[test]
fn guard_a_login() {
    follow("guard-a-login.md");
}

#[test]
fn llm_tokens() {
    follow("llm-tokens.md");
}

#[test]
fn many_nodes() {
    follow("many-nodes.md");
}

struct Step {
    command: String,
    output: String,
}

fn follow(name: &str) {
    let guide = fs::read_to_string(repository().join("docs/guides").join(name)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository().join("examples"), folder.path().join("examples"))
        .unwrap();
    for policy in fenced_blocks(&guide, "yaml") {
        let file = policy.lines().next().unwrap().strip_prefix("# ").unwrap();
        fs::write(folder.path().join(file), policy).unwrap();
    }
    let steps: Vec<_> = fenced_blocks(&guide, "console").flat_map(steps_of).collect();
    assert!(steps.len() >= 5);

    avoid_the_full_hour();
    let transcript = run(&with_free_ports(&script_of(&steps)), folder.path());
    let outputs: Vec<_> = transcript.split(END_OF_OUTPUT).collect();
    for (step, output) in steps.iter().zip(&outputs) {
        let Step { command, output: expected } = step;
        assert!(
            is_like(expected.trim(), output.trim()),
            "$ {command}\n{output}\nis not\n{expected}"
        );
    }
    assert!(outputs.len() > steps.len(), "the shell stopped early:\n{transcript}");
}

fn steps_of(block: &str) -> Vec<Step> {
    let step = |text: &str| {
        let (command, output) = text.split_once('\n').unwrap_or((text, ""));
        Step { command: command.to_owned(), output: output.to_owned() }
    };
    format!("\n{block}").split("\n$ ").skip(1).map(step).collect()
}

fn script_of(steps: &[Step]) -> String {
    let mut script = format!(
        "export FIXWIN_LISTEN={API} FIXWIN_STORE_TIMEOUT=2s
         exec 2>&1
         trap 'kill -9 $(jobs -p) 2> /dev/null' EXIT\n"
    );
    for Step { command, .. } in steps {
        let with_proxy_port = format!("--proxy-listen {PROXY} --upstream");
        writeln!(script, "{}", command.replace("--upstream", &with_proxy_port)).unwrap();
        // A reader is slower than a server's start, and a script is not.
        for port in ports_opened_by(command) {
            writeln!(
                script,
                "until (: < /dev/tcp/127.0.0.1/{port}) 2> /dev/null; do sleep 0.05; done"
            )
            .unwrap();
        }
        writeln!(script, "echo '{END_OF_OUTPUT}'").unwrap();
    }
    script
}

fn ports_opened_by(command: &str) -> impl Iterator<Item = u16> {
    let is_opened = move |port: &u16| match *port {
        API => command.starts_with("fixwin") && !command.contains("--listen"),
        PROXY => command.contains("--upstream"),
        _ => command.contains(&port.to_string()),
    };
    PORTS.into_iter().filter(move |port| command.ends_with('&') && is_opened(port))
}

fn with_free_ports(script: &str) -> String {
    let free = PORTS.map(|port| (port.to_string(), free_port().to_string()));
    let is_end_of_number = |letter: char| !letter.is_ascii_digit();
    let replace = |piece: &str| {
        let number = piece.trim_end_matches(is_end_of_number);
        let port = free.iter().find(|(port, _)| port == number);
        port.map_or(piece.to_owned(), |(port, free)| piece.replace(port, free))
    };
    script.split_inclusive(is_end_of_number).map(replace).collect()
}

/// No count in a guide is under a window that ends at any other time.
fn avoid_the_full_hour() {
    let seconds_left = 3600 - UNIX_EPOCH.elapsed().unwrap().as_secs() % 3600;
    if seconds_left <= 30 {
        std::thread::sleep(Duration::from_secs(seconds_left));
    }
}

fn run(script: &str, folder: &Path) -> String {
    let binaries = Path::new(FIXWIN).parent().unwrap().display();
    let output = Command::new("timeout")
        .args(["90", "bash", "-c", script])
        .env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()))
        .env("XDG_STATE_HOME", folder.join("state"))
        .env_remove("STATE_DIRECTORY")
        .current_dir(folder)
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap().replace('\r', "")
}

/// Whether `text` is `pattern`, in which each `…` stands for any text.
fn is_like(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return pattern == text };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len()).filter_map(|index| text.get(index..)).any(|end| is_like(rest, end))
    })
}
