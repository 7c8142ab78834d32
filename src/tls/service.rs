//! What the connections of a TLS listener share: the current certificate, and the threads.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::handshakes::{HandshakeQueue, PendingStep};
use super::identity::{Identity, IdentitySource};
use super::session::Session;
use super::watcher::{self, Watcher};
use crate::config::{PemSource, TlsFiles, invalid};
use crate::server::Extension;
use crate::sync::lock;

/// How long stopping waits for the threads. The watcher may be stuck on a network file system.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct TlsService {
    /// Held while `identity` is replaced, so that the files never overwrite a newer pair.
    watcher: Arc<Mutex<Watcher>>,
    /// No other lock is taken under it.
    identity: Arc<Mutex<Identity>>,
    handshakes: Arc<HandshakeQueue>,
    /// It is `None` once they have been stopped. No other lock is taken under it.
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    handles: Vec<JoinHandle<()>>,
    /// Dropping this ends the watcher.
    keep_watching: Sender<()>,
    /// Disconnects when every thread has finished.
    finished: Receiver<()>,
}

impl TlsService {
    /// Returns `None` if no certificate is set. ALPN offers `protocols`, and prefers the first.
    pub fn start(
        files: &TlsFiles,
        protocols: &'static [&'static str],
        handshake_threads: usize,
    ) -> io::Result<Option<Self>> {
        let TlsFiles { cert: Some(cert), key: Some(key), client_ca } = files.clone() else {
            return Ok(None);
        };
        let client_ca = client_ca.map(|path| path.0);
        let source = IdentitySource { cert: cert.0, key: key.0, client_ca, protocols };
        let (watcher, identity) = Watcher::new(source).map_err(invalid)?;

        let (keep_watching, must_watch) = crossbeam_channel::bounded(0);
        let (is_running, finished) = crossbeam_channel::bounded(0);
        let service = Self {
            watcher: Arc::new(Mutex::new(watcher)),
            identity: Arc::new(Mutex::new(identity)),
            handshakes: Arc::new(HandshakeQueue::new()),
            threads: Mutex::new(Some(Threads { handles: Vec::new(), keep_watching, finished })),
        };
        for _ in 0..handshake_threads {
            let handshakes = service.handshakes.clone();
            service.spawn("lameduck-tls", &is_running, move || handshakes.run())?;
        }
        let (watcher, current) = (service.watcher.clone(), service.identity.clone());
        service.spawn("lameduck-certs", &is_running, move || {
            while must_watch.recv_timeout(watcher::INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let mut watcher = lock(&watcher);
                if let Some(identity) = watcher.look() {
                    *lock(&current) = identity.clone();
                    identity.log("the new TLS certificate");
                }
            }
        })?;
        Ok(Some(service))
    }

    fn spawn(
        &self,
        name: &str,
        is_running: &Sender<()>,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let is_running = is_running.clone();
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            work();
            drop(is_running);
        })?;
        if let Some(threads) = &mut *lock(&self.threads) {
            threads.handles.push(handle);
        }
        Ok(())
    }

    /// Takes the certificate and the key from here on, if they are good.
    pub fn replace(&self, cert: PemSource, key: PemSource) -> io::Result<()> {
        let mut watcher = lock(&self.watcher);
        let source = IdentitySource { cert, key, ..watcher.source.clone() };
        let (new_watcher, identity) = Watcher::new(source).map_err(invalid)?;
        *watcher = new_watcher;
        *lock(&self.identity) = identity;
        Ok(())
    }

    /// Begins a session, which keeps the current certificate for life.
    pub fn new_session(&self) -> Result<Box<Session>, rustls::Error> {
        let config = lock(&self.identity).config.clone();
        Session::new(config)
    }

    /// Has a thread process what the session has received, and then call `waker`. Clients take turns
    /// by their addresses.
    pub fn advance_handshake(
        &self,
        session: Box<Session>,
        client: Option<IpAddr>,
        waker: Waker,
    ) -> PendingStep {
        self.handshakes.push(session, client, waker)
    }

    /// When the current certificate expires.
    pub fn expires(&self) -> std::time::SystemTime {
        lock(&self.identity).expires
    }
}

impl Extension for TlsService {
    fn close(&self) {
        let Some(threads) = lock(&self.threads).take() else { return };
        self.handshakes.close();
        drop(threads.keep_watching);
        if threads.finished.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Disconnected) {
            threads.handles.into_iter().for_each(|handle| _ = handle.join());
        }
    }
}

impl Drop for TlsService {
    fn drop(&mut self) {
        self.close();
    }
}
