//! The settings of the feature `tls`.

use std::io;
use std::path::PathBuf;

use super::service::TlsService;
use crate::config::{Config, PemSource, Secret, invalid};
use crate::server::Server;

/// These need the feature `tls`.
impl Config {
    /// `LAMEDUCK_TLS_CERT`: the PEM file with the certificate chain for the app's listener.
    pub fn tls_cert(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.cert = Some(Secret(PemSource::File(path.into())));
        self
    }

    /// `LAMEDUCK_TLS_KEY`: the PEM file with the certificate's private key.
    pub fn tls_key(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.key = Some(Secret(PemSource::File(path.into())));
        self
    }

    /// The certificate chain and its private key as PEM text, in place of the two files. Renew them
    /// with [`Server::replace_tls_pem`].
    pub fn tls_pem(mut self, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.tls.cert = Some(Secret(PemSource::Memory(cert.as_ref().into())));
        self.tls.key = Some(Secret(PemSource::Memory(key.as_ref().into())));
        self
    }

    /// `LAMEDUCK_TLS_CLIENT_CA`: a PEM file of authorities. If it is set, each client must show a
    /// certificate that one of them signed.
    pub fn tls_client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.client_ca = Some(Secret(PemSource::File(path.into())));
        self
    }
}

/// This needs the feature `tls`.
impl Server {
    /// Serves this certificate chain and private key, given as PEM text, from the next handshake on.
    /// Open connections go on. If the old pair came from files, those are no longer watched.
    ///
    /// # Errors
    ///
    /// The pair is malformed or does not match, or the server was bound without TLS. Nothing has
    /// changed.
    pub fn replace_tls_pem(&self, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<()> {
        let tls = self.extension::<TlsService>().ok_or_else(|| {
            invalid("this server does not speak TLS; bind it with `Config::tls_pem`".into())
        })?;
        let (cert, key) = (cert.as_ref().into(), key.as_ref().into());
        tls.replace(PemSource::Memory(cert), PemSource::Memory(key))
    }
}
