use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fixwin_testkit::{Server, Signal, eventually, free_port};
use serde_json::{Value, json};

use crate::{FIVE_PER_USER, FIXWIN, fixwin, serve};

const REFUSALS: &[&str] = &["--decision-log", "decisions"];
const ALL: &[&str] = &["--decision-log", "decisions", "--decision-log-all"];

fn log_of(server: &Server) -> PathBuf {
    server.folder.path().join("decisions")
}

fn lines_in(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn await_lines(path: &Path, count: usize) {
    let written = || fs::read_to_string(path).unwrap().matches('\n').count();
    eventually("the lines are written", || written() == count);
}

fn stop(server: &mut Server) {
    server.process.signal(Signal::INT);
    eventually("the node has ended", || server.process.exit_status().is_some());
    assert!(server.process.exit_status().unwrap().success());
}

/// Stops the server, and gives all that it logged.
fn finish(server: &mut Server) -> Vec<Value> {
    stop(server);
    lines_in(&log_of(server))
}

fn summary(line: &Value) -> Value {
    ["outcome", "reason", "rule", "key", "used", "limit"]
        .iter()
        .map(|it| line[it].clone())
        .collect()
}

fn dropped(server: &Server) -> u64 {
    let metrics = server.get("/metrics").body;
    let mut lines = metrics.lines();
    let count = lines.find_map(|line| line.strip_prefix("fixwin_decision_log_dropped_total "));
    count.unwrap().parse().unwrap()
}

fn replay(log: &Path, policy: &Path) -> Value {
    fixwin(&["replay", log.to_str().unwrap(), "--config", policy.to_str().unwrap(), "--json"])
        .json()
}

#[test]
fn refusals_shadow_refusals_and_resets_are_logged_and_written_at_exit() {
    let policy = "show: [user]
rules:
  - { name: core, limit: 2, window: 3660d, per: user, missing: refuse }
  - { name: trial, limit: 1, window: 3660d, per: user, shadow: true }";
    let mut server = serve(policy, REFUSALS);
    let ann = json!({"user": "ann"});
    assert_eq!([0; 3].map(|_| server.check(ann.clone()).status), [200, 200, 429]);
    assert_eq!(server.used(ann.clone()), 2);
    server.check(json!({}));
    server.post("/v1/reset", json!({"rule": "core", "attributes": ann}));

    await_lines(&log_of(&server), 4);
    let digest = lines_in(&log_of(&server))[1]["rules"][0]["digest"].clone();
    server.check(ann.clone());
    server.post("/v1/reset", json!({"rule": "core", "key": digest}));
    assert_eq!(server.used(ann.clone()), 0);

    let lines = finish(&mut server);
    assert_eq!(lines.len(), 6);
    assert_eq!(summary(&lines[0]), json!(["shadow_refused", "limit", "trial", "ann", 1, 1]));
    assert_eq!(summary(&lines[1]), json!(["refused", "limit", "core", "ann", 2, 2]));
    assert!(lines[1]["retry_after_ms"].as_u64().unwrap() > 0);
    assert_eq!(
        lines[1]["rules"][1],
        json!({"rule": "trial", "key": "ann", "used": 1, "limit": 1, "digest": digest, "exceeded": true, "shadow": true})
    );
    assert_eq!(lines[2]["reason"], "missing_attribute");
    for line in [&lines[3], &lines[5]] {
        let time = &line["time"];
        assert_eq!(
            *line,
            json!({"time": time, "action": "reset", "by": "admin", "rule": "core", "key": "ann", "digest": digest})
        );
    }
    for time in lines.iter().map(|line| line["time"].as_str().unwrap()) {
        assert_eq!(time.len(), "2026-03-09T14:03:07.250Z".len());
        assert!(jiff::Timestamp::now().duration_since(time.parse().unwrap()).as_secs() < 600);
    }

    let report = replay(&log_of(&server), &server.policy_file());
    assert_eq!([&report["requests"], &report["other_messages"]], [4, 2]);
    assert!(report["warnings"][0].as_str().unwrap().contains("only refusals"), "{report}");
}

#[test]
fn bans_and_blocks_have_their_reasons_and_only_bans_are_replayed() {
    let policy =
        "show: [user]\nrules: [{ name: core, limit: 1, window: 3660d, per: user, ban: 1h }]";
    let mut server = serve(policy, ALL);
    assert_eq!([0; 3].map(|_| server.check(json!({"user": "ann"})).status), [200, 429, 429]);
    assert_eq!(server.post("/v1/adjustments", json!({"block": {"token": "secret"}})).status, 201);
    assert_eq!(server.check(json!({"user": "bob", "token": "secret"})).status, 403);
    assert_eq!(server.check(json!({"user": "bob"})).status, 200);

    let lines = finish(&mut server);
    assert!(!fs::read_to_string(log_of(&server)).unwrap().contains("secret"));
    assert_eq!(summary(&lines[2]), json!(["refused", "ban", "core", "ann", 1, 1]));
    assert_eq!([&lines[3]["action"], &lines[3]["kind"]], ["adjust", "block"]);
    assert_eq!(summary(&lines[4]), json!(["refused", "block", null, null, null, null]));
    assert_eq!(lines[4]["attributes"], json!({"user": "bob"}));
    let report = replay(&log_of(&server), &server.policy_file());
    assert_eq!([&report["allowed"], &report["refused"], &report["other_messages"]], [2, 2, 2]);
}

#[test]
fn refusal_while_the_store_is_down_names_no_rule_and_can_go_to_standard_output() {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"exec "$0" "$@" >decisions"#, FIXWIN]);
    let store = format!("redis://127.0.0.1:{}", free_port());
    let policy = format!("on_store_error: refuse\nshow: [user]\n{FIVE_PER_USER}");
    let mut server =
        Server::start_with(shell, &policy, &["--decision-log", "-", "--store", &store]);
    assert_eq!(server.check(json!({"user": "ann"})).status, 503);

    let [line] = &finish(&mut server)[..] else { panic!("not one line") };
    assert_eq!(summary(line), json!(["refused", "store_down", null, null, null, null]));
    assert_eq!(line["degraded"], true);
    assert_eq!(line["attributes"], json!({"user": "ann"}));
}

#[test]
fn replay_under_the_same_policy_refuses_the_same_requests_and_no_secret_appears() {
    let policy = "rules:
  - { name: token, limit: 28, window: 3660d, per: header.authorization, cost: 2 }
  - { name: page, limit: 5, window: 3660d, per: [ip, path], overrides: [{ when: { ip: '2001:db8::/32' }, limit: 3 }] }
  - { name: words, limit: 600, window: 3660d, per: account, meter: words }
  - { name: trial, limit: 30, window: 3660d, shadow: true }
meters: { words: { estimate: 7 } }";
    let mut server = serve(policy, ALL);
    let long = format!("/{}", "x".repeat(300));
    let paths = ["/a", "/A/", "/a%3Fb", "/%2561", "/%ff", "/%fe", &long, &format!("{long}y")];
    let ips = ["192.0.2.1", "2001:db8::1", "2001:db8::2"];
    let mut statuses = Vec::new();
    for n in 0..200 {
        let attributes = json!({
            "header.authorization": format!("Bearer secret-{}", n * n % 7),
            "account": format!("secret-account-{}", n % 11 / 8),
            "ip": ips[n % 3],
            "path": paths[n % 8],
        });
        let mut body = json!({"attributes": attributes, "cost": 1 + n % 5 / 3});
        if n % 4 > 0 {
            body["meters"] = json!({"words": n % 13 * 5});
        }
        statuses.push(server.post("/v1/check", body).status);
    }
    let key = json!({"header.authorization": "Bearer secret-0"});
    assert_eq!(server.post("/v1/reset", json!({"rule": "token", "attributes": key})).status, 200);
    let mut lines = finish(&mut server);
    assert!(!fs::read_to_string(log_of(&server)).unwrap().contains("secret"));
    assert_eq!(lines.pop().unwrap()["action"], "reset");
    let logged = lines.iter().map(|line| if line["outcome"] == "refused" { 429 } else { 200 });
    assert_eq!(logged.collect::<Vec<u16>>(), statuses);

    let report = replay(&log_of(&server), &server.policy_file());
    assert_eq!(report["refused"], statuses.iter().filter(|status| **status == 429).count());
    for (index, rule) in report["rules"].as_array().unwrap().iter().enumerate() {
        let counters = lines.iter().map(|line| &line["rules"][index]);
        let refused: Vec<_> = counters.filter(|it| it["exceeded"] == true).collect();
        assert!(!refused.is_empty(), "{rule}");
        assert_eq!(rule["refused"], refused.len(), "{rule}");
        // Some of the paths are digests in `attributes` alone, so the report names them otherwise.
        for key in
            rule["most_refused"].as_array().unwrap().iter().filter(|_| rule["name"] != "page")
        {
            let logged = refused.iter().filter(|it| it["key"] == key["key"]);
            assert_eq!(key["refused"], logged.count(), "{rule}");
        }
    }
    let [warning] = &report["warnings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(warning.as_str().unwrap().starts_with("rule words is settled after the response"));
}

#[test]
fn replay_warns_of_conditions_that_the_log_cannot_answer() {
    let policy = "exempt: [{ path: /healthz }]
rules:
  - { name: core, limit: 1, window: 3660d, per: user, overrides: [{ when: { user: big }, limit: 9 }] }";
    let mut server = serve(policy, ALL);
    server.check(json!({"user": "big", "path": "/"}));
    stop(&mut server);
    let warnings = replay(&log_of(&server), &server.policy_file())["warnings"].to_string();
    assert!(warnings.contains("conditions need user and path, which"), "{warnings}");
}

#[test]
fn pipe_that_nobody_reads_blocks_nothing_and_every_line_is_written_or_counted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    // Many rules make long lines, which fill the queue sooner.
    let rule = |n| format!("{{ name: r{n}, limit: 1000000, window: 3660d, per: user }}");
    let policy = format!("show: [user]\nrules: [{}]", Vec::from_iter((0..60).map(rule)).join(","));
    let flags = ["--decision-log", path.to_str().unwrap(), "--decision-log-all"];
    let mut server = serve(&policy, &flags);
    let send = |count: u64| {
        (0..count)
            .for_each(|_| assert_eq!(server.check(json!({"user": "x".repeat(120)})).status, 200));
        count
    };
    let mut sent = 0;
    while dropped(&server) == 0 {
        sent += send(50);
        assert!(sent < 5000);
    }
    let dropped = dropped(&server);
    let lines = BufReader::new(File::open(&path).unwrap()).lines().map(Result::unwrap);
    let (written, gap) = lines.enumerate().find(|(_, line)| line.contains("dropped")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&gap).unwrap()["dropped"], dropped);
    assert_eq!(written as u64 + dropped, sent);

    // The reader has gone, so these fill the pipe again.
    send(100);
    stop(&mut server);
    let log = server.process.log();
    assert!(log.contains("the decision log's last lines are lost"), "{log}");
    assert!(log.contains(&format!("{dropped} lines of the decision log were dropped")), "{log}");

    let decision = r#"{"time":"2026-03-09T14:03:07.250Z","outcome":"allowed","attributes":{"user":"ann"},"rules":[]}"#;
    fs::write(log_of(&server), format!("{decision}\n{gap}\n")).unwrap();
    let warnings = replay(&log_of(&server), &server.policy_file())["warnings"].to_string();
    assert!(warnings.contains(&format!("lacks {dropped} line")), "{warnings}");
}

