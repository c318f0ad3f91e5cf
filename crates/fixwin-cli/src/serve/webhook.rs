//! Sends the engine's events as [Standard Webhooks](https://www.standardwebhooks.com).

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use fixwin::{Delivery, Event, EventKind, Timestamp};
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{Request, Uri};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::node::Node;
use super::wire::{hex, rfc3339};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_AT_ONCE: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The URL may hold a secret, so no message quotes it.
pub struct Webhook {
    url: Uri,
    key: hmac::Key,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Webhook {
    pub fn new(url: Uri, secret: &[u8], tls: ClientConfig) -> Self {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Self { url, key: hmac::Key::new(hmac::HMAC_SHA256, secret), client }
    }

    /// Runs until the node drains. What is left waits in the store, for any node.
    pub async fn deliver_events(self, node: Arc<Node>) {
        let (webhook, turns) = (Arc::new(self), Arc::new(Semaphore::new(MAX_AT_ONCE)));
        while let Ok(turn) = turns.clone().acquire_owned().await
            && !node.drain.has_begun()
        {
            let hold = node.drain.hold();
            let Some(delivery) = node.engine.next_event().await else {
                drop(hold);
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            };
            let (webhook, node) = (webhook.clone(), node.clone());
            tokio::spawn(async move {
                webhook.deliver(&node, delivery).await;
                drop((turn, hold));
            });
        }
    }

    async fn deliver(&self, node: &Node, delivery: Delivery) {
        let sent = tokio::time::timeout(TIMEOUT, self.send(delivery.event())).await;
        match sent.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within {TIMEOUT:?}"))) {
            Ok(()) => {
                node.metrics.webhooks_delivered.add();
                delivery.done().await;
            }
            Err(cause) => {
                node.metrics.webhooks_failed.add();
                tracing::warn!("the webhook has failed, and is tried again later: {cause:#}");
                delivery.failed().await;
            }
        }
    }

    async fn send(&self, event: &Event) -> anyhow::Result<()> {
        let (id, body) = (format!("evt_{}", event.id), payload(event).to_string());
        // The receiver compares this with its own clock, so it is not the store's time.
        let now = Timestamp::now().as_millis() / 1000;
        let signature = hmac::sign(&self.key, format!("{id}.{now}.{body}").as_bytes());
        let request = Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("fixwin/", env!("CARGO_PKG_VERSION")))
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{}", BASE64.encode(signature)));
        let status = self.client.request(request.body(body.into())?).await?.status();
        anyhow::ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}

fn payload(event: &Event) -> Value {
    let mut data = json!({
        "rule": event.rule,
        "attributes": event.attributes,
        "key": event.key.map(hex),
        "used": event.used,
        "limit": event.limit,
        "start": rfc3339(event.start),
        "end": rfc3339(event.end),
    });
    let kind = match event.kind {
        EventKind::Threshold(share) => {
            data["threshold"] = share.into();
            "quota.threshold"
        }
        EventKind::CreditSpent => "credit.spent",
    };
    json!({ "type": kind, "timestamp": rfc3339(event.at), "data": data })
}
