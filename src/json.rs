//! JSON requests and responses. This is all of the feature `json`.

use std::fmt::Display;

use crate::app::{Body, Error, Request, Response, Result, unsupported_type};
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
        let value = serde_path_to_error::deserialize(&mut json).map_err(|why| invalid(&why))?;
        json.end().map_err(|why| invalid(&why))?;
        Ok(value)
    }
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
