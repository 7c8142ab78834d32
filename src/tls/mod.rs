//! TLS for a listener, on rustls.
//!
//! `driver.rs` is the protocol that a connection speaks first. It has the threads of `handshakes.rs`
//! do the costly steps. The `Session` then becomes the layer of the connection's transport, and
//! encrypts and decrypts on the event loop. `pem.rs` and `identity.rs` read the certificate files, and
//! `watcher.rs` reads them again when they change.

mod driver;
mod fair_queue;
mod handshakes;
mod identity;
mod layer;
mod pem;
mod request;
mod server_name;
mod service;
mod session;
mod settings;
mod watcher;

use std::io;
use std::sync::Arc;

use driver::Handshake;
use service::TlsService;
#[cfg(any(test, fuzzing))]
pub(crate) use session::Session;

use crate::config::Config;
use crate::server::Features;

/// Has the app's listeners speak TLS, if a certificate is set.
pub(crate) fn attach(
    config: &Config,
    features: &mut Features,
) -> io::Result<Option<Arc<TlsService>>> {
    // ALPN offers the best first. rustls refuses a client that offers none of them.
    let protocols: &[&str] = match features.protocols.http2 {
        Some(_) => &["h2", "http/1.1", "http/1.0"],
        None => &["http/1.1", "http/1.0"],
    };
    let service = TlsService::start(&config.tls, protocols, config.loop_count())?.map(Arc::new);
    if let Some(service) = service.clone() {
        features.extensions.push(service.clone());
        features.protocols.handshake =
            Some(Arc::new(move || Box::new(Handshake::new(service.clone()))));
    }
    Ok(service)
}
