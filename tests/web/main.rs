//! The feature `web`: forms, cookies, static files, compression and CORS.

mod compression;
mod cookies;
mod cors;
mod folder;
mod forms;
mod uploads;

use std::io::{Read, Write};

use lameduck::http;
use lameduck::testing::Client;

type Reply = http::Response<Vec<u8>>;

/// Sends one request, such as `"PUT /x"`, with headers such as `"Range: bytes=0-"`.
fn send(client: &Client, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Reply {
    let (method, target) = line.split_once(' ').unwrap();
    let mut request = http::Request::builder().method(method).uri(target);
    for (name, value) in headers.iter().map(|header| header.split_once(": ").unwrap()) {
        request = request.header(name, value.as_bytes());
    }
    client.send(request.body(body.as_ref()).unwrap())
}

fn text(reply: &Reply) -> &str {
    str::from_utf8(reply.body()).unwrap()
}

fn header<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
    reply.headers().get(name).map(|value| value.to_str().unwrap())
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, naming: &str) {
    assert_eq!(reply.status(), status, "{}", text(reply));
    assert!(text(reply).contains(naming), "{:?} does not name {naming:?}", text(reply));
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Reads only the first member, as browsers do, and checks its checksum and length.
fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}
