//! The settings of the feature `tls`.

use std::path::PathBuf;

use crate::config::{Config, Secret};

/// These need the feature `tls`.
impl Config {
    /// `LAMEDUCK_TLS_CERT`: the PEM file with the certificate chain for the app's listener.
    pub fn tls_cert(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.cert = Some(Secret(path.into()));
        self
    }

    /// `LAMEDUCK_TLS_KEY`: the PEM file with the certificate's private key.
    pub fn tls_key(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.key = Some(Secret(path.into()));
        self
    }

    /// `LAMEDUCK_TLS_CLIENT_CA`: a PEM file of authorities. If it is set, each client must show a
    /// certificate that one of them signed.
    pub fn tls_client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.client_ca = Some(Secret(path.into()));
        self
    }
}