#[test]
fn renaming_and_hanging_up_under_traffic_loses_no_line() {
    let policy = "rules: [{ name: all, limit: 1000000, window: 3660d }]";
    let mut server = serve(policy, ALL);
    let log = log_of(&server);
    let rotated = |n: usize| log.with_extension(n.to_string());
    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let checks = (0..100_000).take_while(|_| !is_done.load(Relaxed));
            checks.inspect(|_| assert_eq!(server.check(json!({})).status, 200)).count()
        });
        for n in 0..5 {
            eventually("the file has lines", || log.metadata().is_ok_and(|file| file.len() > 0));
            fs::rename(&log, rotated(n)).unwrap();
            server.process.signal(Signal::HUP);
        }
        eventually("there is a new file", || log.exists());
        is_done.store(true, Relaxed);
        traffic.join().unwrap()
    });
    let last = finish(&mut server);
    let lines = (0..5).flat_map(|n| lines_in(&rotated(n))).chain(last);
    let used: Vec<_> = lines.map(|line| line["used"].as_u64().unwrap()).collect();
    assert_eq!(used, Vec::from_iter(1..=sent as u64));
}

#[test]
fn log_goes_on_after_being_emptied_and_after_a_failed_reopening() {
    let mut server = serve(FIVE_PER_USER, ALL);
    let log = log_of(&server);
    server.check(json!({"user": "ann"}));
    await_lines(&log, 1);
    File::create(&log).unwrap();

    let rotated = log.with_extension("1");
    fs::rename(&log, &rotated).unwrap();
    fs::create_dir(&log).unwrap();
    server.process.signal(Signal::HUP);
    eventually("it says why", || server.process.log().contains("cannot open decisions: "));
    server.check(json!({"user": "ann"}));
    stop(&mut server);
    let [line] = &lines_in(&rotated)[..] else { panic!("not one line") };
    assert_eq!(line["used"], 2);
}

#[test]
fn start_fails_without_a_file_to_write() {
    let listen = free_port().to_string();
    let run = fixwin(&["serve", "--listen", &listen, "--decision-log", "no/such/folder"]);
    assert_eq!(run.status, 1);
    assert!(run.stderr.contains("--decision-log: cannot open no/such/folder"), "{}", run.stderr);

    let run = fixwin(&["serve", "--listen", &listen, "--decision-log-all"]);
    assert_eq!(run.status, 2);
    assert!(run.stderr.contains("--decision-log <FILE>"), "{}", run.stderr);
}
