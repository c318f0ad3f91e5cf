use std::process::Command;

use fixwin_testkit::{Server, curl};
use serde_json::json;

use crate::{FIVE_PER_USER, FIXWIN, fixwin, repository, serve};

#[test]
fn serve_starts_with_nothing_and_prints_a_line_that_works() {
    let server = serve("", &[]);
    let log = server.process.log_with("curl -i ");
    let url = log.split("curl -i ").nth(1).unwrap().split_whitespace().next().unwrap();
    let reply = curl(&[url]);
    assert_eq!(
        [reply.header("x-ratelimit-resource"), reply.header("x-ratelimit-limit")],
        ["default", "10"]
    );
}

#[test]
fn port_in_use_is_one_line() {
    let server = serve("", &[]);
    let second = fixwin(&["serve", "--listen", &server.port.to_string()]);
    let complaints = second.stderr.lines().filter(|line| !line.contains(" INFO "));
    assert_eq!((second.status, complaints.count()), (1, 1));
    assert!(second.stderr.contains("already in use"), "{}", second.stderr);
}

#[test]
fn validate_says_what_a_policy_enforces() {
    assert!(
        fixwin(&["validate", "examples/github.yaml"])
            .stdout
            .contains("anonymous: 60 per 1h for each ip")
    );
    assert_eq!(
        fixwin(&["validate", "examples/github.yaml", "--json"]).json()["rules"][0]["limit"],
        5000
    );
}

#[test]
fn wrong_call_or_policy_exits_with_2() {
    for (args, cause) in [
        (&["validate", "nowhere.yaml"][..], "nowhere.yaml"),
        (&["validate", "Cargo.toml"], "Cargo.toml:"),
        (&["serve", "--limit", "5"], "--limit"),
        (&["serve", "--limit", "5/1s", "--config", "examples/github.yaml"], "cannot be used with"),
        (&["serve", "--upstream", "http://localhost:8000"], "own address"),
        (&["validate", "examples/envoy/rules.yaml"], "--envoy-config"),
        (&["serve", "--admin-token", ""], "--admin-token"),
    ] {
        let run = fixwin(args);
        assert!(
            run.status == 2 && run.stdout.is_empty() && run.stderr.contains(cause),
            "{args:?}: {}",
            run.stderr
        );
    }
}

#[test]
fn completions_know_the_flags() {
    assert!(
        ["bash", "zsh", "fish"]
            .iter()
            .all(|shell| fixwin(&["completions", shell]).stdout.contains("store-timeout"))
    );
}

#[test]
fn variables_configure_the_server_and_likely_mistakes_are_logged() {
    let mut command = Command::new(FIXWIN);
    command.envs([
        ("FIXWIN_LIMIT", "7/1h"),
        ("FIXWIN_STORE", ""),
        ("FIXWIN_ENVOY_SHADOW", "0"),
        ("FIXWIN_UPSTRAM", "x"),
    ]);
    let server = Server::start_with(command, "", &["--per", "path,x-api-key"]);
    server.get("/v1/auth");
    let log = server.process.log_with("came without");
    for words in [
        "7 per 1h",
        "did you mean FIXWIN_UPSTREAM",
        "can supply `x-api-key`",
        "came without x-forwarded-uri",
    ] {
        assert!(log.contains(words), "{words} is not in {log}");
    }
}

fn with_variables(variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(FIXWIN);
    command.envs(variables.iter().copied());
    command
}

/// The exit status, and all that was printed.
fn outcome(command: &mut Command) -> (i32, String) {
    let state = tempfile::tempdir().unwrap();
    let output = command.env("STATE_DIRECTORY", state.path()).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

#[test]
fn help_shows_no_value_of_a_variable() {
    let help = fixwin(&["serve", "--help"]).stdout;
    let words = help.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_');
    let variables: Vec<_> =
        words.filter(|word| word.starts_with("FIXWIN_")).map(|name| (name, "hunter2")).collect();
    assert!(variables.contains(&("FIXWIN_UPSTREAM", "hunter2")));
    assert_eq!(outcome(with_variables(&variables).args(["serve", "--help"])), (0, help.clone()));
}

#[test]
fn error_about_a_url_does_not_repeat_its_secret() {
    for (flag, variable, url, cause) in [
        ("--upstream", "FIXWIN_UPSTREAM", "http://ann:hunter2@127.0.0.1:1", "password"),
        ("--upstream", "FIXWIN_UPSTREAM", "http://127.0.0.1:1/?token=hunter2", "path"),
        ("--store", "FIXWIN_STORE", "reddis://ann:hunter2@127.0.0.1:1", "redis://"),
    ] {
        let typed = outcome(with_variables(&[]).args(["serve", flag, url]));
        let from_variable = outcome(with_variables(&[(variable, url)]).arg("serve"));
        for (status, printed) in [typed, from_variable] {
            assert!(status == 2 && printed.contains(flag) && printed.contains(cause), "{printed}");
            assert!(!printed.contains("hunter2"), "{printed}");
        }
    }
}

#[test]
fn typed_flag_wins_over_a_conflicting_variable() {
    let file = repository().join("examples/github.yaml").display().to_string();
    for (variable, value, policy, flags, limit) in [
        ("FIXWIN_CONFIG", &*file, "", &["--limit", "7/1h"][..], "7"),
        ("FIXWIN_CONFIG", &file, "", &["--per", "user"], "10"),
        ("FIXWIN_LIMIT", "7/1h", FIVE_PER_USER, &[], "5"),
        ("FIXWIN_LIMIT", "not a limit", FIVE_PER_USER, &[], "5"),
        ("FIXWIN_PER", "ip", FIVE_PER_USER, &[], "5"),
    ] {
        let server = Server::start_with(with_variables(&[(variable, value)]), policy, flags);
        let reply = server.check(json!({ "user": "ann", "ip": "192.0.2.1" }));
        assert_eq!(reply.header("x-ratelimit-limit"), limit, "{variable}");
        let log = server.process.log_with("listening on");
        assert!(log.contains(&format!("{variable} is ignored, because --")), "{log}");
    }
}

#[test]
fn variables_alone_must_agree_and_be_complete() {
    for (variables, cause) in [
        (&[("FIXWIN_CONFIG", "a.yaml"), ("FIXWIN_LIMIT", "7/1h")][..], "cannot be used with"),
        (&[("FIXWIN_GRPC_TLS_CERT", "leaf.pem")], "--grpc-tls-key"),
        (&[("FIXWIN_ENVOY_HEADERS", "1")], "--envoy-config"),
    ] {
        let (status, printed) = outcome(with_variables(variables).arg("serve"));
        assert!(status == 2 && printed.contains(cause), "{printed}");
    }
}

#[test]
fn switch_that_is_off_requires_nothing() {
    let off = with_variables(&[("FIXWIN_ENVOY_HEADERS", "0"), ("FIXWIN_ENVOY_METADATA", "false")]);
    assert_eq!(Server::start_with(off, "", &[]).get("/readyz").status, 200);
}
