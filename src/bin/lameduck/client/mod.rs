//! Clients that tell exactly how a request failed.

mod http1;

pub use http1::{Client, Request};
