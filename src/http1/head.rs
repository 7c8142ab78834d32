//! The request line and the fields: RFC 9112 §2 to §5.

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::framing::{Decoder, Lengths};
use super::syntax::{MAX_HEAD, list, lists};
use crate::app::{Fields, Head, MAX_FIELDS, Rejection, Target};

/// No URI may hold these or UTF-8, but clients send them unescaped, so the server escapes them.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

/// The bytes of a host's name, and those of a path and of a query that need no closer look.
const IN_HOST: [bool; 256] = alphanumeric_and(b"-._~%!$&'()*+,;=");
const IN_PATH: [bool; 256] = alphanumeric_and(b"-._~!$&'()*+,;=:@/");
const IN_QUERY: [bool; 256] = alphanumeric_and(b"-._~%!$&'()*+,;=:@/?");

const fn alphanumeric_and(mut others: &[u8]) -> [bool; 256] {
    let (mut set, mut byte) = ([false; 256], 0);
    while byte < set.len() {
        set[byte] = (byte as u8).is_ascii_alphanumeric();
        byte += 1;
    }
    while let [other, rest @ ..] = others {
        (set[*other as usize], others) = (true, rest);
    }
    set
}

/// The most that a `Uri` holds.
const LONGEST_URI: usize = u16::MAX as usize - 1;

const BAD_TARGET: Rejection = Rejection::malformed("the request target is not a valid path or URL");
const LONG_TARGET: Rejection =
    Rejection::new(StatusCode::URI_TOO_LONG, "the request target is over 64 KiB");

/// What a head means for the connection.
pub(super) struct ParsedHead {
    pub length: usize,
    pub body: Decoder,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

/// Overwrites `head` with the one at the front of `input`, if a whole one is there.
#[inline]
pub(super) fn parse(input: &[u8], head: &mut Head) -> Result<Option<ParsedHead>, Rejection> {
    let seen = &input[..input.len().min(MAX_HEAD)];
    let mut slots = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut request = httparse::Request::new(&mut []);
    let length = match request.parse_with_uninit_headers(seen, &mut slots) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if seen.len() < MAX_HEAD => return Ok(None),
        Ok(httparse::Status::Partial) if request.version.is_none() => return Err(LONG_TARGET),
        Ok(httparse::Status::Partial) => return Err(too_large("the request head is over 64 KiB")),
        Err(error) => return Err(diagnose(error, seen, &request)),
    };
    let (name, target) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
    let first_field = name.len() + " ".len() + target.len() + " HTTP/1.1\r\n".len();
    let Fields { text, starts } = &mut head.fields;
    starts.clear();
    starts.reserve(request.headers.len());

    // httparse lets a bare LF end a line, where a proxy may see the middle of a value.
    let mut ends_in_crlf = seen[..length].ends_with(b"\r\n\r\n");
    for field in request.headers.iter() {
        let start = field.name.as_ptr().addr() - seen.as_ptr().addr();
        ends_in_crlf &= seen[..start].ends_with(b"\r\n");
        starts.push(start.saturating_sub(first_field) as u16);
    }
    if !ends_in_crlf {
        return Err(Rejection::malformed("a line of the head ends in a bare LF; end it with CRLF"));
    }

    let method = Method::from_bytes(name.as_bytes()).or(Err(BAD_METHOD))?;
    let version = if request.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    let control = ControlFields::read(request.headers, version)?;

    text.clear();
    text.extend_from_slice(&seen[first_field..length]);
    read_target(&method, target, &mut head.target)?;
    (head.method, head.version) = (method, version);
    Ok(Some(ParsedHead {
        length,
        body: control.lengths.decoder(version)?,
        keep_alive: !control.close && (version == Version::HTTP_11 || control.keep_alive),
        expects_continue: control.expects_continue,
    }))
}

const BAD_METHOD: Rejection = Rejection::malformed("the request does not begin with a method");

fn too_large(cause: &'static str) -> Rejection {
    Rejection::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, cause)
}

fn diagnose(error: httparse::Error, input: &[u8], so_far: &httparse::Request<'_, '_>) -> Rejection {
    use httparse::Error::{HeaderName, HeaderValue, NewLine, TooManyHeaders, Version};
    match error {
        // 0x16 opens a TLS handshake record.
        _ if input.starts_with(&[0x16]) => {
            Rejection::malformed("this is TLS, on a port that speaks plain HTTP/1.1")
        }
        Version if so_far.method == Some("PRI") => Rejection::new(
            StatusCode::HTTP_VERSION_NOT_SUPPORTED,
            "this is HTTP/2, on a port that speaks HTTP/1.1",
        ),
        Version if names_a_version(input) => Rejection::new(
            StatusCode::HTTP_VERSION_NOT_SUPPORTED,
            "the only versions that are supported are HTTP/1.1 and HTTP/1.0",
        ),
        Version => Rejection::malformed("the request line does not end in HTTP/1.1 or HTTP/1.0"),
        TooManyHeaders => too_large("the request head has over 100 fields"),
        HeaderName => Rejection::malformed(
            "a field is folded, has no colon, or has a space or other bad character in its name",
        ),
        HeaderValue => Rejection::malformed("a field value holds a control character"),
        NewLine => Rejection::malformed("a line of the head does not end in CRLF"),
        _ if so_far.method.is_none() => BAD_METHOD,
        _ => BAD_TARGET,
    }
}

