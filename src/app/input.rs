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
        Field::query(name).find(self.uri().query().unwrap_or_default().as_bytes())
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
            return Err(unsupported(FORM));
        }
        let body = self.decoded_bytes()?;
        refuse_utf16("form", body)?;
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

    /// The body as JSON. Needs the feature `json`.
    ///
    /// # Errors
    ///
    /// A 415 unless the content type is `application/json` or ends in `+json`, or a 400 that names
    /// the field at fault.
    #[cfg(feature = "json")]
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        let media_type = self.media_type();
        if media_type != "application/json" && !media_type.ends_with("+json") {
            return Err(unsupported("application/json"));
        }
        let invalid = |why: &dyn Display| Error::bad_request(format!("invalid JSON body: {why}"));
        refuse_utf16("JSON body", self.decoded_bytes()?)?;
        // RFC 8259 §8.1 lets a parser ignore the byte order mark that Windows tools write.
        let mut json =
            serde_json::Deserializer::from_str(self.text()?.trim_start_matches('\u{feff}'));
        let value = serde_path_to_error::deserialize(&mut json).map_err(|why| invalid(&why))?;
        json.end().map_err(|why| invalid(&why))?;
        Ok(value)
    }

    /// The content type in lower case, without its parameters.
    pub(crate) fn media_type(&self) -> String {
        let content_type = self.header(CONTENT_TYPE).unwrap_or_default();
        content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }
}

/// Windows PowerShell saves files as UTF-16. A form and JSON both begin with an ASCII character, so
/// that shows even with no byte order mark.
fn refuse_utf16(what: &str, body: &[u8]) -> Result<()> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] = body {
        return Err(Error::bad_request(format!("the {what} is UTF-16; send it as UTF-8")));
    }
    Ok(())
}

fn unsupported(wanted: &str) -> Error {
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("send Content-Type: {wanted}"))
}
