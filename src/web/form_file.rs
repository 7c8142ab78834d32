//! Uploaded files that wait on disk while the rest of their form is read and checked.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::{env, fmt};

use http::StatusCode;

use super::multipart::UploadedFile;
use crate::{Error, Result};

/// An uploaded file, as a field of the struct that [`form_as`](crate::Request::form_as) fills.
///
/// | Field | Takes |
/// |---|---|
/// | `FormFile` | Exactly one file |
/// | `Option<FormFile>` | One file or none |
/// | `Vec<FormFile>` | Several files, or with `#[serde(default)]` also none |
///
/// Any other number of files gets a 400, as does text. An input that was left empty is no file.
///
/// ```
/// use lameduck::{Response, Router, http::Method, web::FormFile};
///
/// #[derive(serde::Deserialize)]
/// struct Photo {
///     caption: String,
///     photo: FormFile,
/// }
///
/// let app = Router::new().upload(Method::POST, "/photos", 20 << 20, |req| {
///     let form: Photo = req.form_as()?;
///     form.photo.save("latest-photo")?;
///     Ok(Response::text(form.caption))
/// });
/// ```
///
/// The content waits in the temporary folder, which `TMPDIR` chooses. It has no name there, so it
/// is gone when the form's last `FormFile` is dropped, or if the process is killed.
#[derive(Clone)]
pub struct FormFile {
    file_name: String,
    content_type: Option<String>,
    spool: Arc<File>,
    /// Where the content lies in `spool`.
    range: Range<u64>,
}

impl FormFile {
    /// The name that the client gave the file, without any folders. Show it, but don't use it as a
    /// path: the client chooses it freely.
    #[must_use]
    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    /// The type that the client claims for it.
    #[must_use]
    pub fn content_type(&self) -> Option<&str> {
        self.content_type.as_deref()
    }

    /// Its length in bytes.
    #[must_use]
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Reads the content from its start.
    #[must_use]
    pub fn reader(&self) -> impl Read + Send + use<> {
        Reader { spool: self.spool.clone(), unread: self.range.clone() }
    }

    /// Copies it to `path`, and waits until it is on disk. A file that is there already is replaced
    /// in one step, so a reader or a crash never finds a part of either.
    ///
    /// # Errors
    ///
    /// The folder of `path` does not exist, can't be written or is full.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        self.replace(path).map_err(|why| {
            io::Error::new(why.kind(), format!("an upload can't be saved as {path:?}: {why}"))
        })
    }

    fn replace(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        // A new file gets what the umask allows, and a private one stays private.
        let permissions =
            fs::metadata(&path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut copy = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        io::copy(&mut self.reader(), &mut copy)?;
        copy.as_file().sync_all()?;
        copy.persist(&path)?;
        File::open(folder)?.sync_all()
    }
}

impl fmt::Debug for FormFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("FormFile").field("file_name", &self.file_name))
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

struct Reader {
    spool: Arc<File>,
    unread: Range<u64>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.unread.end - self.unread.start).min(buffer.len() as u64) as usize;
        let length = self.spool.read_at(&mut buffer[..wanted], self.unread.start)?;
        self.unread.start += length as u64;
        Ok(length)
    }
}

/// Collects the files of one form. They lie end to end in one temporary file, so a form takes one
/// descriptor however many it has.
pub(super) struct Spool {
    /// Each file with the name of its field, in order of arrival.
    files: Vec<(String, FormFile)>,
    /// The memory that the list may still take.
    room: u64,
}

impl Spool {
    pub fn new(memory_limit: u64) -> Self {
        Self { files: Vec::new(), room: memory_limit }
    }

    pub fn add(&mut self, upload: &mut UploadedFile<'_>) -> Result<()> {
        let (field, file_name) = (upload.field().to_owned(), upload.file_name().to_owned());
        let content_type = upload.content_type().map(str::to_owned);
        let text = field.len() + file_name.len() + content_type.as_ref().map_or(0, String::len);
        let memory = (size_of::<(String, FormFile)>() + text) as u64;
        self.room = self.room.checked_sub(memory).ok_or_else(|| {
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "the form has too many files")
        })?;

        let (spool, start) = match self.files.last() {
            Some((_, last)) => (last.spool.clone(), last.range.end),
            None => (Arc::new(tempfile::tempfile().map_err(no_temporary_file)?), 0),
        };
        let range = start..start + io::copy(upload, &mut &*spool)?;
        self.files.push((field, FormFile { file_name, content_type, spool, range }));
        Ok(())
    }

    pub fn into_files(self) -> Vec<(String, FormFile)> {
        self.files
    }
}

fn no_temporary_file(why: io::Error) -> String {
    let folder = env::temp_dir();
    format!("an upload can't be kept in {folder:?}: {why}; set TMPDIR to a writable folder")
}
