//! Turns the certificate files into what rustls needs for a handshake.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore, ServerConfig};
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::{Decode, Tag, Tagged};
use x509_cert::{Certificate, Version};

use super::pem::PemFile;
use crate::config::PemSource;
use crate::logging;

const EC_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const RSA_PSS_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");

/// Where an identity comes from.
#[derive(Clone)]
pub(super) struct IdentitySource {
    pub cert: PemSource,
    pub key: PemSource,
    pub client_ca: Option<PemSource>,
    /// What ALPN offers, best first.
    pub protocols: &'static [&'static str],
}

/// What the files held at one moment.
#[derive(Clone, PartialEq)]
pub(super) struct Snapshot {
    cert: PemFile,
    key: PemFile,
    client_ca: Option<PemFile>,
}

/// The server's certificate and key, and the clients that it accepts.
#[derive(Clone)]
pub(super) struct Identity {
    pub config: Arc<ServerConfig>,
    /// When the server's own certificate expires.
    pub expires: SystemTime,
}

impl IdentitySource {
    pub fn read(&self) -> Result<Snapshot, String> {
        let client_ca = self.client_ca.as_ref().map(|path| PemFile::read("TLS_CLIENT_CA", path));
        Ok(Snapshot {
            cert: PemFile::read("TLS_CERT", &self.cert)?,
            key: PemFile::read("TLS_KEY", &self.key)?,
            client_ca: client_ca.transpose()?,
        })
    }

    pub fn load(&self, files: &Snapshot) -> Result<Identity, String> {
        // The provider is named, because rustls has no default in a program that builds two.
        let provider = Arc::new(aws_lc_rs::default_provider());
        let key = files.key.private_key()?;
        let chain = files.cert.certificates()?;
        let expires = check_chain(&chain).map_err(|fault| files.cert.fault(&fault))?;
        let verifier = match &files.client_ca {
            Some(file) => client_verifier(file, &provider)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .expect("this provider supports the default versions")
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| explain_unusable_pair(&error, files, &provider))?;
        config.alpn_protocols = self.protocols.iter().map(|&name| name.into()).collect();
        Ok(Identity { config: Arc::new(config), expires })
    }
}

impl Identity {
    /// An expired certificate is served all the same, since a server that stays down helps nobody.
    pub fn log(&self, which: &str) {
        let date = httpdate::fmt_http_date(self.expires);
        if self.expires < SystemTime::now() {
            logging::warn!("{which} expired on {date}, so clients will refuse it");
        } else {
            logging::info!("{which} is valid until {date}");
        }
    }
}

/// Finds the faults that rustls would miss, or would blame on the key. Returns when the first
/// certificate expires.
fn check_chain(chain: &[CertificateDer<'_>]) -> Result<SystemTime, String> {
    // Only the issuers' lengths are checked, since clients accept more than a strict parser does.
    if let Some(index) = chain.iter().position(|der| AnyRef::from_der(der).is_err()) {
        return Err(format!("is damaged: certificate number {} is malformed", index + 1));
    }
    let certificate = Certificate::from_der(&chain[0])
        .map_err(|error| format!("begins with a certificate that is malformed: {error}"))?;
    let fields = certificate.tbs_certificate();
    if fields.version() != Version::V3 {
        return Err("has a certificate that is not X.509 version 3; issue it again with a \
                    subjectAltName, which clients need too"
            .into());
    }
    let key = fields.subject_public_key_info();
    let has_named_curve =
        key.algorithm.parameters.as_ref().is_some_and(|it| it.tag() == Tag::ObjectIdentifier);
    let is_compressed = matches!(key.subject_public_key.raw_bytes(), [2 | 3, ..]);
    let unsupported = match key.algorithm.oid {
        EC_KEY if !has_named_curve => {
            Some("spells out its curve; make the key with `-pkeyopt ec_param_enc:named_curve`")
        }
        EC_KEY if is_compressed => Some("is a compressed point; make the key uncompressed"),
        RSA_PSS_KEY => Some("is for RSA-PSS alone; make a plain RSA key"),
        _ => None,
    };
    if let Some(cause) = unsupported {
        return Err(format!("has a certificate whose key {cause}, and issue it again"));
    }
    Ok(UNIX_EPOCH + fields.validity().not_after.to_unix_duration())
}

fn client_verifier(
    file: &PemFile,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let unusable = |error: String| file.fault(&format!("has an unusable certificate: {error}"));
    let mut roots = RootCertStore::empty();
    for certificate in file.certificates()? {
        roots.add(certificate).map_err(|error| unusable(error.to_string()))?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    builder.build().map_err(|error| unusable(error.to_string()))
}

fn explain_unusable_pair(error: &Error, files: &Snapshot, provider: &CryptoProvider) -> String {
    let has_the_key = |certificate| {
        let key = files.key.private_key();
        key.is_ok_and(|key| CertifiedKey::from_der(vec![certificate], key, provider).is_ok())
    };
    let is_out_of_order = || files.cert.certificates().into_iter().flatten().any(has_the_key);
    match error {
        Error::InconsistentKeys(_) if is_out_of_order() => files.cert.fault(
            "is in the wrong order; put the server's own certificate before those of its issuers",
        ),
        Error::InconsistentKeys(_) => files.key.fault(
            "does not match the first certificate in LAMEDUCK_TLS_CERT, or any other there; give \
             the key that the certificate was issued for",
        ),
        Error::InvalidCertificate(cause) => {
            files.cert.fault(&format!("begins with an unusable certificate: {cause}"))
        }
        _ => files.key.fault(
            "has a key that is damaged or not supported; use RSA of 2048 to 8192 bits, ECDSA on \
             P-256, P-384 or P-521, or Ed25519",
        ),
    }
}
