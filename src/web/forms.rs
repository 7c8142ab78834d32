//! Queries and forms, into structs.

use std::io::Read;

use http::StatusCode;
use serde::de::DeserializeOwned;

use super::file_fields::{self, Kind};
use super::form_file::Spool;
use super::multipart::{self, UploadedFile};
use crate::app::{Field, content_coding, decode_field, encoded_pairs, unsupported_coding};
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
        deserialize(self.query_text().unwrap_or_default().as_bytes(), Field::query("").kind)
    }

    /// A URL-encoded or multipart form, as a struct like that of [`query_as`](Self::query_as). Its
    /// [`FormFile`](super::FormFile) fields take files, and any other files are skipped. Needs the
    /// feature `web`.
    ///
    /// On an [upload](crate::Router::upload) route, files go to disk under the route's limit, and
    /// the other fields together must fit the body limit.
    ///
    /// # Errors
    ///
    /// A 415 if the body is no form or has a `Content-Encoding` that can't be decoded, a 413 if it
    /// is too large, a 400 that names the field at fault, or a 500 if a file can't be written to
    /// the temporary folder.
    pub fn form_as<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.read_form(|spool, file| match file_fields::kind::<T>(file.field()) {
            Kind::File | Kind::Unknown => spool.add(file),
            Kind::Other => Ok(()),
        })
    }

    /// Like [`form_as`](Self::form_as), and streams files to `on_file` as they arrive, for content
    /// that should not wait on disk. Needs the feature `web`.
    ///
    /// It gets every file but those of the struct's own, unflattened [`FormFile`](super::FormFile)
    /// fields, and no input that was left empty. So it may be called any number of times, or never.
    /// The fields are checked last, so keep what it made only once this has returned `Ok`.
    ///
    /// ```
    /// # use lameduck::{Response, Router, http::Method};
    /// #[derive(serde::Deserialize)]
    /// struct Batch {
    ///     label: String,
    /// }
    ///
    /// let app = Router::new().upload(Method::POST, "/sizes", 50 << 20, |req| {
    ///     let mut total = 0;
    ///     let batch: Batch = req.form_with_files(|file| {
    ///         total += std::io::copy(file, &mut std::io::sink())?;
    ///         Ok(())
    ///     })?;
    ///     Ok(Response::text(format!("{} has {total} bytes", batch.label)))
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `form_as` and of `on_file`.
    pub fn form_with_files<T: DeserializeOwned>(
        &mut self,
        mut on_file: impl FnMut(&mut UploadedFile<'_>) -> Result<()>,
    ) -> Result<T> {
        self.read_form(|spool, file| match file_fields::kind::<T>(file.field()) {
            Kind::File => spool.add(file),
            Kind::Other | Kind::Unknown => on_file(file),
        })
    }

    /// The files that `on_file` adds to the spool are offered to the struct's fields.
    fn read_form<T: DeserializeOwned>(
        &mut self,
        mut on_file: impl FnMut(&mut Spool, &mut UploadedFile<'_>) -> Result<()>,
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
                let mut spool = Spool::new(limit);
                let mut texts = form_urlencoded::Serializer::new(String::new());
                let mut read = |body: &mut dyn Read| {
                    let mut on_text = |name: &str, value: &str| {
                        // Some clients send a file input that was left empty as empty text.
                        if !value.is_empty() || file_fields::kind::<T>(name) != Kind::File {
                            texts.append_pair(name, value);
                        }
                    };
                    let mut on_file = |file: &mut UploadedFile<'_>| on_file(&mut spool, file);
                    multipart::read(&content_type, body, limit, &mut on_file, &mut on_text)
                };
                match self.bytes() {
                    Ok(mut body) => read(&mut body)?,
                    Err(_) => read(&mut self.body())?,
                }
                file_fields::fill(&texts.finish(), spool.into_files(), |it| deserialize(it, kind))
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
