//! HTTP/2, on real sockets.

mod client;
mod requests;
mod setup;
