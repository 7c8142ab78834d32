//! Reads a PEM file that a setting names. Each error is a sentence that names the setting, and
//! the file if there is one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::PemSource;

/// A bundle of all public authorities has about 220 KiB.
const LARGEST_FILE: u64 = 4 << 20;

const DASHES: &str = "-----";
const BEGIN: &str = "-----BEGIN ";

const CERTIFICATE_LABELS: [&str; 2] = ["CERTIFICATE", "X509 CERTIFICATE"];
const KEY_LABELS: [&str; 3] = ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"];

/// The ends of the labels that tools write beside a certificate, and that a server has no use for.
const HARMLESS_LABELS: [&str; 4] = ["PRIVATE KEY", "PUBLIC KEY", "PARAMETERS", "REQUEST"];

/// What lies between a BEGIN line and its END line.
struct Section<'a> {
    label: &'a str,
    body: &'a str,
}

/// The content of a file at one moment.
#[derive(Clone, PartialEq)]
pub(super) struct PemFile {
    setting: &'static str,
    /// `None` for text that the program gave.
    path: Option<PathBuf>,
    text: String,
}

impl PemFile {
    /// Follows symbolic links afresh, so it sees a link that has been swapped.
    pub fn read(setting: &'static str, source: &PemSource) -> Result<Self, String> {
        let path = match source {
            PemSource::File(path) => path,
            PemSource::Memory(bytes) => {
                return Ok(Self { setting, path: None, text: text_of(bytes) });
            }
        };
        // What names no file is not quoted, because it may be the key itself, in any encoding.
        let metadata = fs::metadata(path).map_err(|error| {
            format!(
                "LAMEDUCK_{setting} names no file that can be read: {error}; it takes the path of a \
                 PEM file, and not the file's text"
            )
        })?;
        let mut file = Self { setting, path: Some(path.into()), text: String::new() };
        let bytes = read(path, &metadata)
            .map_err(|error| file.fault(&format!("can't be read: {error}")))?;
        file.text = text_of(&bytes);
        Ok(file)
    }

    /// A sentence about this file.
    pub fn fault(&self, what_is_wrong: &str) -> String {
        match &self.path {
            Some(path) => format!("LAMEDUCK_{} ({path:?}) {what_is_wrong}", self.setting),
            None => format!("the text given in place of LAMEDUCK_{} {what_is_wrong}", self.setting),
        }
    }