/// Whether a request line ends in another version, as far as its first unexpected byte shows.
fn names_a_version(input: &[u8]) -> bool {
    let version = input.splitn(3, |&byte| byte == b' ').nth(2).unwrap_or_default();
    let number = version.strip_prefix(b"HTTP/");
    matches!(number, Some([b'0' | b'2'..=b'9', ..] | [b'1', b'.', b'2'..=b'9', ..]))
}

/// RFC 9112 §3.2: a path, an absolute URL, or `*` for OPTIONS.
#[inline]
pub(crate) fn read_target(
    method: &Method,
    text: &str,
    target: &mut Target,
) -> Result<(), Rejection> {
    if method == Method::CONNECT {
        return Err(Rejection::new(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported"));
    }
    let path_length = text.bytes().take_while(|&byte| IN_PATH[usize::from(byte)]).count();
    let is_plain = match &text.as_bytes()[path_length..] {
        [] => true,
        [b'?', query @ ..] => query.iter().all(|&byte| IN_QUERY[usize::from(byte)]),
        _ => false,
    };
    if is_plain && text.starts_with('/') && text.len() <= LONGEST_URI {
        target.set_plain(text, path_length);
    } else {
        target.set_uri(uri(method, text)?);
    }
    Ok(())
}

fn uri(method: &Method, text: &str) -> Result<Uri, Rejection> {
    if text.contains('#') {
        return Err(BAD_TARGET);
    }
    let is_path = text.starts_with('/') || (text == "*" && method == Method::OPTIONS);
    let escaped = utf8_percent_encode(text, ESCAPED).to_string();
    if escaped.len() > LONGEST_URI {
        return Err(LONG_TARGET);
    }
    let uri = Uri::try_from(escaped);
    // RFC 9110 §4.2.1 and §4.2.4: an http URL has a host, and no user name.
    let is_url = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
            && uri.authority().is_some_and(|host| is_host(host.as_str().as_bytes()))
    };
    uri.ok().filter(|uri| is_path || is_url(uri)).ok_or(BAD_TARGET)
}

/// RFC 9110 §7.2: `uri-host [ ":" port ]`.
pub(crate) fn is_host(value: &[u8]) -> bool {
    let in_name = |byte: &u8| IN_HOST[usize::from(*byte)];
    let port = match value {
        [b'[', rest @ ..] => {
            let address = rest.iter().take_while(|byte| in_name(byte) || **byte == b':').count();
            let Some(port) = rest[address..].strip_prefix(b"]") else { return false };
            port
        }
        _ => &value[value.iter().take_while(|byte| in_name(byte)).count()..],
    };
    match port {
        [b':', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => port.is_empty(),
    }
}

/// Reads the value of an `Expect` field.
pub(crate) fn expects_continue(value: &[u8]) -> Result<bool, Rejection> {
    if list(value).any(|member| !member.eq_ignore_ascii_case(b"100-continue")) {
        let cause = "the only expectation that is supported is 100-continue";
        return Err(Rejection::new(StatusCode::EXPECTATION_FAILED, cause));
    }
    Ok(lists(value, "100-continue"))
}

/// The fields that the server itself acts on.
#[derive(Default)]
struct ControlFields {
    lengths: Lengths,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl ControlFields {
    #[inline]
    fn read(fields: &[httparse::Header<'_>], version: Version) -> Result<Self, Rejection> {
        let mut control = Self::default();
        let mut host = None;
        for &httparse::Header { name, value } in fields {
            let is = |other: &str| name.eq_ignore_ascii_case(other);
            if is("host") && host.replace(value).is_some() {
                return Err(Rejection::malformed("there is more than one Host field"));
            } else if is("content-length") {
                control.lengths.content_length(value)?;
            } else if is("transfer-encoding") {
                control.lengths.transfer_encoding(value)?;
            } else if is("connection") {
                control.close |= lists(value, "close");
                control.keep_alive |= lists(value, "keep-alive");
            } else if is("expect") && version == Version::HTTP_11 {
                // RFC 9110 §10.1.1: in HTTP/1.0 it must be ignored.
                control.expects_continue |= expects_continue(value)?;
            }
        }
        match host {
            None if version == Version::HTTP_11 => Err(Rejection::malformed("Host is missing")),
            Some(host) if !is_host(host) => Err(Rejection::malformed("Host is not a valid host")),
            _ => Ok(control),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plain target skips the parser of `Uri`, and gets its `Uri` only when a handler asks.
    #[test]
    fn every_target_that_is_accepted_has_a_uri_that_agrees_with_it() {
        let characters = (0..=0x100).filter_map(char::from_u32);
        let texts =
            characters.flat_map(|it| [format!("/{it}"), format!("/a{it}b"), format!("/?{it}")]);
        let longest = [LONGEST_URI, LONGEST_URI + 1].map(|length| "/".repeat(length));
        for text in texts.chain(longest) {
            let mut target = Target::default();
            if read_target(&Method::GET, &text, &mut target).is_ok() {
                let uri = target.uri();
                assert_eq!((uri.path(), uri.query()), (target.path(), target.query()));
            }
        }
    }
}
