//! The files in examples/deploy, against the real binary.

use std::process::Command;

use fixwin_testkit::{Redis, Server, request};
use serde_json::Value;

use crate::{FIXWIN, example, fixwin, repository, serve};

/// The value of every key of the Kubernetes Secret.
const SECRET: &str = "s3cret";

fn manifest(file: &str, kind: &str) -> Value {
    let text = example(&format!("deploy/kubernetes/{file}"));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    objects.into_iter().find(|object| object["kind"] == kind).unwrap()
}

fn pod(file: &str, kind: &str) -> Value {
    manifest(file, kind)["spec"]["template"]["spec"].take()
}

fn args(container: &Value) -> Vec<&str> {
    container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect()
}

fn start_redis_pod() -> Redis {
    let pod = pod("redis.yaml", "StatefulSet");
    let flags = args(&pod["containers"][0])[1..].join(" ");
    Redis::start(&flags.replace("--", "\n").replace("$(REDIS_PASSWORD)", SECRET))
}

/// Runs the container's flags and variables, with local stand-ins for its addresses and its volume.
fn start_fixwin_pod(container: &Value, redis: &Redis) -> Server {
    let mut command = Command::new(FIXWIN);
    for variable in container["env"].as_array().unwrap() {
        let value = (variable["value"].as_str().unwrap_or(SECRET))
            .replace("$(REDIS_PASSWORD)", SECRET)
            .replace("fixwin-redis:6379", &format!("127.0.0.1:{}", redis.port));
        command.env(variable["name"].as_str().unwrap(), value);
    }
    let mut flags = args(container);
    flags.retain(|flag| *flag != "--config=/etc/fixwin/policy.yaml");
    let policy = &manifest("fixwin.yaml", "ConfigMap")["data"]["policy.yaml"];
    Server::start_with(command, policy.as_str().unwrap(), &flags)
}

#[test]
fn the_packaged_policy_is_valid() {
    let run = fixwin(&["validate", "--strict", "examples/deploy/policy.yaml"]);
    assert_eq!(run.status, 0, "{}", run.stderr);
}

#[test]
fn the_pod_passes_its_probes_and_counts_in_redis() {
    let container = &pod("fixwin.yaml", "StatefulSet")["containers"][0];
    let redis = start_redis_pod();
    let server = start_fixwin_pod(container, &redis);
    for probe in ["readinessProbe", "livenessProbe"] {
        assert_eq!(server.get(container[probe]["httpGet"]["path"].as_str().unwrap()).status, 200);
    }
    assert_eq!(server.get("/v1/auth").header("x-ratelimit-used"), "1");
    assert!(server.get("/metrics").body.contains("fixwin_store_errors_total 0\n"));

    let adjustments = server.url("/v1/adjustments");
    let token = format!("Bearer {SECRET}");
    assert_eq!(request("GET", &adjustments, &[], "").status, 401);
    assert_eq!(request("GET", &adjustments, &[("authorization", &token)], "").status, 200);
}

#[test]
fn the_pod_drains_within_its_grace_period() {
    let pod = pod("fixwin.yaml", "StatefulSet");
    let seconds = |flag: &str| -> u64 {
        let value = args(&pod["containers"][0]).into_iter().find_map(|arg| arg.strip_prefix(flag));
        value.unwrap().strip_suffix('s').unwrap().parse().unwrap()
    };
    let drain = seconds("--drain-delay=") + seconds("--drain-timeout=");
    assert!(drain < pod["terminationGracePeriodSeconds"].as_u64().unwrap());
}

#[test]
fn the_alerts_pass_their_tests() {
    let tests = repository().join("examples/deploy/monitoring/alerts.test.yaml");
    let promtool = Command::new("promtool").args(["test", "rules"]).arg(tests).output();
    let output = promtool.expect("./scripts/test installs promtool");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_alerts_and_the_dashboard_name_real_metrics() {
    // A meter and a decision log each add a metric.
    let server = serve(&example("llm-gateway.yaml"), &["--decision-log", "decisions.log"]);
    let metrics = server.get("/metrics").body;
    let exposed: Vec<_> =
        metrics.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    for file in ["alerts.yaml", "grafana.json"] {
        let text = example(&format!("deploy/monitoring/{file}"));
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("fixwin_")).collect();
        assert!(named.len() >= 10);
        for name in named {
            assert!(exposed.contains(&name), "{file}: {name}");
        }
    }
}
