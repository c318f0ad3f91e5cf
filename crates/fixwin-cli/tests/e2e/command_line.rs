use fixwin_testkit::curl;

use crate::{fixwin, serve};

#[test]
fn serve_starts_with_nothing_and_prints_a_line_that_works() {
    let server = serve("", &[]);
    let log = server.process.log();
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
    assert_eq!((second.status, second.stderr.lines().count()), (1, 1));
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
    let mut command = std::process::Command::new(crate::FIXWIN);
    command.envs([
        ("FIXWIN_LIMIT", "7/1h"),
        ("FIXWIN_STORE", ""),
        ("FIXWIN_ENVOY_SHADOW", "0"),
        ("FIXWIN_UPSTRAM", "x"),
    ]);
    let server = fixwin_testkit::Server::start_with(command, "", &["--per", "path,x-api-key"]);
    server.get("/v1/auth");
    let log = server.process.log();
    for words in [
        "7 per 1h",
        "did you mean FIXWIN_UPSTREAM",
        "can supply `x-api-key`",
        "came without x-forwarded-uri",
    ] {
        assert!(log.contains(words), "{words} is not in {log}");
    }
}
