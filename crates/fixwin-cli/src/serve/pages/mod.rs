//! The pages and what they load, embedded in the binary.

pub mod playground;

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};

use super::reply::{self, Reply};

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$((concat!("/assets/", $name), include_str!(concat!("../../web/", $name)))),*] };
}

const PAGES: &[(&str, &str)] = &[
    ("/", include_str!("../../web/dashboard/index.html")),
    ("/playground", include_str!("../../web/playground/index.html")),
];
const ASSETS: &[(&str, &str)] = assets![
    "dom.js",
    "format.js",
    "theme.css",
    "dashboard/actions.js",
    "dashboard/address.js",
    "dashboard/adjustments.js",
    "dashboard/admin.js",
    "dashboard/audit.js",
    "dashboard/chart.js",
    "dashboard/counter.js",
    "dashboard/customer.js",
    "dashboard/customers.js",
    "dashboard/days.js",
    "dashboard/dialog.js",
    "dashboard/forms.js",
    "dashboard/main.js",
    "dashboard/message.js",
    "dashboard/nodes.js",
    "dashboard/notices.js",
    "dashboard/overview.js",
    "dashboard/pager.js",
    "dashboard/parts.js",
    "dashboard/rankings.js",
    "dashboard/refresh.js",
    "dashboard/rule.js",
    "dashboard/search.js",
    "dashboard/standing.js",
    "dashboard/style.css",
    "dashboard/update.js",
    "dashboard/usage.js",
    "dashboard/visit.js",
    "dashboard/words.js",
    "playground/address.js",
    "playground/charts.js",
    "playground/controls.js",
    "playground/dots.js",
    "playground/facts.js",
    "playground/main.js",
    "playground/player.js",
    "playground/readouts.js",
    "playground/scenes.js",
    "playground/simulator.js",
    "playground/stage.js",
    "playground/status.js",
    "playground/style.css",
    "playground/words.js",
];

pub fn find(path: &str) -> Option<Reply> {
    let (_, text) = PAGES.iter().chain(ASSETS).find(|(route, _)| *route == path)?;
    let content_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "text/html; charset=utf-8",
    };
    let mut reply = reply::content(StatusCode::OK, content_type, *text);
    let headers = [
        (
            CONTENT_SECURITY_POLICY,
            "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
        ),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Some(reply)
}
