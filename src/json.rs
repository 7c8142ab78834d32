//! JSON requests and responses. This is all of the feature `json`.

use std::fmt::Display;
use std::sync::Arc;

use crate::app::{
    Body, Error, Formatter, Problem, Request, Response, Result, Router, unsupported_type,
};
use crate::testing::Client;

impl Request {
    /// The body as JSON. Needs the feature `json`.
    ///
    /// # Errors
    ///
    /// A 415 unless the content type is `application/json` or ends in `+json`, or a 400 that names
    /// the field at fault.
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        let media_type = self.media_type();
        if media_type != "application/json" && !media_type.ends_with("+json") {
            return Err(unsupported_type("application/json"));
        }
        let invalid = |why: &dyn Display| Error::bad_request(format!("invalid JSON body: {why}"));
        // RFC 8259 §8.1 lets a parser ignore the byte order mark that Windows tools write.
        let mut json =
            serde_json::Deserializer::from_str(self.text()?.trim_start_matches('\u{feff}'));
        let value =
            serde_path_to_error::deserialize(&mut json).map_err(|why| {
                match field_at_fault(&why) {
                    Some(field) => invalid(&why).with_field(field),
                    None => invalid(&why),
                }
            })?;
        json.end().map_err(|why| invalid(&why))?;
        Ok(value)
    }
}

/// The path of the field, such as `lines[2].quantity`. Text that is no JSON is no field's fault.
fn field_at_fault(error: &serde_path_to_error::Error<serde_json::Error>) -> Option<String> {
    let why = error.inner().is_data().then(|| error.inner().to_string())?;
    // The path of a missing field ends at its object, and only serde's message has the name.
    let missing = why.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let path = error.path().iter().next().map(|_| error.path().to_string());
    match (path, missing) {
        (Some(path), Some(name)) => Some(format!("{path}.{name}")),
        (path, missing) => path.or(missing.map(Into::into)),
    }
}

impl Router {
    /// [Formats every error](Self::format_errors) as `application/problem+json` (RFC 9457). Needs
    /// the feature `json`.
    ///
    /// ```json
    /// {"type": "about:blank", "title": "Bad Request", "status": 400,
    ///  "detail": "the query parameter `page` is missing", "field": "page", "request_id": "4be1…"}
    /// ```
    ///
    /// `field` and `request_id` are left out if there is none. This formatter can't block, so no
    /// refusal waits for it.
    pub fn problem_json(mut self) -> Self {
        self.formatter = Some(Formatter { format: Arc::new(problem_json), may_block: false });
        self
    }
}

fn problem_json(problem: &Problem<'_>) -> Result<Response> {
    #[derive(serde::Serialize)]
    struct Document<'a> {
        r#type: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        title: Option<&'a str>,
        status: u16,
        detail: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        field: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        request_id: Option<&'a str>,
    }
    let document = Document {
        r#type: "about:blank",
        title: problem.status().canonical_reason(),
        status: problem.status().as_u16(),
        detail: problem.message(),
        field: problem.field(),
        request_id: problem.request().map(Request::id),
    };
    Ok(Response::of("application/problem+json", Body::Whole(serde_json::to_vec(&document)?.into())))
}

impl Response {
    /// `value` as JSON. Needs the feature `json`.
    ///
    /// # Errors
    ///
    /// A 500 if the value can't be serialised.
    pub fn json<T: serde::Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::of("application/json", Body::Whole(serde_json::to_vec(value)?.into())))
    }
}

impl Client {
    /// Posts `value` as JSON. Needs the feature `json`.
    ///
    /// # Panics
    ///
    /// If the value can't be serialised, and as [`post`](Self::post) does.
    pub fn post_json<T>(&self, target: &str, value: &T) -> http::Response<Vec<u8>>
    where
        T: serde::Serialize + ?Sized,
    {
        let json = serde_json::to_vec(value).expect("the value can be serialised");
        self.post_typed(target, "application/json", json)
    }
}
