//! WebSockets, on real sockets.

mod deploys;
mod drain;
mod handshake;
mod limits;
mod messages;
mod outside;
mod setup;
