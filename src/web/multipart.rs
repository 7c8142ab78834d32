//! Reads `multipart/form-data` (RFC 7578) from a blocking reader.
//!
//! The parser, multer, is asynchronous but needs no runtime. It is polled here, and each time that
//! it reports `Pending` it is given one more chunk, so it never holds much of the body.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};

use super::parameters::Parameters;
use crate::app::Field;
use crate::{Error, Result};

const CHUNK: usize = 32 << 10;

/// The most that may be read before the parser yields anything. This bounds the text before the
/// first part and the headers of each part, which the parser would buffer without limit.
const MAX_LOOKAHEAD: usize = 128 << 10;

/// Hands each file to `on_file`, and each other field to `on_text`. The names and values of those
/// may take `limit` bytes in all.
pub(super) fn read(
    content_type: &str,
    body: &mut dyn Read,
    limit: u64,
    on_file: &mut dyn FnMut(&mut UploadedFile<'_>) -> Result<()>,
    on_text: &mut dyn FnMut(&str, &str),
) -> Result<()> {
    let parameters = Parameters::parse(content_type).map_err(malformed)?;
    let boundary = parameters.get("boundary").filter(|boundary| !boundary.is_empty());
    let boundary = boundary.ok_or_else(|| malformed("its Content-Type has no boundary"))?;
    let (sender, receiver) = mpsc::channel();
    let mut parser = multer::Multipart::new(Chunks(receiver), boundary);
    let mut feeder = Feeder { body, sender: Some(sender) };
    let mut room = limit;

    while let Some(part) = feeder.drive(parser.next_field())? {
        let (name, file_name) = names(&part)?;
        check_not_encoded(&part, &name)?;
        let mut part = UploadedFile { part, name, file_name, feeder, unread: Bytes::new() };
        if part.file_name.is_none() {
            let mut value = Vec::new();
            part.by_ref().take(room.saturating_add(1)).read_to_end(&mut value)?;
            let name = part.field();
            // The 1 makes a field count even if its name and its value are empty.
            let size = (name.len() + value.len() + 1) as u64;
            room = room.checked_sub(size).ok_or_else(|| fields_too_large(limit))?;
            let value = str::from_utf8(&value).map_err(|_| Field::form(name).not_utf8())?;
            on_text(name, value.trim_start_matches('\u{feff}'));
        } else if part.file_name.as_deref() != Some("") || part.fill()? {
            on_file(&mut part)?;
            io::copy(&mut part, &mut io::sink())?;
        }
        feeder = part.into_feeder();
    }
    // With the final line break read too, the connection can be used again.
    io::copy(&mut feeder.body.take(CHUNK as u64), &mut io::sink())?;
    Ok(())
}

/// The name of a part's field, and that of its file if it is one.
fn names(part: &multer::Field<'_>) -> Result<(String, Option<String>)> {
    let header = part.headers().get(CONTENT_DISPOSITION).map(|value| value.as_bytes());
    // It is decoded with losses first, so that the error can name the field.
    let text = String::from_utf8_lossy(header.unwrap_or_default());
    let invalid = |why| Error::bad_request(format!("the multipart form is not valid: {why}"));
    let parameters = Parameters::parse(&text).map_err(invalid)?;
    let name = parameters.decoded("name").map_err(invalid)?;
    let name = name.ok_or_else(|| malformed("a part has no name"))?;
    if matches!(text, Cow::Owned(_)) {
        return Err(Field::form(&name).invalid("its name or its file's name is not UTF-8"));
    }
    let file_name =
        parameters.decoded("filename").map_err(|why| Field::form(&name).invalid(why))?;
    Ok((name, file_name))
}

/// Libraries for mail encode parts, which RFC 7578 §4.7 deprecates. The handler would take the
/// encoded text for the content.
fn check_not_encoded(part: &multer::Field<'_>, name: &str) -> Result<()> {
    let Some(encoding) = part.headers().get("content-transfer-encoding") else { return Ok(()) };
    match &*encoding.as_bytes().trim_ascii().to_ascii_lowercase() {
        b"base64" | b"quoted-printable" => {
            Err(Field::form(name).invalid("it has a Content-Transfer-Encoding; send it unencoded"))
        }
        _ => Ok(()),
    }
}

pub(super) fn fields_too_large(limit: u64) -> Error {
    let message = format!("the fields of the form are over the limit of {limit} bytes");
    Error::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn malformed(why: impl fmt::Display) -> Error {
    Error::bad_request(format!(
        "the multipart form is not valid: {why}; check its boundary, and that lines end in CRLF"
    ))
}

/// A file in a form, which is read as it arrives. See
/// [`Request::form_with_files`](crate::Request::form_with_files).
///
/// A form that is cut short gives a read error, never a short file.
pub struct UploadedFile<'a> {
    part: multer::Field<'static>,
    name: String,
    /// It is `None` for a field that is no file, which no handler gets to see.
    file_name: Option<String>,
    feeder: Feeder<'a>,
    unread: Bytes,
}

impl<'a> UploadedFile<'a> {
    /// The name of the form's input.
    #[must_use]
    pub fn field(&self) -> &str {
        &self.name
    }

    /// The name that the client gave the file, without any folders. Show it, but don't use it as a
    /// path: the client chooses it freely.
    #[must_use]
    pub fn file_name(&self) -> &str {
        self.file_name.as_ref().and_then(|name| name.rsplit(['/', '\\']).next()).unwrap_or_default()
    }

    /// The type that the client claims for it.
    #[must_use]
    pub fn content_type(&self) -> Option<&str> {
        self.part.headers().get(CONTENT_TYPE)?.to_str().ok()
    }

    /// Waits for more bytes if none are at hand. Returns false at the end of the part.
    fn fill(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            let Some(chunk) = self.feeder.drive(self.part.chunk())? else { return Ok(false) };
            self.unread = chunk;
        }
        Ok(true)
    }

    /// The parser goes on to the next part only once this one has been dropped.
    fn into_feeder(self) -> Feeder<'a> {
        self.feeder
    }
}

impl Read for UploadedFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill().map_err(|error| io::Error::other(error.into_std()))?;
        let length = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

impl fmt::Debug for UploadedFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UploadedFile").field("field", &self.field()).finish_non_exhaustive()
    }
}

/// Moves the body to the parser.
struct Feeder<'a> {
    body: &'a mut dyn Read,
    /// Dropped at the end of the body, which ends the parser's stream.
    sender: Option<Sender<Bytes>>,
}

impl Feeder<'_> {
    /// Runs one step of the parser, and blocks on the body whenever that needs more of it.
    fn drive<T>(&mut self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let mut step = pin!(step);
        let mut fed = 0;
        loop {
            if let Poll::Ready(result) = step.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return result.map_err(malformed);
            }
            let Some(sender) = &self.sender else { return Err(malformed("it ends too early")) };
            if fed > MAX_LOOKAHEAD {
                return Err(malformed("no part begins within 128 KiB"));
            }
            // A whole chunk is awaited, since the parser searches all that it holds at each poll.
            let mut chunk = Vec::with_capacity(CHUNK);
            fed += self.body.take(CHUNK as u64).read_to_end(&mut chunk)?;
            if chunk.is_empty() || sender.send(chunk.into()).is_err() {
                self.sender = None;
            }
        }
    }
}

/// The parser's input: the chunks that it has been given so far.
struct Chunks(Receiver<Bytes>);

impl futures_core::Stream for Chunks {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.0.try_recv() {
            Ok(chunk) => Poll::Ready(Some(Ok(chunk))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        }
    }
}
