//! Queries and forms, into structs.

use std::io::Read;

use http::StatusCode;
use serde::de::DeserializeOwned;

use super::multipart::{self, UploadedFile};
use crate::message::{Field, content_coding, decode_field, encoded_pairs, unsupported_coding};
use crate::{Error, Request, Result};

impl Request {
    /// The query, as a struct. Needs the feature `web`.
    ///
    /// A `Vec` takes a repeated key, and a `bool` takes a checkbox's `on`. A browser sends nothing
    /// for an unchecked box or an empty list, so mark both `#[serde(default)]`. An optional number
    /// that is left blank is `None`. Unknown keys are ignored, and brackets are part of a key, so a
    /// list that is sent as `tag[]=a` needs `#[serde(alias = "tag[]")]`.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct Search {
    ///     page: Option<u32>,
    ///     #[serde(default)]
    ///     tag: Vec<String>,
    /// }
    /// # fn list(req: &mut lameduck::Request) -> lameduck::Result<()> {
    /// let search: Search = req.query_as()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A 400 that names the parameter at fault.
    pub fn query_as<T: DeserializeOwned>(&self) -> Result<T> {
        deserialize(self.uri().query().unwrap_or_default().as_bytes(), Field::query("").kind)
    }

    /// A URL-encoded or multipart form, as a struct like that of [`query_as`](Self::query_as). Any
    /// files in it are skipped. Needs the feature `web`.
    ///
    /// # Errors
    ///
    /// A 415 if the body is no form or has a `Content-Encoding` that can't be decoded, or a 400
    /// that names the field at fault.
    pub fn form_as<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.form_with_files(|_| Ok(()))
    }

    /// Like [`form_as`](Self::form_as), and calls `on_file` with each file as it arrives. A file
    /// input that was left empty is skipped. Needs the feature `web`.
    ///
    /// On an [upload](crate::Router::upload) route, files are streamed under the route's limit,
    /// and the other fields together must fit the body limit. The fields are checked last, so keep
    /// a file only once this has returned `Ok`.
    ///
    /// ```
    /// # use lameduck::{Response, Router, http::Method};
    /// #[derive(serde::Deserialize)]
    /// struct Photo {
    ///     caption: String,
    /// }
    ///
    /// let app = Router::new().upload(Method::POST, "/photos", 50 << 20, |req| {
    ///     let mut saved = tempfile::tempfile()?;
    ///     let photo: Photo = req.form_with_files(|file| {
    ///         std::io::copy(file, &mut saved)?;
    ///         Ok(())
    ///     })?;
    ///     Ok(Response::text(photo.caption))
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `form_as` and of `on_file`, and a 413 if the form is too large.
    pub fn form_with_files<T: DeserializeOwned>(
        &mut self,
        mut on_file: impl FnMut(&mut UploadedFile<'_>) -> Result<()>,
    ) -> Result<T> {
        let (kind, limit) = (Field::form("").kind, self.body_limit());
        match &*self.media_type() {
            "application/x-www-form-urlencoded" => {
                self.gather(limit)?;
                deserialize(self.form_bytes()?, kind)
            }
            "multipart/form-data" => {
                if let Some(coding) = content_coding(self.headers()) {
                    return Err(unsupported_coding(&coding, "identity"));
                }
                let content_type = self.header("content-type").unwrap_or_default().to_owned();
                let fields = match self.bytes() {
                    Ok(mut body) => multipart::read(&content_type, &mut body, limit, &mut on_file),
                    Err(_) => multipart::read(&content_type, &mut self.body(), limit, &mut on_file),
                };
                deserialize(fields?.as_bytes(), kind)
            }
            _ => Err(Error::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send Content-Type: application/x-www-form-urlencoded or multipart/form-data",
            )),
        }
    }

    /// Reads the body of an upload route into memory, where that of any other route already is.
    fn gather(&mut self, limit: u64) -> Result<()> {
        if self.bytes().is_err() {
            let mut body = Vec::new();
            self.body().take(limit.saturating_add(1)).read_to_end(&mut body)?;
            if body.len() as u64 > limit {
                return Err(multipart::fields_too_large(limit));
            }
            self.set_body(body.into());
        }
        Ok(())
    }
}

fn deserialize<T: DeserializeOwned>(encoded: &[u8], kind: &'static str) -> Result<T> {
    // The deserializer would put U+FFFD in place of what is not UTF-8.
    for (name, value) in encoded_pairs(encoded) {
        let Ok(decoded) = decode_field(name) else {
            return Err(Field { kind, name: &name.escape_ascii().to_string() }.not_utf8());
        };
        decode_field(value).map_err(|_| Field { kind, name: &decoded }.not_utf8())?;
    }
    let deserializer = serde_html_form::Deserializer::from_bytes(encoded);
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let (path, why) = (error.path().to_string(), error.inner().to_string());
        let missing = why.strip_prefix("missing field `").and_then(|it| it.strip_suffix('`'));
        match (missing, &*path, &*why) {
            (Some(name), ..) => Field { kind, name }.missing(),
            (_, ".", _) => Error::bad_request(format!("a {kind} is not valid: {why}")),
            (_, name, "unsupported value") => Field { kind, name }.invalid("it is given twice"),
            (_, name, _) => Field { kind, name }.invalid(why.as_str()),
        }
    })
}
