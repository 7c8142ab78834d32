//! HTTP/2, on real sockets.

mod bodies;
mod client;
mod deploys;
mod drain;
mod isolation;
mod limits;
mod outside;
mod requests;
mod setup;
mod timeouts;
