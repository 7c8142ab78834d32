//! Certificates that are made for one test, and a client that trusts them. Only a test with the
//! feature `tls` can use these.

use std::fs;
use std::io::{self, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyIdMethod,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::Client;
use crate::key::{Key, provider};

/// Reading from it fails with `UnexpectedEof` if the server closes without `close_notify`.
pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;
pub type TlsClient = Client<TlsStream>;

/// A certificate authority, in a temporary folder that also holds what it issues.
pub struct Authority {
    folder: TempDir,
    issuer: Issuer<'static, Key>,
}

/// The paths of a certificate and its key.
#[derive(Clone, Debug)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Authority {
    /// A root.
    pub fn generate() -> Self {
        Self::new("authority", None)
    }

    /// An authority that this one has signed.
    pub fn intermediate(&self) -> Self {
        Self::new("intermediate", Some(self))
    }

    fn new(name: &str, parent: Option<&Self>) -> Self {
        let key = Key::generate();
        let mut params = parameters(name, &key, &[], 30);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let cert = match parent {
            Some(parent) => params.signed_by(&key, &parent.issuer),
            None => params.self_signed(&key),
        };
        let folder = tempfile::tempdir().unwrap();
        let authority = Self { folder, issuer: Issuer::new(params, key) };
        fs::write(authority.cert(), cert.unwrap().pem()).unwrap();
        authority
    }

    /// Runs `openssl` in the folder, and returns what it has printed. Only ignored tests may.
    #[track_caller]
    pub fn openssl(&self, arguments: &str) -> String {
        let mut command = Command::new("openssl");
        command.args(arguments.split_whitespace()).current_dir(&self.folder);
        let output = command.output().expect("these tests need openssl");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).into_os_string().into_string().unwrap()
    }

    /// The authority's own certificate, for `--cacert`.
    pub fn cert(&self) -> PathBuf {
        self.path("ca.pem").into()
    }

    /// Issues `NAME.pem` and `NAME.key` for `localhost` and 127.0.0.1. A client can use them too.
    pub fn issue(&self, name: &str) -> Pair {
        self.issue_for_days(name, 30)
    }

    /// The same, for this many days.
    pub fn issue_for_days(&self, name: &str, days: u32) -> Pair {
        let key = &Key::generate();
        let params = parameters(name, key, &["localhost", "127.0.0.1"], days);
        let pair = Pair {
            cert: self.path(&format!("{name}.pem")),
            key: self.path(&format!("{name}.key")),
        };
        fs::write(&pair.key, key.pem()).unwrap();
        fs::write(&pair.cert, params.signed_by(key, &self.issuer).unwrap().pem()).unwrap();
        pair
    }

    /// Has its clients also trust a self-signed certificate. `pem` holds that and its key.
    pub fn adopt(&self, pem: &str) -> Pair {
        fs::write(self.cert(), fs::read_to_string(self.cert()).unwrap() + pem).unwrap();
        let path = self.path("adopted.pem");
        fs::write(&path, pem).unwrap();
        Pair { cert: path.clone(), key: path }
    }

    /// Settings that trust this authority, and show `identity` if the server asks.
    pub fn client_config(&self, identity: Option<&Pair>) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        certificates(self.cert()).into_iter().for_each(|root| roots.add(root).unwrap());
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let Some(pair) = identity else { return builder.with_no_client_auth() };
        let key = PrivateKeyDer::from_pem_file(&pair.key).unwrap();
        builder.with_client_auth_cert(certificates(&pair.cert), key).unwrap()
    }

    /// A headless Chromium that reaches only 127.0.0.1. It takes no file of authorities, so it is told
    /// to trust the one key that was issued as `name`.
    pub fn chromium(&self, name: &str) -> Command {
        self.openssl(&format!("pkey -in {name}.key -pubout -outform DER -out public.der"));
        self.openssl("dgst -sha256 -binary -out public.sha256 public.der");
        let key = self.openssl("base64 -in public.sha256");
        let mut chromium = Command::new("chromium");
        chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--disable-dev-shm-usage"]);
        chromium.args(["--no-first-run", "--disable-sync", "--no-proxy-server"]);
        chromium.args(["--disable-background-networking", "--disable-component-update"]);
        // The sandbox does not start as root.
        chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        chromium.arg(format!("--user-data-dir={}", self.path("profile")));
        chromium.arg(format!("--ignore-certificate-errors-spki-list={}", key.trim()));
        chromium
    }

    /// Connects, and completes the handshake.
    #[track_caller]
    pub fn connect(&self, addr: SocketAddr) -> TlsClient {
        connect(addr, self.client_config(None)).unwrap()
    }
}

impl Pair {
    /// The settings for [`crate::Testbed::start`].
    pub fn settings(&self) -> [(&str, &str); 2] {
        [("TLS_CERT", &self.cert), ("TLS_KEY", &self.key)]
    }
}

/// [`config`](crate::config) with TLS, from a [`Pair`]. It is a macro because the methods that it calls
/// exist only with the feature `tls`, and this crate is built without that too.
#[macro_export]
macro_rules! tls_config {
    ($pair:expr) => {{
        let pair: &$crate::tls::Pair = &$pair;
        $crate::config().tls_cert(&pair.cert).tls_key(&pair.key)
    }};
}

/// Describes a certificate for `hosts` that is valid from now on.
fn parameters(name: &str, key: &Key, hosts: &[&str], days: u32) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(key.id().into());
    params.key_identifier_method = KeyIdMethod::PreSpecified(key.id());
    params.not_before = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed().unwrap();
    params.not_after = params.not_before + days * Duration::from_secs(24 * 60 * 60);
    params
}

/// The certificates in a PEM file.
pub fn certificates(path: impl AsRef<Path>) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap).collect()
}

/// Connects with these settings, and completes the handshake.
pub fn connect(addr: SocketAddr, config: impl Into<Arc<ClientConfig>>) -> io::Result<TlsClient> {
    let mut socket = Client::try_connect(addr)?.0.into_inner();
    let mut session =
        ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    session.complete_io(&mut socket)?;
    Ok(Client(BufReader::new(StreamOwned::new(session, socket))))
}
