//! A new ECDSA key on P-256, which signs through rustls's provider.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use rustls::{ClientConfig, SignatureScheme};

/// PKCS#8 for such a key, up to the 32 bytes of its secret (RFC 5958 §2 and RFC 5915 §3).
const PKCS8_START: &[u8] = b"\x30\x41\x02\x01\x00\
    \x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\
    \x04\x27\x30\x25\x02\x01\x01\x04\x20";

/// The length of the public key, with which its `SubjectPublicKeyInfo` ends.
const POINT_LENGTH: usize = 65;

/// The provider that the features of rustls select.
#[allow(deprecated, reason = "a provider can be named only in a build that has one")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    ClientConfig::builder().crypto_provider().clone()
}

pub(crate) struct Key {
    pkcs8: Vec<u8>,
    signer: Arc<dyn SigningKey>,
    point: Vec<u8>,
}

impl Key {
    pub fn generate() -> Self {
        let provider = provider();
        let mut secret = [0; 32];
        provider.secure_random.fill(&mut secret).unwrap();
        // The secret must be below the order of the curve.
        secret[0] &= 0x7f;
        let pkcs8 = [PKCS8_START, &secret].concat();
        let der = PrivateKeyDer::Pkcs8(pkcs8.clone().into());
        let signer = provider.key_provider.load_private_key(der).unwrap();
        let point = signer.public_key().unwrap().last_chunk::<POINT_LENGTH>().unwrap().to_vec();
        Self { pkcs8, signer, point }
    }

    pub fn pem(&self) -> String {
        let base64 = BASE64_STANDARD.encode(&self.pkcs8);
        let (first, second) = base64.split_at(64);
        format!("-----BEGIN PRIVATE KEY-----\n{first}\n{second}\n-----END PRIVATE KEY-----\n")
    }

    /// Bytes that no other key has, for a serial number or a key identifier.
    pub fn id(&self) -> Vec<u8> {
        self.point[..16].into()
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.point
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signer = self.signer.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256]).unwrap();
        Ok(signer.sign(message).unwrap())
    }
}
