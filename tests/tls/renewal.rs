//! Replaced files are picked up with no restart, and broken ones are not.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use support::Testbed;
use support::tls::{self, Authority, Pair};

use crate::setup::start_testbed;

fn serves(authority: &Authority, addr: SocketAddr, cert: &str) -> bool {
    let client = authority.connect(addr);
    client.0.get_ref().conn.peer_certificates().unwrap() == tls::certificates(cert)
}

#[test]
fn a_secret_that_kubernetes_swaps_is_served_within_ten_seconds_and_open_connections_go_on() {
    let authority = Authority::generate();
    // The kubelet writes a new folder, and renames a link to it over `..data`.
    let publish = |version: &str| {
        let pair = authority.issue(version);
        fs::create_dir(authority.path(version)).unwrap();
        fs::copy(&pair.cert, authority.path(&format!("{version}/tls.crt"))).unwrap();
        fs::copy(&pair.key, authority.path(&format!("{version}/tls.key"))).unwrap();
        symlink(version, authority.path("..data_tmp")).unwrap();
        fs::rename(authority.path("..data_tmp"), authority.path("..data")).unwrap();
        pair
    };
    let old = publish("old");
    let mounted = Pair { cert: authority.path("tls.crt"), key: authority.path("tls.key") };
    symlink("..data/tls.crt", &mounted.cert).unwrap();
    symlink("..data/tls.key", &mounted.key).unwrap();
    let server = Testbed::start(&mounted.settings());
    assert!(serves(&authority, server.addr, &old.cert));
    let mut open = authority.connect(server.addr);
    open.get("/").unwrap();

    let (new, swapped) = (publish("new"), Instant::now());
    fs::remove_dir_all(authority.path("old")).unwrap();
    server.await_log("the new TLS certificate is valid until");
    assert!(swapped.elapsed() < Duration::from_secs(10));
    assert!(serves(&authority, server.addr, &new.cert));
    assert_eq!(open.get("/").unwrap().status, 200);
}

#[test]
fn a_half_written_pair_keeps_the_old_one_and_logs_why_until_it_is_whole() {
    let (authority, server) = start_testbed(&[]);
    let (cert, old) = (authority.path("server.pem"), authority.path("old.pem"));
    fs::copy(&cert, &old).unwrap();
    let new = authority.issue("new");

    fs::write(&cert, &fs::read(&new.cert).unwrap()[..300]).unwrap();
    assert!(server.await_log("keeping the old TLS certificate: ").contains("is incomplete"));
    assert!(serves(&authority, server.addr, &old));

    fs::copy(&new.cert, &cert).unwrap();
    server.await_log("does not match the first certificate");
    assert!(serves(&authority, server.addr, &old));

    fs::copy(&new.key, authority.path("server.key")).unwrap();
    server.await_log("the new TLS certificate is valid until");
    assert!(serves(&authority, server.addr, &new.cert));
    assert_eq!(server.log().matches("keeping the old").count(), 2);
}

#[test]
fn a_client_whose_authority_is_withdrawn_cannot_resume_its_session() {
    let (ours, partner) = (Authority::generate(), Authority::generate());
    let (pair, trusted) = (ours.issue("server"), partner.path("ca.pem"));
    let server = Testbed::start(&[&pair.settings()[..], &[("TLS_CLIENT_CA", &trusted)]].concat());
    let config = std::sync::Arc::new(ours.client_config(Some(&partner.issue("client"))));
    let call = || tls::connect(server.addr, config.clone())?.get("/");
    assert_eq!(call().unwrap().status, 200);
    fs::copy(ours.cert(), &trusted).unwrap();
    server.await_log("the new TLS certificate");
    assert!(call().is_err());
}

#[test]
#[cfg(feature = "metrics")]
fn the_metric_is_the_expiry_of_the_certificate_that_is_served() {
    let (authority, server) = start_testbed(&[]);
    let days_left = || {
        let page = support::get(server.admin, "/metrics");
        let name = "lameduck_tls_certificate_expiry_timestamp_seconds ";
        let value = page.text().lines().find_map(|line| line.strip_prefix(name)).unwrap();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        ((value.parse::<f64>().unwrap() - now) / 86_400.0).round()
    };
    assert_eq!(days_left(), 30.0);
    authority.issue_for_days("server", 90);
    support::eventually("the metric follows", || days_left() == 90.0);
}
