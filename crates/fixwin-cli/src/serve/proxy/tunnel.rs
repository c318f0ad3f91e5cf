//! WebSockets. No other upgrade is passed on: after one to h2c, requests would go uncounted.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fixwin::Meters;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::headers::lists;
use crate::serve::transport::Drain;
use crate::serve::transport::watchdog::{Activity, Timeouts, Watchdog, Watched, ends_within_tick};

pub fn is_requested(headers: &HeaderMap) -> bool {
    lists(&headers.get_all(UPGRADE), "websocket") && lists(&headers.get_all(CONNECTION), "upgrade")
}

pub fn announce(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Joins the two sides once `response` has gone out, until one hangs up or both fall silent. With a
/// slot it also ends at a drain, while the store can still be told.
pub fn open<B>(
    client: OnUpgrade,
    response: &mut Response<B>,
    idle_timeout: Duration,
    meters: Meters,
    drain: Drain,
) {
    announce(response.headers_mut());
    let upstream = hyper::upgrade::on(response);
    let joined = async move {
        let Ok((client, upstream)) = tokio::try_join!(client, upstream) else { return };
        let activity = Arc::new(Activity::default());
        let _in_flight = activity.begin_request();
        let timeouts = Timeouts { idle: idle_timeout, stall: idle_timeout };
        let mut watchdog = Watchdog::new(activity.clone(), timeouts);
        let mut client = TokioIo::new(client);
        let mut upstream = Watched::new(TokioIo::new(upstream), activity, None);
        let mut copying = pin!(tokio::io::copy_bidirectional(&mut client, &mut upstream));
        while !ends_within_tick(copying.as_mut()).await && !watchdog.has_expired(false) {}
    };
    let hold = meters.holds_slot().then(|| drain.hold());
    tokio::spawn(async move {
        tokio::select! {
            () = joined => {}
            () = drain.closing(), if hold.is_some() => {}
        }
        meters.finish().await;
    });
}
