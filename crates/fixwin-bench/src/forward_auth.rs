//! `fixwin serve` beside the limiters of nginx and HAProxy.

use fixwin_testkit::{free_port, request};

use crate::load::{self, Form, PER_USER, ROUNDS, cpu_per_request, wrk};
use crate::report::compare;

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let (nginx_port, haproxy_port) = (free_port(), free_port());
    // `return` would answer before the limiter runs; `empty_gif` does not.
    let server_block =
        format!("server {{ listen 127.0.0.1:{nginx_port}; location / {{ empty_gif; }} }}");
    let nginx = load::nginx(folder.path(), &server_block, nginx_port);
    let haproxy = load::haproxy(folder.path(), "http-request return status 200", haproxy_port);
    let fixwin = load::fixwin(PER_USER, &[]);

    let url = |port| format!("http://127.0.0.1:{port}/");
    let contenders = vec![
        cpu_per_request("nginx limit_req", &nginx, || wrk(&url(nginx_port), Form::Header)),
        cpu_per_request("HAProxy stick table", &haproxy, || wrk(&url(haproxy_port), Form::Header)),
        cpu_per_request("fixwin /v1/auth", &fixwin.process, || {
            wrk(&fixwin.url("/v1/auth"), Form::Header)
        }),
        cpu_per_request("fixwin POST /v1/check", &fixwin.process, || {
            wrk(&fixwin.url("/v1/check"), Form::Json)
        }),
    ];
    compare("Decisions over HTTP/1.1, one core, 10k keys", "CPU µs", ROUNDS, contenders);

    let probe = request("GET", &fixwin.url("/v1/auth"), &[("x-user", "user-00000000001")], "");
    assert_eq!(probe.header("x-ratelimit-resource"), "user", "the requests met no rule");
}
