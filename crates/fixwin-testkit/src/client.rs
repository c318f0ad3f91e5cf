use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};
use ureq::Agent;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    /// The header's value, or "" if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The rows of an export, with only `attributes` and `used`. Null if this is an error.
    #[track_caller]
    pub fn used_by_key(&self) -> Value {
        let row = |row: &Value| json!({ "attributes": row["attributes"], "used": row["used"] });
        self.json()["keys"].as_array().map(|rows| Value::from_iter(rows.iter().map(row))).into()
    }
}

/// Sends one request, on a connection that this thread keeps.
#[track_caller]
pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    try_request(method, url, headers, body).unwrap()
}

/// The same, to a server that may be gone, or may abort its response.
pub fn try_request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<Reply, ureq::Error> {
    thread_local! {
        static AGENT: LazyLock<Agent> = LazyLock::new(|| {
            let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
            config.timeout_global(Some(Duration::from_secs(90))).build().into()
        });
    }
    let request = http::Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (head, mut body) = AGENT.with(|agent| agent.run(request.body(body).unwrap()))?.into_parts();
    Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string()? })
}

/// Runs the real curl.
#[track_caller]
pub fn curl(args: &[&str]) -> Reply {
    let output = Command::new("curl")
        .args(["-sSi", "--noproxy", "*", "-m", "60"])
        .args(args)
        .output()
        .unwrap();
    assert!(output.status.success(), "curl: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    let fields = head.lines().skip(1).map(|line| line.split_once(':').unwrap());
    Reply {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        headers: fields
            .map(|(name, value)| {
                (name.parse::<HeaderName>().unwrap(), value.trim().parse().unwrap())
            })
            .collect(),
        body: body.to_owned(),
    }
}
