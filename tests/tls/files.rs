//! Certificates and keys work as people save them, or stop start-up with a sentence.

use std::fs;

use lameduck::{Config, Lifecycle, Server};
use support::App;
use support::tls::{self, Authority, P256, Pair};

use crate::setup::hello;

const ISSUER: &str = "-CA ca.pem -CAkey ca.key";

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

/// Saves `content` in the authority's folder, and returns the path.
fn save(authority: &Authority, name: &str, content: impl AsRef<[u8]>) -> String {
    fs::write(authority.path(name), content).unwrap();
    authority.path(name)
}

#[track_caller]
fn assert_serves(authority: &Authority, cert: &str, key: &str) {
    let app = App::start(support::config().tls_cert(cert).tls_key(key), hello());
    assert_eq!(authority.connect(app.addr).get("/").unwrap().text(), "hello");
}

#[track_caller]
fn assert_refused(config: Config, parts: &[&str]) {
    let error = Server::bind(&config, &Lifecycle::new(&config)).unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "no {parts:?} in: {error}");
}

#[test]
#[ignore = "needs openssl"]
fn every_usual_kind_of_key_works_in_each_of_its_formats() {
    let authority = Authority::generate();
    for (kind, traditional_label) in [
        ("rsa:2048", Some("RSA PRIVATE KEY")),
        ("ec -pkeyopt ec_paramgen_curve:P-256", Some("EC PRIVATE KEY")),
        ("ec -pkeyopt ec_paramgen_curve:P-384", Some("EC PRIVATE KEY")),
        ("ec -pkeyopt ec_paramgen_curve:P-521", Some("EC PRIVATE KEY")),
        ("ed25519", None),
    ] {
        let pair = authority.issue_with("server", &format!("-newkey {kind} {ISSUER}"));
        assert!(read(&pair.key).contains("BEGIN PRIVATE KEY"));
        assert_serves(&authority, &pair.cert, &pair.key);
        if let Some(label) = traditional_label {
            let key = authority.openssl("pkey -in server.key -traditional");
            assert!(key.contains(label));
            assert_serves(&authority, &pair.cert, &save(&authority, "old.key", key));
        }
    }
    // This command puts a section with the curve's name before the key.
    let key = save(&authority, "curve.key", authority.openssl("ecparam -genkey -name prime256v1"));
    let pair = authority.issue_with("server", &format!("-key curve.key {ISSUER}"));
    assert_serves(&authority, &pair.cert, &key);
}

/// The client trusts only the root, so it fails unless both certificates are read.
#[test]
#[ignore = "needs openssl"]
fn a_chain_works_however_it_was_saved_and_also_in_one_file_with_its_key() {
    let authority = Authority::generate();
    authority.openssl(&format!(
        "req -x509 -noenc {P256} {ISSUER} -subj /CN=middle -keyout middle.key -out middle.pem"
    ));
    let pair = authority.issue_with("server", &format!("{P256} -CA middle.pem -CAkey middle.key"));
    let (own, middle, key) =
        (read(&pair.cert), read(&authority.path("middle.pem")), read(&pair.key));
    let app = App::start(pair.config(), hello());
    assert!(tls::connect(app.addr, authority.client_config(None)).is_err());

    let chain = save(&authority, "chain.pem", format!("{own}{middle}"));
    assert_serves(&authority, &chain, &pair.key);
    let all = format!("{own}{middle}{key}");
    for combined in [
        all.clone(),
        format!("{key}{own}{middle}"),
        all.replace('\n', "\r\n"),
        format!("\u{feff}{all}"),
        all.replace('\n', " \n    "),
        [own.trim(), middle.trim(), key.trim()].concat(),
        format!(
            "{}Bag Attributes\n  name: é\n{middle}\n\n{key}",
            authority.openssl("x509 -text -in server.pem")
        ),
    ] {
        let path = save(&authority, "all.pem", combined);
        assert_serves(&authority, &path, &path);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_key_that_cannot_be_used_stops_start_up_with_a_sentence() {
    let authority = Authority::generate();
    let (pair, other) = (authority.issue("server"), authority.issue("other"));
    let encrypt = "pkey -in server.key -aes256 -passout pass:secret";
    let key = read(&pair.key);
    for (content, cause) in [
        (read(&other.key), "does not match the first certificate"),
        (authority.openssl(encrypt), "has an encrypted key"),
        (authority.openssl(&format!("{encrypt} -traditional")), "has an encrypted key"),
        (authority.openssl("genrsa 1024"), "use RSA of 2048"),
        (read(&pair.cert), "has no private key"),
        (String::new(), "has no private key"),
        (key[..100].into(), "is incomplete"),
        (key.replacen("\nM", "\n?", 1), "is damaged"),
        (key.replace('\n', "\\n"), "is damaged"),
        (read(&other.key) + &key, "has several private keys"),
    ] {
        let config = pair.config().tls_key(save(&authority, "bad.key", content));
        assert_refused(config, &["LAMEDUCK_TLS_KEY", "bad.key", cause]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_file_that_cannot_be_used_stops_start_up_with_a_sentence() {
    let authority = Authority::generate();
    let pair = authority.issue("server");
    let with = |cert: String| Pair { cert, ..pair.clone() }.config();
    authority.openssl("x509 -in server.pem -outform DER -out server.der");
    let reversed = read(&authority.path("ca.pem")) + &read(&pair.cert);
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (path, cause) in [
        (authority.path("missing.pem"), "No such file"),
        (authority.path(""), "not a regular file"),
        (authority.path("server.der"), "convert DER"),
        (pair.key.clone(), "has no certificate"),
        (save(&authority, "junk.pem", junk), "malformed"),
        (save(&authority, "reversed.pem", reversed), "put the server's own certificate before"),
    ] {
        assert_refused(with(path), &["LAMEDUCK_TLS_CERT", cause]);
    }
    for (path, cause) in
        [(pair.key.clone(), "no certificate"), (authority.path("junk.pem"), "unusable")]
    {
        assert_refused(pair.config().tls_client_ca(path), &["LAMEDUCK_TLS_CLIENT_CA", cause]);
    }
}
