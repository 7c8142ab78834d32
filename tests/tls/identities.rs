//! `TLS_CLIENT_CA` lets in only clients with a certificate, and handlers can read that.

use std::fs;

use lameduck::{Response, Router};
use support::tls::{self, Authority, Pair};
use support::{App, Reply, get};

use crate::setup::start;

fn routes() -> Router {
    Router::new().get("/", |req| Ok(Response::bytes(req.client_certificates().concat())))
}

fn call(authority: &Authority, app: &App, identity: Option<&Pair>) -> std::io::Result<Reply> {
    tls::connect(app.addr, authority.client_config(identity))?.get("/")
}

#[test]
fn only_clients_of_the_named_authorities_get_in_and_the_handler_sees_which() {
    let [ours, partner, stranger] = [(); 3].map(|()| Authority::generate());
    let both = [fs::read(ours.cert()).unwrap(), fs::read(partner.cert()).unwrap()].concat();
    fs::write(ours.path("both.pem"), both).unwrap();
    let config = support::tls_config!(ours.issue("server")).tls_client_ca(ours.path("both.pem"));
    let app = App::start(config, routes());

    for client in [ours.issue("client"), partner.issue("client")] {
        let config = std::sync::Arc::new(ours.client_config(Some(&client)));
        for kind in [rustls::HandshakeKind::Full, rustls::HandshakeKind::Resumed] {
            let mut connection = tls::connect(app.addr, config.clone()).unwrap();
            assert_eq!(connection.get("/").unwrap().body, *tls::certificates(&client.cert)[0]);
            assert_eq!(connection.0.get_ref().conn.handshake_kind(), Some(kind));
        }
    }
    let refusal = |identity| call(&ours, &app, identity).unwrap_err().to_string();
    assert_eq!(refusal(None), "received fatal alert: CertificateRequired");
    assert!(refusal(Some(&stranger.issue("client"))).starts_with("received fatal alert"));
    assert_eq!(get(app.admin, "/readyz").status, 200);
}

#[test]
fn without_an_authority_no_certificate_is_asked_for() {
    let (authority, app) = start(|config| config, routes());
    let reply = call(&authority, &app, Some(&authority.issue("client"))).unwrap();
    assert_eq!((reply.status, reply.text()), (200, ""));
}
