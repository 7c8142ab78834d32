//! The fields of a query or of a URL-encoded form, and the errors that name one.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::{FromStr, Utf8Error};

use percent_encoding::percent_decode;

use super::error::{Error, Result};

/// The names and values, still encoded.
pub(crate) fn encoded_pairs(encoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
    })
}

/// Decodes a name or a value. `form_urlencoded` would put U+FFFD in place of what is not UTF-8.
pub(crate) fn decode_field(encoded: &[u8]) -> Result<Cow<'_, str>, Utf8Error> {
    if !encoded.contains(&b'+') {
        return percent_decode(encoded).decode_utf8();
    }
    let spaced = Vec::from_iter(encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
    Ok(percent_decode(&spaced).decode_utf8()?.into_owned().into())
}

/// A named piece of input.
pub(crate) struct Field<'a> {
    pub kind: &'static str,
    pub name: &'a str,
}

impl<'a> Field<'a> {
    pub fn path(name: &'a str) -> Self {
        Self { kind: "path parameter", name }
    }

    pub fn query(name: &'a str) -> Self {
        Self { kind: "query parameter", name }
    }

    pub fn form(name: &'a str) -> Self {
        Self { kind: "form field", name }
    }

    /// Parses the first value of this name. An empty one that does not parse counts as absent.
    pub fn find<T: FromStr<Err: Display>>(&self, encoded: &[u8]) -> Result<Option<T>> {
        let is_wanted = |name| decode_field(name).is_ok_and(|name| name == self.name);
        match encoded_pairs(encoded).find(|(name, _)| is_wanted(*name)) {
            None => Ok(None),
            Some((_, b"")) => Ok("".parse().ok()),
            Some((_, value)) => {
                self.parse(&decode_field(value).map_err(|_| self.not_utf8())?).map(Some)
            }
        }
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, value: &str) -> Result<T> {
        value.parse().map_err(|why| self.invalid(why))
    }

    pub fn invalid(&self, why: impl Display) -> Error {
        Error::bad_request(format!("the {} `{}` is not valid: {why}", self.kind, self.name))
            .with_field(self.name)
    }

    pub fn not_utf8(&self) -> Error {
        self.invalid("it is not UTF-8")
    }

    pub fn missing(&self) -> Error {
        Error::bad_request(format!("the {} `{}` is missing", self.kind, self.name))
            .with_field(self.name)
    }
}
