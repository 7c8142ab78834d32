//! The head of a request, as a protocol hands it over. It is parsed once: looking up a header scans
//! the lines that the parser found, and a map is built only if a handler asks for one.

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

/// The most fields that a head may have.
pub(crate) const MAX_FIELDS: usize = 100;

/// A head that has been parsed and found valid.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub fields: Fields,
}

/// The field lines of a head, in the form of HTTP/1.1.
#[derive(Clone, Debug)]
pub(crate) struct Fields {
    /// The lines as they came, with the blank line. There are at most 64 KiB.
    pub text: Bytes,
    /// Where each line begins in `text`.
    starts: [u16; MAX_FIELDS],
    count: usize,
}

impl Default for Fields {
    fn default() -> Self {
        Self { text: Bytes::new(), starts: [0; MAX_FIELDS], count: 0 }
    }
}

impl Fields {
    /// Adds the line that begins at `start` in the text. Lines are added in order.
    pub fn push_line(&mut self, start: usize) {
        self.starts[self.count] = start as u16;
        self.count += 1;
    }

    /// Each line. The last has the blank line too.
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let starts = self.starts[..self.count].iter().map(|&start| usize::from(start));
        let ends = starts.clone().skip(1).chain([self.text.len()]);
        starts.zip(ends).map(|(start, end)| &self.text[start..end])
    }
}

impl Head {
    /// The first value of the field `name`.
    pub(super) fn header(&self, name: &str) -> Option<&[u8]> {
        if let Some(host) = self.host_of_target().filter(|_| name.eq_ignore_ascii_case("host")) {
            return Some(host.as_bytes());
        }
        let value =
            self.fields.lines().find_map(|line| match line.split_at_checked(name.len())? {
                (found, [b':', value @ ..]) if found.eq_ignore_ascii_case(name.as_bytes()) => {
                    Some(value)
                }
                _ => None,
            });
        value.filter(|_| !name.contains(':')).map(<[u8]>::trim_ascii)
    }

    /// Builds the map of the fields. The values share the memory of their text.
    pub(super) fn headers(&self) -> HeaderMap {
        let field = |line: &[u8]| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            let value = self.fields.text.slice_ref(line[colon + 1..].trim_ascii());
            HeaderName::from_bytes(&line[..colon])
                .ok()
                .zip(HeaderValue::from_maybe_shared(value).ok())
        };
        let mut headers = HeaderMap::with_capacity(self.fields.count);
        for (name, value) in self.fields.lines().filter_map(field) {
            headers.append(name, value);
        }
        if let Some(Ok(host)) = self.host_of_target().map(HeaderValue::try_from) {
            headers.insert(HOST, host);
        }
        headers
    }

    /// RFC 9112 §3.2.2: the host in an absolute target overrides the Host field.
    fn host_of_target(&self) -> Option<&str> {
        self.uri.authority().map(|host| host.as_str())
    }
}
