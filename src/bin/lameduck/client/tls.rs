//! Which certificates the drill trusts, and which name it asks for.

use std::io;
use std::path::Path;
use std::sync::Arc;

use http::uri::Authority;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::cli::Protocol;
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// Trusts the certificates in `cacert`, or those of the system.
    pub fn new(cacert: Option<&Path>, host: &str, protocol: Protocol) -> Result<Self> {
        let trusted = match cacert {
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| format!("cannot read --cacert {}: {error}", path.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        if roots.is_empty() {
            return Err("found no certificate to trust; give --cacert a PEM file with one".into());
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let pinned = if cacert.is_some() { trusted } else { Vec::new() };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                pinned,
                chains: chains.build()?,
            }))
            .with_no_client_auth();
        let alpn = if protocol == Protocol::Http2 { "h2" } else { "http/1.1" };
        config.alpn_protocols = vec![alpn.into()];

        let name = server_name(host).ok_or_else(|| format!("{host:?} is no host name for TLS"))?;
        Ok(Self { config: config.into(), name })
    }

    pub fn start_session(&self) -> io::Result<ClientConnection> {
        ClientConnection::new(self.config.clone(), self.name.clone()).map_err(io::Error::other)
    }
}

fn server_name(host: &str) -> Option<ServerName<'static>> {
    let authority: Authority = host.parse().ok()?;
    ServerName::try_from(authority.host().trim_matches(['[', ']']).to_owned()).ok()
}

/// Verifies a chain as usual, and also accepts the very certificates that are in `--cacert`.
///
/// `openssl req -x509` marks a self-signed certificate as a CA, and rustls refuses a CA's
/// certificate as a server's own. The server must still prove that it has the key.
#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.pinned.iter().any(|pinned| pinned[..] == certificate[..]) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
