//! The flags that say where events go.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use http::Uri;

use super::{WrongCall, tls};
use crate::serve::Webhook;

/// The least that Standard Webhooks allows.
const MIN_SECRET_BYTES: usize = 24;

// Both values are kept as text, because clap would repeat a bad one in the error.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Events")]
pub struct WebhookArgs {
    /// Where to POST events, such as a key reaching 80% of its limit
    #[arg(long, value_name = "URL", env = "FIXWIN_WEBHOOK", requires = "webhook_secret")]
    webhook: Option<String>,
    /// What signs them: whsec_ and then base64, as from `openssl rand -base64 32`
    #[arg(long, value_name = "SECRET", env = "FIXWIN_WEBHOOK_SECRET", requires = "webhook")]
    webhook_secret: Option<String>,
    /// A private CA (PEM) to trust instead of the system's
    #[arg(long, value_name = "FILE", env = "FIXWIN_WEBHOOK_CA", requires = "webhook")]
    webhook_ca: Option<PathBuf>,
}

impl WebhookArgs {
    pub fn webhook(self) -> anyhow::Result<Option<Webhook>> {
        let Some((url, secret)) = self.webhook.zip(self.webhook_secret) else { return Ok(None) };
        let url =
            parse_url(url.trim()).map_err(|cause| WrongCall(format!("--webhook: {cause}")))?;
        let least = if is_loopback(&url) { 1 } else { MIN_SECRET_BYTES };
        let secret =
            BASE64.decode(secret.trim().trim_start_matches("whsec_").trim_end_matches('=')).ok();
        let secret = secret.filter(|bytes| bytes.len() >= least).ok_or_else(|| {
            WrongCall(format!(
                "--webhook-secret: give whsec_ and then at least {MIN_SECRET_BYTES} bytes in base64, as from `openssl rand -base64 32`"
            ))
        })?;
        let tls = tls::client(self.webhook_ca.as_deref(), "--webhook-ca")?;
        Ok(Some(Webhook::new(url, &secret, tls)))
    }
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let is_web = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
    };
    let url = text
        .parse()
        .ok()
        .filter(is_web)
        .ok_or("write a URL, such as https://example.com/hooks/fixwin")?;
    if url.authority().is_some_and(|it| it.as_str().contains('@')) {
        return Err("the URL may hold no password; the signature shows who sends an event");
    }
    Ok(url)
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
