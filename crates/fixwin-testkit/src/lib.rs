//! Real servers on free loopback ports. Whatever goes wrong here panics, and so fails the test.

mod caddy;
mod certificates;
mod client;
mod clock;
pub mod crash;
mod envoy;
pub mod grpc;
mod haproxy;
mod nginx;
mod past;
mod process;
mod redis;
mod server;
mod wait;

pub use self::redis::{Cluster, Redis};
pub use caddy::caddy;
pub use certificates::Certificates;
pub use client::{Reply, curl, request, try_request};
pub use clock::Clock;
pub use envoy::envoy;
pub use haproxy::haproxy;
pub use nginx::{nginx, nginx_with_worker};
pub use past::set_clock;
pub use process::{Process, Signal, free_port};
pub use server::Server;
pub use wait::{eventually, eventually_eq, start_of_window};
