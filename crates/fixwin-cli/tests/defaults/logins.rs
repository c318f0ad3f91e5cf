//! Only real failures earn a ban, under the policies of the login guide and of the example.

use std::sync::atomic::Ordering::Relaxed;

use fixwin_testkit::{Server, eventually, free_port, nginx, request};
use serde_json::{Value, json};

use crate::app::{FORM, MULTIPART, Proxied, multipart};
use crate::{read, serve};

/// With a window whose boundary no test meets.
fn example() -> String {
    read("examples/login-guard.yaml").replace("window: 1m", "window: 3660d")
}

fn guide() -> String {
    let page = read("docs/guides/guard-a-login.md");
    page.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0.to_owned()
}

/// Each policy, and how many failures it allows an address.
fn policies() -> [(String, usize); 2] {
    [(guide(), 3), (example(), 5)]
}

/// A login that the application answers with `status`.
fn log_in(proxy: &Proxied, status: u16) -> u16 {
    proxy.post("/login", &[FORM, ("x-status", &status.to_string())], "email=ann&password=a").status
}

fn bans(node: &Server) -> Vec<Value> {
    node.get("/v1/adjustments?bans=true").json()["adjustments"].as_array().unwrap().clone()
}

#[test]
fn right_logins_are_free_even_if_they_redirect() {
    for (policy, _) in policies() {
        let proxy = Proxied::start(&policy);
        for status in [200, 302, 303] {
            assert_eq!([0; 6].map(|_| log_in(&proxy, status)), [status; 6]);
        }
    }
}

#[test]
fn multipart_login_is_counted_by_its_field() {
    for ((policy, _), rule) in policies().into_iter().zip(["account", "login-account"]) {
        let (proxy, form) =
            (Proxied::start(&policy), multipart(&[("email", "Ann"), ("password", "a")]));
        let post = |status| proxy.post("/login", &[MULTIPART, ("x-status", status)], &form).status;
        assert_eq!(["200", "401"].map(post), [200, 401]);
        let key = json!({"rule": rule, "attributes": {"body.email": "ann"}});
        let found = proxy.node.post("/v1/lookup", key).json();
        assert_eq!(found["used"], 1, "{found}");
    }
}

#[test]
fn more_right_logins_at_once_than_the_limit_earn_no_ban() {
    for (policy, limit) in policies() {
        let proxy = Proxied::start(&policy);
        std::thread::scope(|scope| {
            let gate = proxy.app.gate.blocking_write();
            let logins = Vec::from_iter((0..=limit).map(|_| scope.spawn(|| log_in(&proxy, 200))));
            eventually("each is with the app or refused", || {
                let refused = logins.iter().filter(|login| login.is_finished()).count();
                proxy.app.requests.load(Relaxed) + refused > limit
            });
            drop(gate);
        });
        assert_eq!((bans(&proxy.node), log_in(&proxy, 200)), (vec![], 200));
    }
}

#[test]
fn failures_earn_a_ban_and_ending_it_lets_the_client_in() {
    for (policy, limit) in policies() {
        let proxy = Proxied::start(&policy);
        for _ in 0..limit {
            assert_eq!([200, 401].map(|status| log_in(&proxy, status)), [200, 401]);
        }
        assert_eq!(log_in(&proxy, 200), 429);
        end_the_ban(&proxy.node);
        assert_eq!([401, 200].map(|status| log_in(&proxy, status)), [401, 200]);
        assert!(bans(&proxy.node).is_empty());
    }
}

#[track_caller]
fn end_the_ban(node: &Server) {
    let [ban] = &bans(node)[..] else { panic!("there is not one ban") };
    let path = format!("/v1/adjustments/{}", ban["id"].as_str().unwrap());
    assert_eq!(node.send("DELETE", &path, &[], "").status, 200);
}

#[test]
fn ending_a_ban_empties_the_counter_of_a_rule_without_free_statuses_too() {
    let node = serve("rules: [{ name: a, limit: 1, window: 3660d, per: ip, ban: 1h }]");
    assert_eq!([0; 2].map(|_| node.get("/v1/auth").status), [200, 429]);
    end_the_ban(&node);
    assert_eq!(node.get("/v1/auth").status, 200);
}

/// Tries logins through the example's nginx, for each of which the app reports a status or nothing.
/// Gives what the client got, and the number of bans.
fn behind_nginx(reports: &[Option<u16>]) -> (Vec<u16>, usize) {
    let (node, port, app_port) = (serve(&guide()), free_port(), free_port());
    let with_receipt = "auth_request_set $fixwin_receipt $upstream_http_x_fixwin_receipt;
        location / { proxy_set_header X-Fixwin-Receipt $fixwin_receipt;";
    let config = read("examples/proxies/nginx.conf")
        .replace(":8080", &format!(":{}", node.port))
        .replace(":8000", &format!(":{port}"))
        .replace(":3000", &format!(":{app_port}"))
        .replace("location / {", with_receipt);
    // This app hands its receipt to the test, which reports in its place.
    let app =
        format!("server {{ listen 127.0.0.1:{app_port}; return 200 $http_x_fixwin_receipt; }}");
    let _nginx = nginx(node.folder.path(), &(config + &app), port);
    let log_in = |report: &Option<u16>| {
        let reply =
            request("POST", &format!("http://127.0.0.1:{port}/login"), &[FORM], "email=ann");
        let Some(status) = report.filter(|_| reply.status == 200) else { return reply.status };
        // A report that is repeated counts once.
        let report = json!({"receipt": reply.body, "status": status});
        assert_eq!([0; 2].map(|_| node.post("/v1/settle", report.clone()).status), [200; 2]);
        status
    };
    (reports.iter().map(log_in).collect(), bans(&node).len())
}

#[test]
fn behind_forward_auth_only_reported_failures_earn_a_ban() {
    assert_eq!(behind_nginx(&[Some(302); 6]), (vec![302; 6], 0));
    assert_eq!(behind_nginx(&[None; 4]), (vec![200, 200, 200, 429], 0));
    assert_eq!(behind_nginx(&[Some(401), Some(401), None, None]), (vec![401, 401, 200, 429], 0));
    assert_eq!(behind_nginx(&[Some(401); 4]), (vec![401, 401, 401, 429], 1));
}
