//! A test client's side of HTTP/1.

use std::io::Write;

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Method, StatusCode, Version};
use httparse::Status;

/// The bytes of a request. It gets a `Host` and a `Content-Length` if it needs them.
pub(super) fn encode(head: &mut http::request::Parts, body: &[u8]) -> Vec<u8> {
    let headers = &mut head.headers;
    headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
    let is_chunked = headers.contains_key(TRANSFER_ENCODING);
    if !is_chunked && (!body.is_empty() || !head.method.is_safe()) {
        headers.entry(CONTENT_LENGTH).or_insert(body.len().into());
    }
    let version = if head.version == Version::HTTP_10 { "HTTP/1.0" } else { "HTTP/1.1" };
    let mut bytes = format!("{} {} {version}\r\n", head.method, head.uri).into_bytes();
    for (name, value) in &*headers {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    bytes.extend(b"\r\n");
    if !is_chunked {
        bytes.extend(body);
        return bytes;
    }
    for chunk in [body].into_iter().filter(|body| !body.is_empty()).chain([&[][..]]) {
        let _ = write!(bytes, "{:x}\r\n", chunk.len());
        bytes.extend([chunk, b"\r\n"].concat());
    }
    bytes
}

/// The final response in `received`, with as much of its body as has come, and whether its framing says
/// that more is to come. Returns `None` until its head has come.
pub(super) fn decode(received: &[u8], method: &Method) -> Option<(http::Response<Vec<u8>>, bool)> {
    const VALID: &str = "the server sends valid responses";
    let mut fields = vec![httparse::EMPTY_HEADER; 4096];
    let mut head = httparse::Response::new(&mut fields);
    let Status::Complete(length) = head.parse(received).expect(VALID) else { return None };
    let (status, rest) = (StatusCode::from_u16(head.code?).expect(VALID), &received[length..]);
    if status == StatusCode::CONTINUE {
        return decode(rest, method);
    }
    let builder = (head.headers.iter())
        .fold(http::Response::builder(), |builder, field| builder.header(field.name, field.value));
    let mut response = builder.status(status).body(Vec::new()).expect(VALID);
    if method == Method::HEAD || matches!(status.as_u16(), 101 | 204 | 304) {
        return Some((response, false));
    }
    let is_unfinished = if response.headers().contains_key(TRANSFER_ENCODING) {
        read_chunks(rest, response.body_mut()).is_none()
    } else {
        response.body_mut().extend(rest);
        let declared = response.headers().get(CONTENT_LENGTH);
        declared.is_some_and(|declared| *declared != HeaderValue::from(rest.len()))
    };
    Some((response, is_unfinished))
}

/// Returns `None` unless the last chunk is there.
fn read_chunks(mut chunks: &[u8], body: &mut Vec<u8>) -> Option<()> {
    loop {
        let Ok(Status::Complete((start, size))) = httparse::parse_chunk_size(chunks) else {
            return None;
        };
        if size == 0 {
            return Some(());
        }
        let end = start + size as usize;
        body.extend(chunks.get(start..end)?);
        chunks = chunks.get(end + 2..)?;
    }
}
