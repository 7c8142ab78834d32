//! Typed values from a request. Bad input becomes a 4xx that names the field.

use std::fmt::Display;
use std::str::FromStr;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode_str;

use super::error::{Error, Result};
use super::fields::Field;
use super::request::Request;

impl Request {
    /// The part of the path that `{name}` or `{*name}` matched, decoded and parsed.
    ///
    /// Once decoded it may hold anything, `/` and `..` too: check it before it names a file.
    ///
    /// # Errors
    ///
    /// A 400 if it does not parse, or a 500 if the route has no such parameter.
    pub fn param<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let mut parameters = self.route_info().into_iter().flat_map(|route| &route.parameters);
        let parameter = parameters.find(|parameter| parameter.name == name);
        let Some(value) = parameter.and_then(|parameter| parameter.value(self.path())) else {
            return Err(format!("the route has no parameter {{{name}}}").into());
        };
        let field = Field::path(name);
        field.parse(&percent_decode_str(value).decode_utf8().map_err(|_| field.not_utf8())?)
    }

    /// The first query parameter of this name, decoded and parsed.
    ///
    /// # Errors
    ///
    /// A 400 if it is missing or does not parse.
    pub fn query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional_query(name)?.ok_or_else(|| Field::query(name).missing())
    }

    /// Like [`query`](Self::query), for a parameter that may be left out.
    ///
    /// ```
    /// # fn list(req: &mut lameduck::Request) -> lameduck::Result<()> {
    /// let page: u32 = req.optional_query("page")?.unwrap_or(1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A 400 if it does not parse. An empty value that does not parse counts as left out.
    pub fn optional_query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        Field::query(name).find(self.query_text().unwrap_or_default().as_bytes())
    }

    /// The first field of this name in a URL-encoded form, decoded and parsed.
    ///
    /// # Errors
    ///
    /// A 415 if the body is no such form, or a 400 if the field is missing or does not parse.
    pub fn form<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional_form(name)?.ok_or_else(|| Field::form(name).missing())
    }

    /// Like [`form`](Self::form), for a field that may be left out.
    ///
    /// # Errors
    ///
    /// A 415 if the body is no such form, or a 400 if the field does not parse. An empty value that
    /// does not parse counts as left out, since that is how browsers send a blank input.
    pub fn optional_form<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        Field::form(name).find(self.form_bytes()?)
    }

    /// The body of a URL-encoded form, without what an editor adds when it saves one in a file: a
    /// byte order mark, and a final line break with any spaces around it, such as the one that
    /// `echo a=b > file` leaves on Windows. A line break in a value is always escaped.
    pub(crate) fn form_bytes(&self) -> Result<&[u8]> {
        const FORM: &str = "application/x-www-form-urlencoded";
        if self.media_type() != FORM {
            return Err(unsupported_type(FORM));
        }
        let body = self.decoded_bytes()?;
        // A form escapes every NUL. In a wider encoding each field would seem to be missing.
        if body.contains(&0) {
            return Err(Error::bad_request("the form is not UTF-8".into()));
        }
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let (trimmed, end) = body.split_at(body.trim_ascii_end().len());
        Ok(if end.contains(&b'\n') || end.contains(&b'\r') { trimmed } else { body })
    }

    /// The whole body as text. With the feature `web`, a gzipped body is decoded under the body
    /// limit, here and for forms and JSON.
    ///
    /// # Errors
    ///
    /// A 400 if it is not UTF-8, a 415 for a `Content-Encoding` that can't be decoded, and those of
    /// [`bytes`](Self::bytes).
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.decoded_bytes()?)
            .map_err(|why| Error::bad_request(format!("the body is not UTF-8: {why}")))
    }

    /// The content type in lower case, without its parameters.
    pub(crate) fn media_type(&self) -> String {
        let content_type = self.header(CONTENT_TYPE).unwrap_or_default();
        content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }
}

pub(crate) fn unsupported_type(wanted: &str) -> Error {
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("send Content-Type: {wanted}"))
}
