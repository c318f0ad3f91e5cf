use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

use super::connection::{self, Handler};

/// Further clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 16_384;
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
        };
        bind().map_err(|error: std::io::Error| {
            anyhow!("cannot listen on {address}: {error}; choose another address with {flag}")
        })
    }

    /// Where a client on this machine reaches the listener.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
        }
        format!("http://{address}")
    }

    pub async fn serve(self, handler: impl Handler) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut failing = false;
        while let Ok(place) = places.clone().acquire_owned().await {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    failing = false;
                    let _ = stream.set_nodelay(true);
                    tokio::spawn(connection::serve(stream, peer.ip(), place, handler.clone()));
                }
                // Most likely out of file descriptors, which only closing connections can mend.
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot accept connections on {}: {error}", self.address);
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
