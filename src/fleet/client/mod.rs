//! The HTTP/1.1 client of `Balancer::send`: ureq's protocol crate on a pool of TCP connections.
//!
//! It does not use a `ureq::Agent`, because any crate in an app can change what an agent does by
//! turning on a feature of ureq. With `cookies`, an agent sends one user's `Set-Cookie` with the
//! next user's request. With `gzip` or `charset`, it rewrites bodies. An agent also takes a reset
//! for the end of a body that has no length. This client keeps nothing between calls but idle
//! sockets, and passes bodies on as they came.

mod body;
mod call;
mod connection;
mod pool;

pub(super) use call::{CallError, Client};
