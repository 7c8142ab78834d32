//! Reads `multipart/form-data` (RFC 7578) from a blocking reader.
//!
//! The parser, multer, is asynchronous but needs no runtime. It is polled here, and each time that
//! it reports `Pending` it is given one more chunk, so it never holds much of the body.

use std::fmt;
use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use percent_encoding::percent_decode_str;

use crate::message::Field;
use crate::{Error, Result};

const CHUNK: usize = 32 << 10;

/// The most that may be read before the parser yields anything. This bounds the text before the
/// first part and the headers of each part, which the parser would buffer without limit.
const MAX_LOOKAHEAD: usize = 128 << 10;

/// Hands each file to `on_file`, and returns the other fields as a URL-encoded form. Their names
/// and values may take `limit` bytes in all.
pub(super) fn read(
    content_type: &str,
    body: &mut dyn Read,
    limit: u64,
    on_file: &mut dyn FnMut(&mut UploadedFile<'_>) -> Result<()>,
) -> Result<String> {
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    let (sender, receiver) = mpsc::channel();
    let mut parser = multer::Multipart::new(Chunks(receiver), boundary);
    let mut feeder = Feeder { body, sender: Some(sender) };
    let mut fields = form_urlencoded::Serializer::new(String::new());
    let mut room = limit;

    while let Some(part) = feeder.drive(parser.next_field())? {
        let file_name = file_name(&part)?;
        let name = part.name().ok_or_else(|| malformed("a part has no name"))?.to_owned();
        check_not_encoded(&part, &name)?;
        let mut part = UploadedFile { part, file_name, feeder, unread: Bytes::new() };
        if part.file_name.is_none() {
            let mut value = Vec::new();
            part.by_ref().take(room.saturating_add(1)).read_to_end(&mut value)?;
            // The 1 makes a field count even if its name and its value are empty.
            let size = (name.len() + value.len() + 1) as u64;
            room = room.checked_sub(size).ok_or_else(|| fields_too_large(limit))?;
            let value = str::from_utf8(&value).map_err(|_| Field::form(&name).not_utf8())?;
            fields.append_pair(&name, value.trim_start_matches('\u{feff}'));
        } else if part.file_name.as_deref() != Some("") || part.fill()? {
            on_file(&mut part)?;
            io::copy(&mut part, &mut io::sink())?;
        }
        feeder = part.into_feeder();
    }
    // With the final line break read too, the connection can be used again.
    io::copy(&mut feeder.body.take(CHUNK as u64), &mut io::sink())?;
    Ok(fields.finish())
}

/// The name of a part's file, if it is one. .NET and some Python clients put a name that is not
/// ASCII in `filename*` (RFC 8187), which the parser does not read.
fn file_name(part: &multer::Field<'_>) -> Result<Option<String>> {
    let field = Field::form(part.name().unwrap_or("?"));
    let not_utf8 = |_| field.invalid("its name or its file's name is not UTF-8");
    let disposition = part.headers().get(CONTENT_DISPOSITION).map(|value| value.as_bytes());
    let disposition = str::from_utf8(disposition.unwrap_or_default()).map_err(not_utf8)?;
    let extended = disposition.split(';').find_map(|parameter| {
        // The character set and the language come first, as in `utf-8'en'name`.
        parameter.trim().strip_prefix("filename*=")?.trim_matches('"').splitn(3, '\'').nth(2)
    });
    let Some(encoded) = extended else { return Ok(part.file_name().map(Into::into)) };
    let name = percent_decode_str(encoded).decode_utf8().map_err(not_utf8)?;
    if name.contains(char::is_control) {
        return Err(field.invalid("its file's name holds a control character"));
    }
    Ok(Some(name.into()))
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
    /// It is `None` for a field that is no file, which no handler gets to see.
    file_name: Option<String>,
    feeder: Feeder<'a>,
    unread: Bytes,
}

impl<'a> UploadedFile<'a> {
    /// The name of the form's input.
    #[must_use]
    pub fn field(&self) -> &str {
        self.part.name().unwrap_or_default()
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
