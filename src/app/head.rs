//! The head of a request, as the protocol layer hands it over.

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
    /// The field lines as they came, with the blank line.
    pub fields: Bytes,
}

impl Head {
    /// Builds the map of the fields. The values share the memory of `fields`.
    pub(super) fn headers(&self) -> HeaderMap {
        let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
        let _ = httparse::parse_headers(&self.fields, &mut fields);
        let mut headers: HeaderMap = (fields.iter())
            .map_while(|field| {
                let name = HeaderName::try_from(field.name).ok()?;
                let value = HeaderValue::from_maybe_shared(self.fields.slice_ref(field.value));
                Some((name, value.ok()?))
            })
            .collect();
        // RFC 9112 §3.2.2: the host in an absolute target overrides the Host field.
        if let Some(Ok(host)) = self.uri.authority().map(|host| host.as_str().try_into()) {
            headers.insert(HOST, host);
        }
        headers
    }
}
