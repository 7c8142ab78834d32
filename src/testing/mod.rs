//! Tests for handlers and for the order of a drain, with no socket and no sleep.

mod call;
mod client;
mod drain;
mod jar;
mod wire;

pub use client::Client;
pub use drain::Drain;
