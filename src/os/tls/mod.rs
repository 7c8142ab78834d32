//! TLS for a listener, on rustls.
//!
//! A connection's handshake runs on the threads of `handshakes.rs`. Its [`Session`] then goes into its
//! transport, and encrypts and decrypts on the event loop. `pem.rs` and `identity.rs` read the
//! certificate files, and `watcher.rs` reads them again when they change.

mod fair_queue;
mod handshakes;
mod identity;
mod pem;
mod service;
mod session;
mod watcher;

pub(crate) use handshakes::PendingStep;
pub(crate) use service::TlsService;
pub(crate) use session::Session;
