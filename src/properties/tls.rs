//! A TLS session, from its handshake to its close, against rustls's own client.

use std::collections::VecDeque;
use std::io::{IoSlice, Read, Write};
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
    version,
};

use super::tape::Tape;
use crate::tls::Session;

/// Sizes around those of a header, a record and a batch.
const SIZES: &[usize] = &[65_536, 1, 4, 5, 100, 4096, 16_384, 16_406, 40_000, 70_000];

/// Each side receives what the other has sent, however the reads and writes are split, and also what
/// came with the end of the handshake. Damage gives no byte that was not sent. A write that was
/// reported has left the session, and at the end the session holds no buffer.
pub fn tls(case: &[u8]) {
    let tape = &mut Tape(case);
    let (mut client, mut server) = new_pair(tape.one_in(2));
    let (request, response) = (data(tape), data(tape));
    client.writer().write_all(&request).unwrap();

    let (mut wire, mut is_intact) = (VecDeque::new(), true);
    while server.is_handshaking() {
        is_intact &= carry(&mut client, &mut wire, tape);
        let part: Vec<_> = wire.drain(..tape.pick(SIZES).min(4096).min(wire.len())).collect();
        server.receive_handshake(&part);
        let has_failed = part.is_empty() || server.advance_handshake().is_err();
        if has_failed || deliver(&server.take_handshake_output(), &mut client).is_none() {
            return assert!(!is_intact, "a sound handshake has failed");
        }
    }
    if tape.one_in(2) {
        // TLS 1.2 has no such thing, and refuses.
        let _ = client.refresh_traffic_keys();
    }
    is_intact &= carry(&mut client, &mut wire, tape);
    let received = read_all(&mut server, &mut wire, tape);
    assert!(request.starts_with(&received), "it has read what was not sent");
    if !is_intact {
        return;
    }
    assert_eq!(received.len(), request.len());

    let mut records = write_all(&mut server, &response, tape);
    assert_eq!(server.buffered(), 0);
    let is_cut = tape.one_in(2);
    if is_cut {
        server.mark_truncated();
    }
    while !server.close(|bytes| send(bytes, &mut records, tape)) {}
    assert!(deliver(&records, &mut client) == Some(response));
    assert_eq!(client.process_new_packets().unwrap().peer_has_closed(), !is_cut);
}

fn data(tape: &mut Tape) -> Vec<u8> {
    (0..tape.pick(SIZES)).map(|index| (index % 251) as u8).collect()
}

/// Puts what the client has to send on the wire. Returns whether it is undamaged.
fn carry(client: &mut ClientConnection, wire: &mut VecDeque<u8>, tape: &mut Tape) -> bool {
    let mut records = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut records).unwrap();
    }
    let is_intact = !tape.one_in(16) || tape.damage(&mut records);
    wire.extend(records);
    is_intact
}

/// Gives records to the client. Returns the data in them, or `None` if the client refuses them.
fn deliver(mut records: &[u8], client: &mut ClientConnection) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    while !records.is_empty() && client.read_tls(&mut records).ok()? > 0 {
        client.process_new_packets().ok()?;
        // It ends with `WouldBlock`, unless the server has closed.
        let _ = client.reader().read_to_end(&mut data);
    }
    Some(data)
}

fn read_all(server: &mut Session, wire: &mut VecDeque<u8>, tape: &mut Tape) -> Vec<u8> {
    let mut received = Vec::new();
    while !wire.is_empty() || server.has_unread() {
        let (mut buffer, arrived) = (vec![0; tape.pick(SIZES)], tape.pick(SIZES));
        match server.read(&mut buffer, |room| wire.take(arrived as u64).read(room).ok()) {
            Ok(Some(0)) | Err(_) => break,
            Ok(length) => received.extend(&buffer[..length.unwrap_or(0)]),
        }
    }
    received
}

fn write_all(server: &mut Session, mut data: &[u8], tape: &mut Tape) -> Vec<u8> {
    let mut records = Vec::new();
    while !data.is_empty() {
        let (head, tail) = data.split_at(tape.pick(SIZES).min(data.len()));
        let parts = [IoSlice::new(head), IoSlice::new(tail)];
        if let Some(length) = server.write(&parts, |bytes| send(bytes, &mut records, tape)).unwrap()
        {
            assert_eq!(server.unsent_len(), 0);
            data = &data[length..];
        }
    }
    records
}

/// A socket that is sometimes full, and sometimes takes only a part.
fn send(bytes: &[u8], records: &mut Vec<u8>, tape: &mut Tape) -> Option<usize> {
    let length = (!tape.one_in(3)).then(|| tape.pick(SIZES).min(bytes.len()))?;
    records.extend(&bytes[..length]);
    Some(length)
}

fn new_pair(is_tls12: bool) -> (ClientConnection, Box<Session>) {
    static SERVER: LazyLock<Arc<ServerConfig>> = LazyLock::new(|| {
        // PKCS#8 for Ed25519 is this prefix and any 32 bytes (RFC 8410 §7).
        let prefix = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
        let key = PrivateKeyDer::Pkcs8([&prefix[..], &[7; 32]].concat().into());
        let key = aws_lc_rs::sign::any_supported_type(&key).unwrap();
        let identity = SingleCertAndKey::from(CertifiedKey::new(vec![vec![0].into()], key));
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        builder.with_no_client_auth().with_cert_resolver(Arc::new(identity)).into()
    });
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[if is_tls12 { &version::TLS12 } else { &version::TLS13 }])
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_no_client_auth();
    let mut client = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    client.set_buffer_limit(None);
    (client, Session::new(SERVER.clone()).unwrap())
}

/// The server's certificate is not what is being checked here.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
