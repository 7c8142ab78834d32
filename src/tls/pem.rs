//! Reads a PEM file that a setting names. Each error is a sentence that names the setting, and
//! the file if there is one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::PemSource;

/// A bundle of all public authorities has about 220 KiB.
const LARGEST_FILE: u64 = 4 << 20;

const BEGIN: &str = "-----BEGIN ";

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
                return Ok(Self {
                    setting,
                    path: None,
                    text: String::from_utf8_lossy(bytes).into(),
                });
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
        file.text = String::from_utf8_lossy(&bytes).into_owned();
        Ok(file)
    }

    /// A sentence about this file.
    pub fn fault(&self, what_is_wrong: &str) -> String {
        match &self.path {
            Some(path) => format!("LAMEDUCK_{} ({path:?}) {what_is_wrong}", self.setting),
            None => format!("the text given in place of LAMEDUCK_{} {what_is_wrong}", self.setting),
        }
    }

    /// Returns at least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let certificates = self.objects()?;
        if certificates.is_empty() {
            return Err(self.fault(
                "has no certificate; it must be a PEM file in UTF-8 with a line `BEGIN \
                 CERTIFICATE` (convert DER with `openssl x509`, and PFX with `openssl pkcs12`)",
            ));
        }
        Ok(certificates)
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let marks = ["BEGIN ENCRYPTED PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"];
        if marks.iter().any(|mark| self.text.contains(mark)) {
            return Err(self.fault(
                "has an encrypted key; remove its passphrase with `openssl pkey -in OLD -out NEW`",
            ));
        }
        let mut keys = self.objects()?;
        match (keys.pop(), keys.is_empty()) {
            (Some(key), true) => Ok(key),
            (Some(_), false) => Err(self.fault("has several private keys; leave only one in it")),
            (None, _) => Err(self.fault(
                "has no private key; it must be a PEM file in UTF-8 with a PKCS#8, PKCS#1 or SEC1 \
                 key (convert DER with `openssl pkey`, and PFX with `openssl pkcs12`)",
            )),
        }
    }

    /// Parses each section by itself. The parser looks for `BEGIN` only at the start of a line, and so
    /// would silently skip a section that is indented, follows a byte order mark, or was appended to a
    /// file with no final line break.
    fn objects<T: PemObject>(&self) -> Result<Vec<T>, String> {
        let mut objects = Vec::new();
        for section in self.text.split(BEGIN).skip(1) {
            let lines: Vec<_> = section.lines().map(str::trim).collect();
            match T::from_pem_slice(format!("{BEGIN}{}\n", lines.join("\n")).as_bytes()) {
                Ok(object) => objects.push(object),
                Err(pem::Error::NoItemsFound) => {}
                Err(pem::Error::MissingSectionEnd { .. }) => {
                    return Err(self.fault("is incomplete: a section has no END line"));
                }
                // The parser's own message may quote a key.
                Err(_) => {
                    return Err(self.fault(
                        "is damaged: a section is not base64 between a BEGIN line and an END line",
                    ));
                }
            }
        }
        Ok(objects)
    }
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
