//! What every HTTP front end needs: the client's address, and the answer to give it.

mod answer;
mod client;
mod forwarded;
pub(crate) mod grpc;

pub use answer::{Answer, HeaderStyle};
pub use client::{Client, TrustedProxies, parse_address};
pub use grpc::for_client as grpc_error_for_client;
pub use ipnet::IpNet;

#[cfg(feature = "policy")]
pub use crate::policy::http_request::host_of;
