//! WebSockets, on real sockets.

#![cfg(feature = "websocket")]

mod deploys;
mod drain;
mod handshake;
mod limits;
mod messages;
mod outside;
mod setup;
