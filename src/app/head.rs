//! The head of a request, as a protocol hands it over. It is parsed once: looking up a header scans
//! the lines that the parser found, and a map is built only if a handler asks for one.

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};

use super::target::Target;

/// The most fields that a head may have.
pub(crate) const MAX_FIELDS: usize = 100;

/// A head that has been parsed and found valid. A parser fills one in place, so that its buffers can
/// serve one request after another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Head {
    pub method: Method,
    pub target: Target,
    pub version: Version,
    pub fields: Fields,
}

/// The field lines of a head, in the form of HTTP/1.1.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fields {
    /// The lines as they came, with the blank line. There are at most 64 KiB.
    pub text: Vec<u8>,
    /// Where each line begins in `text`, in order.
    pub starts: Vec<u16>,
}

/// Each line of some [`Fields`]. The last has the blank line too.
fn lines<'a>(text: &'a [u8], starts: &[u16]) -> impl Iterator<Item = &'a [u8]> {
    let starts = starts.iter().map(|&start| usize::from(start));
    let ends = starts.clone().skip(1).chain([text.len()]);
    starts.zip(ends).map(|(start, end)| &text[start..end])
}

impl Head {
    #[inline]
    pub fn memory(&self) -> usize {
        let Fields { text, starts } = &self.fields;
        self.target.memory() + text.capacity() + size_of::<u16>() * starts.capacity()
    }

    /// The first value of the field `name`.
    pub(super) fn header(&self, name: &str) -> Option<&[u8]> {
        if let Some(host) = self.host_of_target().filter(|_| name.eq_ignore_ascii_case("host")) {
            return Some(host.as_bytes());
        }
        let Fields { text, starts } = &self.fields;
        let value =
            lines(text, starts).find_map(|line| match line.split_at_checked(name.len())? {
                (found, [b':', value @ ..]) if found.eq_ignore_ascii_case(name.as_bytes()) => {
                    Some(value)
                }
                _ => None,
            });
        value.filter(|_| !name.contains(':')).map(<[u8]>::trim_ascii)
    }

    /// Builds the map of the fields. The values share the memory of one copy of their text.
    pub(super) fn headers(&self) -> HeaderMap {
        let text = Bytes::copy_from_slice(&self.fields.text);
        let field = |line: &[u8]| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            let value = text.slice_ref(line[colon + 1..].trim_ascii());
            HeaderName::from_bytes(&line[..colon])
                .ok()
                .zip(HeaderValue::from_maybe_shared(value).ok())
        };
        let mut headers = HeaderMap::with_capacity(self.fields.starts.len());
        for (name, value) in lines(&text, &self.fields.starts).filter_map(field) {
            headers.append(name, value);
        }
        if let Some(Ok(host)) = self.host_of_target().map(HeaderValue::try_from) {
            headers.insert(HOST, host);
        }
        headers
    }

    /// RFC 9112 §3.2.2: the host in an absolute target overrides the Host field.
    fn host_of_target(&self) -> Option<&str> {
        self.target.authority()
    }
}
