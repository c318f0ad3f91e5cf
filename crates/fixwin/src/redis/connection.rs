//! Reaching the right server, in each topology.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, InfoDict, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, RedisResult, TlsCertificates,
};

use super::RedisOptions;
use super::address::Topology;
use crate::StoreError;

/// Connecting takes several round trips, and no request waits for it.
const CONNECT_ALLOWANCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Connection {
    /// It never sends a command twice.
    Primary { connection: MultiplexedConnection, host: (String, u16) },
    /// It follows redirections, and sends a command again after a lost connection.
    Cluster(ClusterConnection),
}

impl Connection {
    /// Connects, and says whether the server may evict counters.
    pub async fn open(options: &RedisOptions) -> Result<(Self, bool), StoreError> {
        let address = &options.address;
        let hosts = match &address.topology {
            Topology::Sentinel { .. } => vec![named_primary(options).await?],
            _ => address.hosts.clone(),
        };
        // Even a Cluster is first met through one plain connection, whose errors keep their cause.
        let greet = |host: (String, u16)| async move {
            Ok((dial(options, host.clone(), &address.login).await?, host))
        };
        let (mut connection, host) = first_success(hosts, greet).await?;
        let info: Option<InfoDict> = redis::cmd("INFO").query_async(&mut connection).await.ok();
        let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
        let may_evict = field("maxmemory").is_some_and(|bytes| bytes != "0")
            && field("maxmemory_policy").is_some_and(|policy| policy != "noeviction");

        let setup = |advice: &str| Err(StoreError::Setup(format!("{address} {advice}")));
        let connection = match (&address.topology, field("cluster_enabled").as_deref()) {
            (Topology::Cluster, Some("0")) => return setup("is not a Cluster; use redis://"),
            (Topology::Cluster, _) => {
                Self::Cluster(join_cluster(options).await.map_err(store_error)?)
            }
            (_, Some("1")) => return setup("is part of a Cluster; use redis+cluster://"),
            _ if field("sentinel_masters").is_some() => {
                return setup("is a sentinel; use redis+sentinel://");
            }
            _ => Self::Primary { connection, host },
        };
        Ok((connection, may_evict))
    }

    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Primary { connection, .. } => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// Ends when the sentinels name another primary. The old one may go on taking writes for seconds.
    pub async fn superseded(&self, options: &RedisOptions) {
        let (Self::Primary { host, .. }, Topology::Sentinel { .. }) =
            (self, &options.address.topology)
        else {
            return std::future::pending().await;
        };
        while !named_primary(options).await.is_ok_and(|named| named != *host) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn named_primary(options: &RedisOptions) -> Result<(String, u16), StoreError> {
    let Topology::Sentinel { name, login } = &options.address.topology else {
        return Err(StoreError::Setup("the URL names no sentinel".to_owned()));
    };
    let ask = |host| async move {
        let mut sentinel = dial(options, host, login).await?;
        let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).clone();
        let primary: Option<_> = question.query_async(&mut sentinel).await.map_err(store_error)?;
        primary
            .ok_or_else(|| StoreError::Setup(format!("the sentinels know no primary named {name}")))
    };
    first_success(options.address.hosts.clone(), ask).await
}

async fn first_success<T, F: Future<Output = Result<T, StoreError>>>(
    hosts: Vec<(String, u16)>,
    attempt: impl Fn((String, u16)) -> F,
) -> Result<T, StoreError> {
    let mut outcome = Err(StoreError::Setup("the URL names no host".to_owned()));
    for host in hosts {
        outcome = attempt(host).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn dial(
    options: &RedisOptions,
    host: (String, u16),
    login: &RedisConnectionInfo,
) -> Result<MultiplexedConnection, StoreError> {
    let timeout = Some(options.timeout.saturating_add(CONNECT_ALLOWANCE));
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(timeout).set_response_timeout(timeout);
    let info = options
        .address
        .socket(host)
        .into_connection_info()
        .map_err(store_error)?
        .set_redis_settings(login.clone());
    let client = match certificates(options) {
        Some(certificates) => Client::build_with_tls(info, certificates),
        None => Client::open(info),
    };
    let client = client.map_err(|error| StoreError::Setup(error.to_string()))?;
    let mut connection =
        client.get_multiplexed_async_connection_with_config(&config).await.map_err(store_error)?;
    redis::cmd("PING").exec_async(&mut connection).await.map_err(store_error)?;
    Ok(connection)
}

async fn join_cluster(options: &RedisOptions) -> RedisResult<ClusterConnection> {
    let address = &options.address;
    let seed = |host: &(String, u16)| {
        Ok(address
            .socket(host.clone())
            .into_connection_info()?
            .set_redis_settings(address.login.clone()))
    };
    let seeds = address.hosts.iter().map(seed).collect::<RedisResult<Vec<_>>>()?;
    let timeout = options.timeout.saturating_add(CONNECT_ALLOWANCE);
    // Short pauses, so that a call can wait out a moving slot within its deadline.
    let mut builder =
        ClusterClient::builder(seeds).retries(100).min_retry_wait(2).max_retry_wait(10);
    builder = builder
        .connection_timeout(timeout)
        .response_timeout(timeout)
        .overall_response_timeout(None);
    if let Some(certificates) = certificates(options) {
        builder = builder.certs(certificates);
    }
    builder.build()?.get_async_connection().await
}

fn certificates(options: &RedisOptions) -> Option<TlsCertificates> {
    options
        .ca_certificates
        .clone()
        .map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) })
}

/// Tells what waiting can mend from what it cannot.
pub(super) fn store_error(error: RedisError) -> StoreError {
    let text = error.to_string();
    let is_setup =
        matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
            || ["certificate", "DB index", "user executing the script"]
                .iter()
                .any(|words| text.contains(words));
    if is_setup { StoreError::Setup(text) } else { StoreError::Unavailable(text) }
}
