//! Joins the layers: drives a protocol on each connection, admits requests, and answers the built-in
//! routes. Threads and epoll are the business of `runtime`.
//!
//! To follow a request, read `connection.rs`, `protocol/http1.rs`, `exchange/receiving.rs` and `job.rs`.

mod acceptor;
mod admin;
mod admission;
mod app;
mod builtin;
#[cfg(feature = "websocket")]
mod callback_job;
mod client;
mod connection;
mod context;
mod exchange;
mod extension;
mod frontend;
mod handle;
mod job;
mod meter;
mod protocol;
mod rejections;
mod service;
mod upload;
mod warnings;
mod writer_pipe;

pub(crate) use extension::Extension;
pub use handle::Server;
