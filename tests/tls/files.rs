//! Certificates and keys work as people save them, or stop start-up with a sentence.

use std::fs;

use lameduck::{Config, Lifecycle, Server};
use support::tls::{self, Authority, Pair};
use support::{App, tls_config};

use crate::setup::hello;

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

/// The other tests use P-256.
#[test]
fn every_usual_kind_of_key_works() {
    let authority = Authority::generate();
    for pair in [
        include_str!("pairs/rsa.pem"),
        include_str!("pairs/p384.pem"),
        include_str!("pairs/p521.pem"),
        include_str!("pairs/ed25519.pem"),
    ] {
        let pair = authority.adopt(pair);
        assert_serves(&authority, &pair.cert, &pair.key);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_key_works_in_each_format_that_openssl_writes() {
    let authority = Authority::generate();
    for (command, label) in [
        ("genrsa -traditional 2048", "BEGIN RSA PRIVATE KEY"),
        // This command puts a section with the curve's name before the key.
        ("ecparam -genkey -name prime256v1", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -noout -name secp384r1", "BEGIN EC PRIVATE KEY"),
        ("ecparam -genkey -noout -name secp521r1", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ed25519", "BEGIN PRIVATE KEY"),
    ] {
        let written = save(&authority, "written.key", authority.openssl(command));
        assert!(read(&written).contains(label));
        let pkcs8 = authority.openssl("pkey -in written.key");
        let pair = authority.adopt(&authority.openssl(
            "req -x509 -new -key written.key -subj /CN=localhost \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE",
        ));
        assert_serves(&authority, &pair.cert, &written);
        assert_serves(&authority, &pair.cert, &save(&authority, "pkcs8.key", pkcs8));
    }
}

/// The client trusts only the root, so it fails unless both certificates are read.
#[test]
fn a_chain_works_however_it_was_saved_and_also_in_one_file_with_its_key() {
    let authority = Authority::generate();
    let intermediate = authority.intermediate();
    let pair = intermediate.issue("server");
    let (own, middle, key) =
        (read(&pair.cert), read(&intermediate.path("ca.pem")), read(&pair.key));
    let app = App::start(tls_config!(pair), hello());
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
        all.replace('\n', " "),
        all.replace('\n', ""),
        all.replace('\n', "\r"),
        format!("{all:?}"),
        all.replace(" CERTIFICATE", " X509 CERTIFICATE"),
        all.replace(" PRIVATE KEY", " RSA PRIVATE KEY"),
        // PowerShell's `>>` appends UTF-16.
        format!("{own}{key}{}", String::from_iter(middle.chars().flat_map(|c| [c, '\0']))),
        [own.trim(), middle.trim(), key.trim()].concat(),
        format!("Certificate:\n    Data:\n{own}Bag Attributes\n  name: é\n{middle}\n\n{key}"),
    ] {
        let path = save(&authority, "all.pem", combined);
        assert_serves(&authority, &path, &path);
    }
}

#[test]
fn a_key_that_cannot_be_used_stops_start_up_with_a_sentence() {
    let authority = Authority::generate();
    let (pair, other) = (authority.issue("server"), authority.issue("other"));
    let key = read(&pair.key);
    for (content, cause) in [
        (read(&other.key), "does not match the first certificate"),
        (read(&pair.cert), "has no private key; it holds a certificate"),
        (String::new(), "has no private key; it is empty"),
        (key[..100].into(), "is incomplete"),
        (key.replacen("\nM", "\n?", 1), "is damaged"),
        (key.replace("-----", "\u{2014}\u{2013}"), "five plain dashes"),
        (key.replace(" PRIVATE", " OPENSSH PRIVATE"), "OpenSSH's format"),
        (key.replace(" PRIVATE", " PUBLIC"), "only a public key"),
        ("LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCg==".into(), "base64 -d"),
        (read(&other.key) + &key, "has several private keys"),
    ] {
        let config = tls_config!(pair).tls_key(save(&authority, "bad.key", content));
        assert_refused(config, &["LAMEDUCK_TLS_KEY", "bad.key", cause]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn an_encrypted_or_short_key_stops_start_up_with_a_sentence() {
    let authority = Authority::generate();
    let pair = authority.issue("server");
    for (command, cause) in [
        ("pkey -in server.key -aes256 -passout pass:secret", "has an encrypted key"),
        ("pkey -in server.key -aes256 -passout pass:secret -traditional", "has an encrypted key"),
        ("genrsa 1024", "use RSA of 2048"),
    ] {
        let config =
            tls_config!(pair).tls_key(save(&authority, "bad.key", authority.openssl(command)));
        assert_refused(config, &["LAMEDUCK_TLS_KEY", "bad.key", cause]);
    }
}

#[test]
fn a_certificate_file_that_cannot_be_used_stops_start_up_with_a_sentence() {
    let authority = Authority::generate();
    let pair = authority.issue("server");
    let with = |cert: String| tls_config!(Pair { cert, ..pair.clone() });
    let reversed = read(&authority.path("ca.pem")) + &read(&pair.cert);
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (path, cause) in [
        (authority.path("missing.pem"), "No such file"),
        (authority.path(""), "not a regular file"),
        (save(&authority, "server.der", &tls::certificates(&pair.cert)[0]), "convert DER"),
        (pair.key.clone(), "has no certificate"),
        (save(&authority, "junk.pem", junk), "malformed"),
        (save(&authority, "reversed.pem", reversed), "put the server's own certificate before"),
    ] {
        assert_refused(with(path), &["LAMEDUCK_TLS_CERT", cause]);
    }
    for (path, cause) in
        [(pair.key.clone(), "no certificate"), (authority.path("junk.pem"), "unusable")]
    {
        assert_refused(tls_config!(pair).tls_client_ca(path), &["LAMEDUCK_TLS_CLIENT_CA", cause]);
    }
}

#[test]
fn no_part_of_a_chain_or_of_a_list_of_authorities_is_skipped_silently() {
    let authority = Authority::generate();
    let pair = authority.issue("server");
    let issuer = read(&authority.path("ca.pem"));
    let without_line = |number| issuer.replacen(issuer.lines().nth(number).unwrap(), "", 1);
    for (second, cause) in [
        (issuer.replace("CERTIFICATE", "TRUSTED CERTIFICATE"), "trust settings"),
        (issuer.replace("CERTIFICATE", "PKCS7"), "openssl pkcs7"),
        (issuer.replace("CERTIFICATE", "X509 CRL"), "revocation list"),
        (issuer.replace("CERTIFICATE", "CERT"), "neither a certificate nor a key"),
        (issuer[1..].into(), "five plain dashes"),
        (without_line(0), "line is missing"),
        (without_line(2), "certificate"),
    ] {
        let path = save(&authority, "two.pem", read(&pair.cert) + &second);
        assert_refused(tls_config!(pair).tls_cert(&path), &["LAMEDUCK_TLS_CERT", cause]);
        assert_refused(tls_config!(pair).tls_client_ca(&path), &["LAMEDUCK_TLS_CLIENT_CA", cause]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_matching_pair_that_is_not_supported_is_refused_for_its_true_cause() {
    let authority = Authority::generate();
    let pair = authority.issue("server");
    for (command, cause) in [
        ("ecparam -genkey -name prime256v1 -param_enc explicit", "spells out its curve"),
        ("ec -in server.key -conv_form compressed", "compressed point"),
        ("genpkey -algorithm rsa-pss", "RSA-PSS"),
        ("ecparam -genkey -name secp256k1", "P-256, P-384 or P-521"),
        ("genpkey -algorithm ed448", "or Ed25519"),
    ] {
        let key = save(&authority, "odd.key", authority.openssl(command));
        let cert = authority.openssl("req -x509 -new -key odd.key -subj /CN=localhost");
        let cert = save(&authority, "odd.pem", cert);
        assert_refused(tls_config!(pair).tls_cert(cert).tls_key(key), &[cause]);
    }
}
