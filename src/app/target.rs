//! The target of a request. Most handlers need only its path and its query, so a `Uri` is made on
//! first use.

use std::sync::OnceLock;

use http::Uri;

use super::path::normalize_uri;

#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    /// The path in its normal spelling, and then the query with its `?`.
    text: String,
    path_length: usize,
    uri: OnceLock<Box<Uri>>,
}

impl Target {
    /// Takes a path that has no escape, and any query behind it. Both must be valid in a `Uri`.
    #[inline]
    pub fn set_plain(&mut self, text: &str, path_length: usize) {
        self.text.clear();
        self.text.push_str(text);
        self.path_length = path_length;
        self.uri.take();
    }

    pub fn set_uri(&mut self, mut uri: Uri) {
        normalize_uri(&mut uri);
        self.text = match uri.query() {
            Some(query) => [uri.path(), "?", query].concat(),
            None => uri.path().into(),
        };
        self.path_length = uri.path().len();
        self.uri = Box::new(uri).into();
    }

    #[inline]
    pub fn path(&self) -> &str {
        &self.text[..self.path_length]
    }

    #[inline]
    pub fn query(&self) -> Option<&str> {
        self.text[self.path_length..].strip_prefix('?')
    }

    pub fn uri(&self) -> &Uri {
        self.uri.get_or_init(|| Box::new(self.text.parse().expect("a plain target is a valid URI")))
    }

    /// The host and the port, if the target is an absolute URL.
    #[inline]
    pub fn authority(&self) -> Option<&str> {
        self.uri.get()?.authority().map(|authority| authority.as_str())
    }

    /// What it holds once it has its `Uri`.
    pub(super) fn memory(&self) -> usize {
        self.text.capacity() + self.text.len() + self.authority().map_or(0, str::len)
    }
}
