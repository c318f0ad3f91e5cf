//! Opens a connection to one server, with or without TLS.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ErrorKind, FromRedisValue,
    IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisResult,
};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::address::Host;
use super::diagnosis::{Greetings, socket_mistake};
use super::options::RedisOptions;
use super::tls::Tls;
use crate::StoreError;

/// Added to the usual timeout: connecting takes several round trips, and no request waits for it.
const CONNECT_EXTRA_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Dialer {
    /// Without `uses_tls`, this serves only to find out whether a port wants TLS.
    tls: Tls,
    uses_tls: bool,
    has_connected: AtomicBool,
    pub timeout: Duration,
}

/// A connection to one server. It closes when its last clone is dropped.
#[derive(Clone)]
pub(crate) struct ServerConnection {
    commands: MultiplexedConnection,
    /// The task that reads and writes a TLS connection. Dropping the set stops it.
    _driver: Arc<JoinSet<()>>,
}

impl ServerConnection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        command.query_async(&mut self.commands).await
    }
}

impl Dialer {
    pub fn new(options: &RedisOptions) -> Result<Self, StoreError> {
        let uses_tls = options.address.is_tls();
        if !uses_tls && options.ca_certificates.is_some() {
            return Err(StoreError::Setup("a CA certificate needs a rediss URL".to_owned()));
        }
        if !uses_tls && options.identity.is_some() {
            return Err(StoreError::Setup("a client certificate needs a rediss URL".to_owned()));
        }
        Ok(Self {
            tls: Tls::new(options)?,
            uses_tls,
            has_connected: AtomicBool::new(false),
            timeout: options.timeout.saturating_add(CONNECT_EXTRA_TIME),
        })
    }

    /// Connects, logs in, and makes sure that the server answers.
    pub async fn dial(
        &self,
        host: &Host,
        login: &RedisConnectionInfo,
    ) -> RedisResult<ServerConnection> {
        let attempt = async {
            let opened = timeout(self.timeout, self.open(host, login)).await;
            let mut connection = opened.map_err(io::Error::from)??;
            connection.query::<()>(&redis::cmd("PING")).await?;
            self.has_connected.store(true, Relaxed);
            Ok(connection)
        };
        match attempt.await {
            Ok(connection) => Ok(connection),
            Err(error) => Err(Box::pin(self.explain(host, error)).await),
        }
    }

    async fn open(
        &self,
        host: &Host,
        login: &RedisConnectionInfo,
    ) -> RedisResult<ServerConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(Some(self.timeout));
        let without_tls = async |address: ConnectionAddr| {
            let info = address.into_connection_info()?.set_redis_settings(login.clone());
            Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await
        };
        let mut driver = JoinSet::new();
        let commands = match host {
            Host::Tcp { name, port } if self.uses_tls => {
                let stream = self.tls.connect(name, tcp_stream(name, *port).await?).await?;
                let (commands, drive) =
                    MultiplexedConnection::new_with_config(login, stream, config.clone()).await?;
                driver.spawn(drive);
                commands
            }
            Host::Tcp { name, port } => {
                without_tls(ConnectionAddr::Tcp(name.clone(), *port)).await?
            }
            Host::Unix(path) => without_tls(ConnectionAddr::Unix(path.clone())).await?,
        };
        Ok(ServerConnection { commands, _driver: Arc::new(driver) })
    }

    /// Replaces `error` by its cause, if that is a set-up that can never work.
    async fn explain(&self, host: &Host, error: RedisError) -> RedisError {
        // Once the set-up has worked, looking for a mistake would only delay the next attempt.
        let is_from_redis = !matches!(error.kind(), ErrorKind::Io | ErrorKind::Parse);
        if is_from_redis || self.has_connected.load(Relaxed) {
            return error;
        }
        let mistake = match host {
            Host::Unix(path) => socket_mistake(path, &error),
            Host::Tcp { name, port } => {
                let greetings = Greetings::send(name, *port, &self.tls, CONNECT_EXTRA_TIME).await;
                if self.uses_tls {
                    greetings.mistake_with_tls()
                } else {
                    greetings.mistake_without_tls()
                }
            }
        };
        mistake.map_or(error, |mistake| {
            (ErrorKind::InvalidClientConfig, "wrong set-up", format!("{host} {mistake}")).into()
        })
    }
}

pub(crate) async fn tcp_stream(name: &str, port: u16) -> io::Result<TcpStream> {
    // All addresses are tried at once, so that one that never answers does not use up the timeout.
    let addresses = lookup_host((name, port)).await?;
    let attempts: Vec<_> = addresses.map(|address| Box::pin(TcpStream::connect(address))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    let (socket, _slower) = select_ok(attempts).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
