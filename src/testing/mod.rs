//! Tests for handlers and for the order of a drain, with no socket and no sleep.

mod client;
mod drain;
mod jar;

pub use client::Client;
pub use drain::Drain;
