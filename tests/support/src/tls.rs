//! Certificates that the `openssl` program makes for one test, and a client that trusts them.

use std::io::{self, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use lameduck::Config;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::Client;

/// Reading from it fails with `UnexpectedEof` if the server closes without `close_notify`.
pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;
pub type TlsClient = Client<TlsStream>;

/// The options of `openssl req` for a P-256 key.
pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// A certificate authority, in a temporary folder that also holds what it issues.
pub struct Authority {
    folder: TempDir,
}

/// The paths of a certificate and its key.
#[derive(Clone, Debug)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let authority = Self { folder: tempfile::tempdir().unwrap() };
        authority.openssl(&format!(
            "req -x509 -noenc -days 30 {P256} -subj /CN=authority -keyout ca.key -out ca.pem"
        ));
        authority
    }

    /// Runs `openssl` in the folder, and returns what it has printed.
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
        self.issue_with(name, &format!("{P256} -days 30 -CA ca.pem -CAkey ca.key"))
    }

    /// The same, with these options of `openssl req` for the key, the days and the issuer.
    pub fn issue_with(&self, name: &str, options: &str) -> Pair {
        self.openssl(&format!(
            "req -x509 -noenc {options} -subj /CN={name} -keyout {name}.key -out {name}.pem \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ));
        Pair { cert: self.path(&format!("{name}.pem")), key: self.path(&format!("{name}.key")) }
    }

    /// Settings that trust this authority, and show `identity` if the server asks.
    pub fn client_config(&self, identity: Option<&Pair>) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.cert()).unwrap()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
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
    /// [`crate::config`], with TLS.
    pub fn config(&self) -> Config {
        crate::config().tls_cert(&self.cert).tls_key(&self.key)
    }

    /// The settings for [`crate::Testbed::start`].
    pub fn settings(&self) -> [(&str, &str); 2] {
        [("TLS_CERT", &self.cert), ("TLS_KEY", &self.key)]
    }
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
