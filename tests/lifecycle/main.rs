//! Probes and the drain, on real sockets, signals and processes.

mod checkers;
mod connections;
mod finite_streams;
mod hooks;
mod offline;
mod probes;
mod sick;
mod signals;
mod streams;
mod traffic;
mod turnstile;
mod warm_up;
mod work;
