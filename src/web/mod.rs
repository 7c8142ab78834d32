//! What a service with a browser front end needs. Needs the feature `web`.
//!
//! | For | Use |
//! |---|---|
//! | A query or a form, into a struct | [`Request::query_as`], [`Request::form_as`] |
//! | Uploaded files | [`FormFile`], or [`Request::form_with_files`] to stream them |
//! | Cookies | [`Cookie`], [`Request::cookie`], [`Request::signed_cookie`] |
//! | Static files | [`Folder`], or [`Folder::send`] from a handler |
//! | gzip | [`compress`] |
//! | Calls from pages of other origins | [`Cors`] |
//!
//! [`Request::query_as`]: crate::Request::query_as
//! [`Request::form_as`]: crate::Request::form_as
//! [`Request::form_with_files`]: crate::Request::form_with_files
//! [`Request::cookie`]: crate::Request::cookie
//! [`Request::signed_cookie`]: crate::Request::signed_cookie

mod beneath;
mod compress;
mod conditional;
mod cookies;
mod cors;
mod decode;
mod etags;
mod file_fields;
mod folder;
mod form_file;
mod forms;
mod lists;
mod media_types;
mod multipart;
mod parameters;

pub use compress::compress;
pub use cookies::{Cookie, CookieKey, SameSite};
pub use cors::Cors;
pub(crate) use decode::decode_body;
pub use folder::Folder;
pub use form_file::FormFile;
pub use multipart::UploadedFile;
