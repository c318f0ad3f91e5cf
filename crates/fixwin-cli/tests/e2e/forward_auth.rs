use std::process::Command;
use std::time::Duration;

use fixwin_testkit::{Process, Server, curl, free_port, nginx, request, start_of_window};
use tempfile::TempDir;

use crate::{example, serve};

/// An application, a limiter, and an example configuration moved to their ports.
struct Stack {
    _app: Process,
    _limiter: Server,
    folder: TempDir,
    port: u16,
    config: String,
}

impl Stack {
    fn new(example_name: &str) -> Self {
        let (folder, app_port, port) = (TempDir::new().unwrap(), free_port(), free_port());
        let app = nginx(
            folder.path(),
            &format!("server {{ listen 127.0.0.1:{app_port}; return 200 hello; }}"),
            app_port,
        );
        let limiter = serve(
            "rules: [{ name: api, limit: 5, window: 4s, per: ip, when: { path: /api/*, method: POST } }]",
            &[],
        );
        let moves = [(":8080", limiter.port), (":3000", app_port), (":8000", port)];
        let config = moves
            .iter()
            .fold(example(example_name), |text, (from, to)| text.replace(from, &format!(":{to}")));
        Self { _app: app, _limiter: limiter, folder, port, config }
    }

    fn assert_limits_curl(&self) {
        let url = format!("http://127.0.0.1:{}/api/items?cost=0", self.port);
        // Forged headers must neither buy a new counter nor hide the request from its rule.
        let call = |n: u8| {
            curl(&[
                &url,
                "-d",
                "body",
                "-H",
                &format!("X-Forwarded-For: 192.0.2.{n}"),
                "-H",
                "X-Forwarded-Uri: /",
            ])
        };
        start_of_window(4);
        for n in 1..=5 {
            let reply = call(n);
            assert_eq!((reply.status, reply.body.as_str()), (200, "hello"));
            assert_eq!(reply.header("x-ratelimit-used"), n.to_string());
        }
        let refusal = call(6);
        assert_eq!(refusal.status, 429);
        let headers =
            ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-resource", "cache-control"];
        assert_eq!(headers.map(|name| refusal.header(name)), ["5", "0", "api", "no-store"]);
        assert!(refusal.json()["message"].as_str().unwrap().starts_with("API rate limit exceeded"));
        std::thread::sleep(Duration::from_secs(refusal.header("retry-after").parse().unwrap()));
        assert_eq!(call(7).status, 200);
        let unlimited = curl(&[&url]);
        assert_eq!((unlimited.body.as_str(), unlimited.header("x-ratelimit-limit")), ("hello", ""));
    }
}

#[test]
fn limits_behind_nginx() {
    let stack = Stack::new("proxies/nginx.conf");
    let _nginx = nginx(stack.folder.path(), &stack.config, stack.port);
    stack.assert_limits_curl();
}

#[test]
fn limits_behind_caddy() {
    let stack = Stack::new("proxies/Caddyfile");
    std::fs::write(stack.folder.path().join("Caddyfile"), &stack.config).unwrap();
    let homes =
        ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, stack.folder.path()));
    let _caddy = Process::listening(
        Command::new("caddy").arg("run").current_dir(&stack.folder).envs(homes),
        stack.port,
    );
    stack.assert_limits_curl();
}

#[test]
fn client_is_read_from_the_right_and_nothing_from_the_query() {
    let server = serve(
        "rules: [{ name: a, limit: 1, window: 3660d, per: ip, unless: { query.free: '*' } }]\ntrusted_proxies: 10.0.0.0/8",
        &[],
    );
    let ask =
        |route, chain| request("DELETE", &server.url(route), &[("x-forwarded-for", chain)], "");
    assert_eq!(ask("/v1/auth/nginx", "192.0.2.1, 203.0.113.7, 10.0.0.1").status, 204);
    assert_eq!(ask("/v1/auth?free=1", "192.0.2.2, 203.0.113.7").status, 429);
    let refusal = ask("/v1/auth/nginx", "203.0.113.7");
    assert_eq!((refusal.status, refusal.body.as_str()), (403, ""));
    assert_eq!([0; 2].map(|_| server.get("/v1/auth").status), [200, 429]);
}
