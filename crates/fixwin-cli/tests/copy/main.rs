//! `fixwin copy`, between real stores that real nodes fill and read.

mod directions;
mod format_3;
mod mistakes;
mod reruns;

use std::fs;
use std::process::Command;

use fixwin_testkit::{Clock, Cluster, Redis, Server, request};
use serde_json::{Value, json};
use tempfile::TempDir;

const FIXWIN: &str = env!("CARGO_BIN_EXE_fixwin");

const POLICY: &str = "
show: account
rules:
  - { name: monthly, limit: 100, window: month, per: account, keep: 40d }
  - { name: sliding, limit: 9000, window: 10h, per: account, sliding: true }
  - { name: staggered, limit: 9000, window: 3660d, per: account, stagger: true }
  - { name: shared, limit: 9000, window: 3660d, when: { account: '*' } }
  - { name: prepaid, limit: 10, window: 3660d, per: wallet }
  - { name: login, limit: 1, window: 3660d, per: login, ban: 1h }
  - { name: plain, limit: 100, window: 3660d, per: visitor }
";
const ACCOUNTS: [&str; 4] = ["acme", "credited", "forgiven", "midmonth"];

enum Store {
    Disk(TempDir),
    Redis(Box<Redis>),
    Cluster(Box<Cluster>),
}

impl Store {
    fn disk() -> Self {
        Self::Disk(TempDir::new().unwrap())
    }

    fn redis() -> Self {
        Self::Redis(Redis::start("").into())
    }

    fn cluster() -> Self {
        Self::Cluster(Cluster::start().into())
    }

    fn url(&self) -> String {
        match self {
            Self::Disk(folder) => format!("file:{}", folder.path().display()),
            Self::Redis(redis) => redis.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    fn serve(&self) -> Server {
        self.serve_with(POLICY, None)
    }

    fn serve_with(&self, policy: &str, clock: Option<&Clock>) -> Server {
        Server::start_with(
            fixwin(clock),
            policy,
            &["--store", &self.url(), "--store-timeout", "10s"],
        )
    }

    /// Stores one of everything. The node is then killed, so a disk still has its journal.
    fn filled(self) -> Self {
        let node = self.serve();
        adjust(
            &node,
            json!({"rule": "monthly", "attributes": {"account": "midmonth"}, "starts_on": 17}),
        );
        for change in [("limit", 500), ("extra", 7)] {
            adjust(
                &node,
                json!({"rule": "monthly", "attributes": {"account": "acme"}, change.0: change.1}),
            );
        }
        adjust(
            &node,
            json!({"rule": "monthly", "attributes": {"account": "credited"}, "credit": 50}),
        );
        adjust(&node, json!({"rule": "prepaid", "attributes": {"wallet": "w"}, "credit": 50}));
        adjust(&node, json!({"block": {"ip": "203.0.113.0/24"}}));
        for (account, cost) in ACCOUNTS.into_iter().zip([300, 120, 60, 9]) {
            spend(&node, json!({"account": account}), cost);
        }
        reset(&node, "forgiven");
        spend(&node, json!({"account": "forgiven"}), 5);
        spend(&node, json!({"wallet": "w"}), 40);
        spend(&node, json!({"visitor": "v"}), 3);
        assert_eq!([(); 2].map(|()| node.check(json!({"login": "ann"})).status), [200, 429]);
        self
    }
}

fn fixwin(clock: Option<&Clock>) -> Command {
    let mut command = Command::new(FIXWIN);
    clock.inspect(|clock| clock.govern(&mut command));
    command
}

/// The exit status, and all that it printed.
fn run_copy(mut command: Command, policy: &str, flags: &[&str]) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    command.current_dir(&folder).args(["copy", "--config", "policy.yaml"]).args(flags);
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn copy_with(policy: &str, clock: Option<&Clock>, from: &Store, to: &Store) -> String {
    let (status, text) =
        run_copy(fixwin(clock), policy, &["--from", &from.url(), "--to", &to.url()]);
    assert_eq!(status, 0, "{text}");
    text
}

#[track_caller]
fn copy(from: &Store, to: &Store) -> String {
    copy_with(POLICY, None, from, to)
}

#[track_caller]
fn ask(node: &Server, path: &str, body: Value) -> Value {
    let reply = node.post(path, body);
    assert!(reply.status < 300, "{reply:?}");
    reply.json()
}

#[track_caller]
fn adjust(node: &Server, adjustment: Value) -> Value {
    ask(node, "/v1/adjustments", adjustment)
}

#[track_caller]
fn spend(node: &Server, attributes: Value, cost: u64) -> Value {
    ask(node, "/v1/check", json!({"attributes": attributes, "cost": cost}))
}

#[track_caller]
fn reset(node: &Server, account: &str) {
    ask(node, "/v1/reset", json!({"rule": "monthly", "attributes": {"account": account}}));
}

/// The rows of an export, in order.
#[track_caller]
fn exported(node: &Server, query: &str) -> Vec<Value> {
    let mut rows =
        node.get(&format!("/v1/usage?{query}")).json()["keys"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["attributes"].to_string());
    rows
}

/// All that a node can tell of the keys that are named somewhere.
fn named_state(node: &Server) -> Value {
    let counters = |attributes: Value| {
        let mut all =
            ask(node, "/v1/customer", json!({"attributes": attributes}))["counters"].take();
        for counter in all.as_array_mut().unwrap() {
            // The first is the node's own, and the others move on with time under a sliding rule.
            for field in ["refusals", "start", "reset"] {
                counter[field].take();
            }
        }
        all
    };
    let history = |account| {
        let body = json!({"rule": "monthly", "attributes": {"account": account}}).to_string();
        let token = [("authorization", &*node.bearer().unwrap())];
        let reply = request("POST", &node.url("/v1/history"), &token, &body);
        assert_eq!(reply.status, 200);
        reply.json()
    };
    let reason = |attributes| {
        node.post("/v1/peek", json!({"attributes": attributes})).json()["reason"].take()
    };
    json!({
        "accounts": ACCOUNTS.map(|account| counters(json!({"account": account}))),
        "others": counters(json!({"wallet": "w", "login": "ann"})),
        "history": ACCOUNTS.map(history),
        "exports": (["current", "previous"].map(|it| exported(node, &format!("rule=monthly&window={it}")))),
        "adjustments": node.get("/v1/adjustments").json(),
        "bans": node.get("/v1/adjustments?bans=true").json(),
        "refused": [reason(json!({"ip": "203.0.113.9"})), reason(json!({"login": "ann"}))],
    })
}

/// What counts against the account's monthly limit, and what is on its bill.
fn used_and_billed(node: &Server, account: &str) -> [u64; 2] {
    let rows = exported(node, "rule=monthly");
    let row = rows.iter().find(|row| row["attributes"]["account"] == account).unwrap();
    [node.used(json!({"account": account})), row["used"].as_u64().unwrap()]
}

fn credit_of_wallet(node: &Server) -> Option<u64> {
    let query = json!({"rule": "prepaid", "attributes": {"wallet": "w"}});
    ask(node, "/v1/customer", query)["counters"][0]["credit"].as_u64()
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}
