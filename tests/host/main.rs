//! One host: sockets that a supervisor holds, reloads, Unix sockets, platforms and proxies.
#![cfg(target_os = "linux")]

mod checkers;
mod handover;
mod hangup;
mod inherited;
mod notify;
mod platform;
mod programs;
mod proxies;
mod reload;
mod secrets;
mod service;
mod store;
mod supervisord;
mod systemd;
mod unix;