    /// Returns at least one. A section that may hold certificates in another form is an error.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let mut certificates = Vec::new();
        for Section { label, body } in self.sections()? {
            if CERTIFICATE_LABELS.contains(&label) {
                certificates.push(self.decode(body)?.into());
            } else if !HARMLESS_LABELS.iter().any(|end| label.ends_with(end)) {
                return Err(self.fault(match label {
                    "TRUSTED CERTIFICATE" => {
                        "has a certificate with OpenSSL's trust settings, which would be ignored; \
                         remove them with `openssl x509 -in OLD -out NEW`"
                    }
                    "PKCS7" | "CMS" | "PKCS #7 SIGNED DATA" => {
                        "has a PKCS#7 bundle; convert it with `openssl pkcs7 -print_certs -in OLD \
                         -out NEW`"
                    }
                    "X509 CRL" => "has a revocation list, which would be ignored; remove it",
                    _ => "has a section that is neither a certificate nor a key; remove it",
                }));
            }
        }
        if certificates.is_empty() {
            return Err(self.lacks("certificate", "x509"));
        }
        Ok(certificates)
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let mut keys = self.sections()?;
        keys.retain(|section| section.label.ends_with("PRIVATE KEY"));
        let Section { label, body } = match keys[..] {
            [] => return Err(self.lacks("private key", "pkey")),
            [ref key] => key,
            _ => return Err(self.fault("has several private keys; leave only one in it")),
        };
        let fault = if label.starts_with("ENCRYPTED") || body.contains("4,ENCRYPTED") {
            "has an encrypted key; remove its passphrase with `openssl pkey -in OLD -out NEW`"
        } else if label.starts_with("OPENSSH") {
            "has a key in OpenSSH's format; give the key that was made for the certificate"
        } else if !KEY_LABELS.contains(label) {
            "has a kind of key that is not supported; use RSA, ECDSA or Ed25519"
        } else {
            // The content tells the format, because programs often write the label of another.
            let key = PrivateKeyDer::try_from(self.decode(body)?);
            return key
                .map_err(|_| self.fault("is damaged: its key is not PKCS#8, PKCS#1 or SEC1"));
        };
        Err(self.fault(fault))
    }

    /// Says what the file holds in place of what is `wanted`. `command` converts that from DER.
    fn lacks(&self, wanted: &str, command: &str) -> String {
        let signs = [
            ("CERTIFICATE REQUEST-", "it holds a request, which an authority has yet to sign"),
            ("CERTIFICATE-", "it holds a certificate, so the two files may be swapped"),
            ("PRIVATE KEY-", "it holds a private key, so the two files may be swapped"),
            ("PUBLIC KEY-", "it holds only a public key"),
            // This is `-----BEGIN` in base64, as the manifest of a Kubernetes Secret has it.
            (
                "LS0tLS1CRUdJT",
                "it is PEM that was encoded once more, so pass it through `base64 -d`",
            ),
        ];
        let cause = match signs.iter().find(|(sign, _)| self.text.contains(sign)) {
            Some((_, cause)) => (*cause).into(),
            None if self.text.trim().is_empty() => "it is empty".into(),
            None => format!(
                "it is not PEM (convert DER with `openssl {command} -inform DER`, and PFX with `openssl pkcs12`)"
            ),
        };
        self.fault(&format!("has no {wanted}; {cause}"))
    }

    /// Finds the sections by their markers alone. A parser that goes by lines would silently skip one
    /// that is indented, has lost its line breaks, or was appended to a file with no final one.
    fn sections(&self) -> Result<Vec<Section<'_>>, String> {
        let damaged = || {
            self.fault("is damaged: a BEGIN or END line is missing, or lacks its five plain dashes")
        };
        let has_marker = |outside: &str| {
            let markers = ["-END ", "BEGIN CERTIFICATE", "END CERTIFICATE", "BEGIN PRIVATE KEY"];
            markers.iter().any(|marker| outside.contains(marker))
        };
        let mut parts = self.text.split(BEGIN);
        if parts.next().is_some_and(has_marker) {
            return Err(damaged());
        }
        let section = |part| {
            let incomplete = || self.fault("is incomplete: a section has no END line");
            let (start, end) = str::split_once(part, "-END ").ok_or_else(incomplete)?;
            let (label, body) = start.split_once(DASHES).ok_or_else(damaged)?;
            let body = body.trim_end_matches('-');
            let (_, outside) = end.split_once(DASHES).ok_or_else(damaged)?;
            if has_marker(outside) { Err(damaged()) } else { Ok(Section { label, body }) }
        };
        parts.map(section).collect()
    }

    /// Decodes base64 whose line breaks may have become spaces, or the `\n` of a JSON string.
    fn decode(&self, body: &str) -> Result<Vec<u8>, String> {
        let body = body.replace("\\r", "").replace("\\n", "");
        let base64 = String::from_iter(body.split_whitespace());
        // rustls decodes base64 only as part of a section, and does not look at the bytes.
        let section = format!("{BEGIN}CERTIFICATE{DASHES}\n{base64}\n-----END CERTIFICATE-----\n");
        // The parser's own message may quote a key.
        let der = CertificateDer::from_pem_slice(section.as_bytes()).map_err(|_| {
            self.fault("is damaged: a section is not base64 between its BEGIN and END lines")
        })?;
        Ok(der.to_vec())
    }
}

/// PEM is ASCII, so without its zeros the UTF-16 that PowerShell writes is PEM too.
fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

fn read(path: &Path, metadata: &fs::Metadata) -> io::Result<Vec<u8>> {
    // A pipe could be read only once, and opening it may block.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    } else if metadata.len() > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
    Ok(bytes)
}
