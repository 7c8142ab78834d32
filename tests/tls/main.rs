//! The feature `tls`. Each test makes its own certificates.
#![cfg(target_os = "linux")]

mod closing;
mod deploys;
mod files;
mod handshakes;
mod identities;
mod outside;
mod renewal;
mod requests;
mod setup;
