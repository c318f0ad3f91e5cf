//! Tells a set-up that can never work from a Redis that is down.
//!
//! A wrong protocol shows only as a timeout or a closed connection, as an outage does. So the port
//! is greeted twice more, with TLS and without, and with no password.

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redis::{ErrorKind, RedisError};
use rustls::AlertDescription as Alert;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::dialer::tcp_stream;
use super::tls::Tls;

const NOT_REDIS: &str = "answers, but it is not Redis";
const NEEDS_CERTIFICATE: &str = "asks for a client certificate; give one with --store-cert and --store-key, or with RedisOptions::client_certificate";
/// The first byte of a TLS alert.
const TLS_ALERT: u8 = 0x15;

/// What a port said to a greeting.
enum Answer {
    Redis,
    OtherProtocol,
    /// It speaks TLS, and turned us away.
    Alert(Alert),
    /// It speaks TLS, and we turned it away.
    Untrusted,
    Nothing,
}

/// What the port said with TLS and without.
pub(crate) struct Greetings {
    plain: Answer,
    secure: Answer,
    showed_certificate: bool,
}

impl Greetings {
    pub async fn send(name: &str, port: u16, tls: &Tls, patience: Duration) -> Self {
        let plain = async { first_byte(tcp_stream(name, port).await?).await };
        let secure =
            async { first_byte(tls.connect(name, tcp_stream(name, port).await?).await?).await };
        let (plain, secure) = tokio::join!(timeout(patience, plain), timeout(patience, secure));
        Self {
            plain: plain.map_or(Answer::Nothing, Answer::from),
            secure: secure.map_or(Answer::Nothing, Answer::from),
            showed_certificate: tls.has_client_certificate(),
        }
    }

    /// Why a URL without TLS cannot work, if that is certain.
    pub fn mistake_without_tls(&self) -> Option<String> {
        match (&self.plain, &self.secure) {
            (Answer::Redis, _) | (Answer::Nothing, Answer::Nothing) => None,
            (Answer::OtherProtocol, _) => Some(NOT_REDIS.to_owned()),
            _ => Some("speaks TLS; start the URL with rediss".to_owned()),
        }
    }

    /// Why a URL with TLS cannot work, if that is certain.
    pub fn mistake_with_tls(&self) -> Option<String> {
        match (&self.secure, &self.plain) {
            (Answer::Alert(Alert::InternalError), _) => None,
            (Answer::Alert(alert), _) => Some(self.refusal(*alert)),
            (Answer::Nothing, Answer::Redis) => {
                Some("does not speak TLS; start the URL with redis, not rediss".to_owned())
            }
            (Answer::OtherProtocol, _) | (Answer::Nothing, Answer::OtherProtocol) => {
                Some(NOT_REDIS.to_owned())
            }
            _ => None,
        }
    }

    fn refusal(&self, alert: Alert) -> String {
        match alert {
            Alert::ProtocolVersion => "speaks neither TLS 1.2 nor 1.3".to_owned(),
            _ if self.showed_certificate => {
                format!("refused TLS with this client certificate: {alert:?}")
            }
            Alert::CertificateRequired | Alert::BadCertificate => NEEDS_CERTIFICATE.to_owned(),
            // TLS 1.2 has no alert of its own for a missing certificate.
            Alert::HandshakeFailure => format!("refused TLS, and probably {NEEDS_CERTIFICATE}"),
            _ => format!("refused TLS: {alert:?}"),
        }
    }
}

/// Why the Unix socket that gave `error` cannot work, if that is certain.
pub(crate) fn socket_mistake(path: &Path, error: &RedisError) -> Option<String> {
    if error.kind() == ErrorKind::Parse {
        return Some(NOT_REDIS.to_owned());
    }
    if path.is_file() || path.is_dir() {
        return Some("is not a socket".to_owned());
    }
    // A missing socket is no mistake, because Redis removes it when it stops.
    let cause = error.source()?.downcast_ref::<Arc<dyn Error + Send + Sync>>()?;
    let kind = cause.downcast_ref::<io::Error>()?.kind();
    matches!(kind, io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput)
        .then(|| format!("cannot be opened: {error}"))
}

async fn first_byte(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<u8> {
    // TLS 1.3 refuses a client after the handshake. The write may then fail, but the read says why.
    let _ = stream.write_all(&redis::cmd("PING").get_packed_command()).await;
    let _ = stream.flush().await;
    stream.read_u8().await
}

impl From<io::Result<u8>> for Answer {
    fn from(first_byte: io::Result<u8>) -> Self {
        match first_byte {
            Ok(b'+' | b'-') => Self::Redis,
            Ok(TLS_ALERT) => Self::Nothing,
            Ok(_) => Self::OtherProtocol,
            Err(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::AlertReceived(alert)) => Self::Alert(*alert),
                Some(rustls::Error::InvalidCertificate(_)) => Self::Untrusted,
                _ => Self::Nothing,
            },
        }
    }
}
