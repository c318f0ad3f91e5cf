//! Where counts are kept, and the state folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fixwin_testkit::{Clock, Redis, Server, eventually, eventually_eq};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    FIXWIN, QUOTA, address, assert_has, at_home, outcome, serve, spend, without_state_folder,
};

#[test]
fn monthly_quota_outlasts_a_restart() {
    let mut node = serve("rules: [{ name: monthly, limit: 5, window: month, per: account }]");
    assert_eq!(spend(&node, "acme", 5).status, 200);
    node.restart();
    assert_eq!(spend(&node, "acme", 1).status, 429);
}

#[test]
fn memory_can_still_be_chosen() {
    let mut node = Server::start(FIXWIN, QUOTA, &["--store", "memory"]);
    assert_eq!(spend(&node, "acme", 5).status, 200);
    node.restart();
    assert_eq!(spend(&node, "acme", 5).status, 200);
}

#[test]
fn each_port_has_a_folder_in_the_users_state_folder_and_the_log_names_it() {
    let home = TempDir::new().unwrap();
    let mut with_xdg = at_home(&home);
    with_xdg.env("XDG_STATE_HOME", home.path().join("xdg"));
    let starts =
        [(at_home(&home), ".local/state"), (at_home(&home), ".local/state"), (with_xdg, "xdg")];
    let _running = starts.map(|(command, state)| {
        let node = Server::start_with(command, QUOTA, &[]);
        let folder = home.path().join(format!("{state}/fixwin/{}", node.port));
        assert_eq!(spend(&node, "acme", 5).status, 200);
        assert!(folder.join("counts/counts.db").exists() && folder.join("admin-token").exists());
        node.process.log_with(folder.to_str().unwrap());
        node
    });
}

#[test]
fn state_dir_comes_before_the_folder_that_systemd_names() {
    let node = Server::start(FIXWIN, QUOTA, &["--state-dir", "named"]);
    let has_counts = |folder: &str| node.folder.path().join(folder).join("counts").exists();
    assert_eq!(["named", "state"].map(has_counts), [true, false]);
}

#[test]
fn default_store_that_cannot_be_written_stops_the_start_and_names_both_flags() {
    let (status, log) = outcome(without_state_folder().args(["serve", "--listen", &address()]));
    assert_eq!(status, 2);
    assert_has(&log, &["--state-dir", "--store"]);
}

#[test]
fn node_with_another_store_starts_without_a_state_folder_and_its_admin_routes_are_shut() {
    let redis = Redis::start("");
    for store in ["memory", "file:counts", &redis.url()] {
        let node = Server::start_with(without_state_folder(), QUOTA, &["--store", store]);
        assert_eq!(spend(&node, "acme", 1).status, 200);
        for guess in ["", "Bearer", "Bearer x"] {
            let reply = node.send("GET", "/v1/adjustments", &[("authorization", guess)], "");
            assert!(reply.status == 401 && reply.body.contains("--admin-token"), "{reply:?}");
        }
    }
    let flags = ["--store", "memory", "--admin-token", "given"];
    let node = Server::start_with(without_state_folder(), QUOTA, &flags);
    let token = [("authorization", "Bearer given")];
    assert_eq!(node.send("GET", "/v1/adjustments", &token, "").status, 200);
}

/// The long timeout keeps a busy machine from causing an outage.
fn serve_on(redis: &Redis, command: Command) -> Server {
    Server::start_with(command, QUOTA, &["--store", &redis.url(), "--store-timeout", "10s"])
}

fn exported(node: &Server) -> Value {
    node.get("/v1/usage?rule=quota").used_by_key()
}

fn acme_with(units: u64) -> Value {
    json!([{"attributes": {"account": "acme"}, "used": units}])
}

/// A killed node, whose outbox holds 3 units and a listing for acme. Redis is up again, and empty.
fn killed_in_an_outage(redis: &mut Redis, command: Command) -> Server {
    let mut node = serve_on(redis, command);
    redis.process.kill();
    eventually("the outage is noticed", || {
        node.post("/v1/peek", json!({})).json()["degraded"] == true
    });
    assert_eq!(spend(&node, "acme", 3).status, 200);
    node.process.kill();
    redis.restart();
    node
}

#[test]
fn listing_from_the_outbox_of_an_earlier_process_is_put_back_after_a_flush() {
    let mut redis = Redis::start("");
    let mut node = killed_in_an_outage(&mut redis, Command::new(FIXWIN));
    node.restart();
    let witness = serve_on(&redis, Command::new(FIXWIN));
    eventually_eq(|| exported(&witness), acme_with(3));
    drop(witness);

    redis.run::<()>("FLUSHALL");
    let newcomer = serve_on(&redis, Command::new(FIXWIN));
    eventually_eq(|| exported(&newcomer), acme_with(3));
}

/// Its name depends on the address of Redis.
fn state_file(node: &Server) -> PathBuf {
    let files = fs::read_dir(node.folder.path().join("state")).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|it| it == "db")).unwrap()
}

/// `state-1.sql` is the `node-*.db` that `killed_in_an_outage` left at this time. Never edit it.
const RECORDED_AT: i64 = 1_798_700_000;

#[test]
fn state_folder_of_the_first_format_opens_and_its_outbox_is_delivered() {
    let (clock, mut command) = (Clock::starting_at(RECORDED_AT + 600), Command::new(FIXWIN));
    clock.govern(&mut command);
    let redis = Redis::start_on(&clock);
    let mut node = serve_on(&redis, command);
    node.process.kill();
    let file = state_file(&node);
    for ending in ["db", "db-wal", "db-shm"] {
        let _ = fs::remove_file(file.with_extension(ending));
    }
    assert_eq!(outcome(Command::new("sqlite3").arg(file).arg(include_str!("state-1.sql"))).0, 0);

    node.restart();
    eventually_eq(|| exported(&node), acme_with(3));
    assert!(node.stop().success());
    let mut command = Command::new(FIXWIN);
    clock.govern(&mut command);
    assert_eq!(exported(&serve_on(&redis, command)), acme_with(3));
}
