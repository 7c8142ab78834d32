//! Carries files through serde, which has no type for them, into the fields of a struct.
//!
//! Before a file is read, [`kind`] asks the struct whether it has a field for it. Once the form has
//! been read, [`fill`] puts a token in the place of each file, and `FormFile`'s `Deserialize` trades
//! that for the file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::{fmt, iter};

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};

use super::form_file::FormFile;
use crate::Result;

thread_local! {
    /// The files of the form that this thread is deserializing, by their tokens. A file is removed
    /// by the field that takes it.
    static OFFERED: RefCell<HashMap<String, FormFile>> = RefCell::default();
}

/// What a `FormFile` is to serde. [`Probe`] knows it by its name.
#[derive(Deserialize)]
struct FormFileToken(String);

impl<'de> Deserialize<'de> for FormFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let FormFileToken(token) = FormFileToken::deserialize(deserializer)?;
        OFFERED.with_borrow_mut(|offered| offered.remove(&token)).ok_or_else(|| {
            de::Error::custom("it is text; send a file, in a form of the type multipart/form-data")
        })
    }
}

/// Calls `deserialize` with a URL-encoded form that holds `texts` and a token for each file.
pub(super) fn fill<T>(
    texts: &str,
    files: Vec<(String, FormFile)>,
    deserialize: impl Fn(&[u8]) -> Result<T>,
) -> Result<T> {
    /// Ends the offer even if the app's `Deserialize` panics.
    struct Offer;
    impl Drop for Offer {
        fn drop(&mut self) {
            OFFERED.take();
        }
    }

    // No text that the client sent can equal a token.
    let secret = RandomState::new().hash_one(());
    let tokens = (0..).map(|index: usize| format!("{secret:x}-{index}"));
    let mut files = Vec::from_iter(tokens.zip(files));
    let _offer = Offer;
    let attempt = |files: &[(String, (String, FormFile))]| {
        let mut form = form_urlencoded::Serializer::new(texts.to_owned());
        form.extend_pairs(files.iter().map(|(token, (field, _))| (field, token)));
        OFFERED.set(files.iter().map(|(token, (_, file))| (token.clone(), file.clone())).collect());
        deserialize(form.finish().as_bytes())
    };
    let filled = attempt(&files)?;
    let left = OFFERED.take();
    if left.is_empty() {
        return Ok(filled);
    }
    // A field of an unknown kind was not a file's after all, and may have kept the token as text.
    files.retain(|(token, _)| !left.contains_key(token));
    attempt(&files)
}

/// What a struct does with a field of a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    /// It takes text, or has no such field.
    Other,
    /// It decides only once it has seen the whole form, as with `#[serde(flatten)]`.
    Unknown,
}

/// Begins to deserialize `T` from a form that has only this field, to see what it asks for.
pub(super) fn kind<T: DeserializeOwned>(field: &str) -> Kind {
    T::deserialize(MapDeserializer::new(iter::once((field, Probe)))).err().unwrap_or(Kind::Unknown)
}

/// A value that fails to deserialize, with the [`Kind`] that was asked of it as its error.
struct Probe;

impl<'de> Deserializer<'de> for Probe {
    type Error = Kind;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Kind> {
        Err(Kind::Unknown)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Kind> {
        Err(Kind::Other)
    }

    fn deserialize_string<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Kind> {
        Err(Kind::Other)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Kind> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Kind> {
        visitor.visit_seq(SeqDeserializer::new(iter::once(self)))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Kind> {
        if name == "FormFileToken" { Err(Kind::File) } else { visitor.visit_newtype_struct(self) }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple
        tuple_struct map struct enum identifier
    }
}

impl IntoDeserializer<'_, Kind> for Probe {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Kind {
    fn custom<M: fmt::Display>(_: M) -> Self {
        Self::Unknown
    }

    fn unknown_field(_: &str, _: &'static [&'static str]) -> Self {
        Self::Other
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Kind {}
