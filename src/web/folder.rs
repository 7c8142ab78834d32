//! Serves the files of a folder.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, VARY, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode};

use super::{beneath, conditional, etags, lists, media_types};
use crate::{Error, Request, Response, Result, Router};

const INDEX: &str = "index.html";

type OpenFile = (File, Metadata);

/// A folder of static files.
///
/// ```
/// use lameduck::{Router, web::Folder};
///
/// let app = Router::new().nest("/docs", Folder::new("docs")?.into_router());
/// # std::io::Result::Ok(())
/// ```
///
/// A file gets a type from its extension and an `ETag`, and can be fetched conditionally or as one
/// range. A subfolder is served by its `index.html`, and is never listed.
///
/// Nothing outside the folder is served, and nothing whose name or whose folder's name begins with
/// a dot, except for `.well-known`. That holds through symbolic links too. Kubernetes mounts a
/// ConfigMap as links into a hidden folder, so serve `MOUNT/..data`. A file that the server's user
/// may not read gets a 403 and a line in the log.
///
/// The `ETag` is a hash of the content, so it changes with every build that changes the file, and
/// is the same on every replica. A file over 16 MiB is known by its inode and its time of change
/// instead, so replicas with disks of their own give it different tags. No `Last-Modified` is sent,
/// because many builds give all files one fixed time.
#[derive(Clone, Debug)]
pub struct Folder {
    /// Not resolved, so a deployment can swap a link at this path.
    root: PathBuf,
    fallback: Option<PathBuf>,
    cache_control: String,
}

impl Folder {
    /// The folder at `root`.
    ///
    /// # Errors
    ///
    /// It is no folder, or can't be read.
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        let root = std::path::absolute(root.as_ref()).unwrap_or_else(|_| root.as_ref().into());
        root.read_dir().map_err(|why| {
            io::Error::new(why.kind(), format!("the folder {root:?} can't be served: {why}"))
        })?;
        Ok(Self { root, fallback: None, cache_control: "no-cache".into() })
    }

    /// Answers unknown paths with this file of the folder, as a single-page app needs. A client gets
    /// it if it asks for HTML, or if it names no type and the path has no extension. So a missing
    /// script is still a 404, and so is a call that asks for JSON.
    #[must_use]
    pub fn fallback(mut self, file: &str) -> Self {
        self.fallback = Some(file.trim_start_matches("./").trim_start_matches('/').into());
        self
    }

    /// Sets `Cache-Control`. The default, `no-cache`, has browsers check for changes before each
    /// use. Files whose names hold a hash can have `max-age=31536000, immutable`. The
    /// [fallback](Self::fallback) always has `no-cache`.
    #[must_use]
    pub fn cache_control(mut self, value: &str) -> Self {
        self.cache_control = value.into();
        self
    }

    /// A router to [`nest`](Router::nest) at the folder's prefix. The folder is its fallback, so
    /// the app's routes under the same prefix win.
    pub fn into_router(self) -> Router {
        let files =
            Router::new().fallback(move |request| match request.param::<String>("fallback") {
                Ok(path) => self.serve(request, &path),
                // The parameter is absent when the path is the prefix itself.
                Err(absent) if absent.status().is_server_error() => self.serve(request, ""),
                Err(_) => Err(not_found()),
            });
        // Only a nested fallback has the parameter, and this router may be the outermost.
        Router::new().nest("/", files)
    }

    /// Answers from a handler with one file of the folder, with its type, its `ETag` and its ranges.
    /// `path` is relative to the folder and can't lead out of it, so it may come from the client.
    ///
    /// ```
    /// use lameduck::{Router, web::Folder};
    ///
    /// let app = Router::new().get("/manual", |req| Folder::new("docs")?.send(req, "guide.md"));
    /// ```
    ///
    /// # Errors
    ///
    /// A 404 if the folder serves no such file, and a 403 if it may not be read. A 412 or a 416 if
    /// the request's condition or range can't be met.
    pub fn send(&self, request: &Request, path: impl AsRef<Path>) -> Result<Response> {
        let file = self.open_file(request, path.as_ref())?.ok_or_else(not_found)?;
        respond(request, path.as_ref(), file, &self.cache_control)
    }

    /// Answers `request` with what is at `path`, which is decoded and relative to the folder.
    fn serve(&self, request: &Request, path: &str) -> Result<Response> {
        if path.split('/').any(|name| beneath::is_hidden(name.as_bytes())) {
            return Err(not_found());
        }
        // A doubled or escaped slash leads to no file, or it would bypass middleware that guards a
        // prefix. A single-page app may have such a path all the same.
        if path.starts_with('/') || path.contains("//") || request.path().contains("%2F") {
            return self.serve_fallback(request, path);
        }
        let found = self.open(request, path.as_ref())?;
        if found.as_ref().is_some_and(|(_, metadata)| metadata.is_dir()) {
            let index = Path::new(path).join(INDEX);
            if let Some(file) = self.open_file(request, &index)? {
                if !request.path().ends_with('/') {
                    return Ok(add_final_slash(request));
                }
                return self.serve_file(request, &index, file);
            }
        } else if let Some(file) = found.filter(|it| it.1.is_file() && !path.ends_with('/')) {
            return self.serve_file(request, path.as_ref(), file);
        }
        self.serve_fallback(request, path)
    }

    fn serve_file(&self, request: &Request, path: &Path, file: OpenFile) -> Result<Response> {
        if !is_read(request) {
            let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes GET, HEAD");
            return Err(error.with_header(ALLOW, "GET, HEAD"));
        }
        respond(request, path, file, &self.cache_control)
    }

    fn serve_fallback(&self, request: &Request, path: &str) -> Result<Response> {
        // A program that looks under `.well-known` would take the page for what it was looking for.
        let may_be_page = is_read(request) && !path.split('/').any(|name| name.starts_with('.'));
        let Some(fallback) = self.fallback.as_ref().filter(|_| may_be_page) else {
            return Err(not_found());
        };
        if !wants_page(request, path) {
            return Err(not_found().with_header(VARY, "accept"));
        }
        let missing = || format!("the fallback {fallback:?} is not a file in {:?}", self.root);
        let file = self.open_file(request, fallback)?.ok_or_else(missing)?;
        respond(request, fallback, file, "no-cache")?.with_header(VARY, "accept")
    }

    fn open(&self, request: &Request, path: &Path) -> Result<Option<OpenFile>> {
        match beneath::open(&self.root, path) {
            Ok(Some(file)) => Ok(Some(file.metadata().map(|metadata| (file, metadata))?)),
            Ok(None) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let cause = "the server's user may not read this file, or a folder above it";
                if let Some(peer) = request.peer() {
                    peer.warn(
                        cause,
                        format_args!("{:.300}", format!("{:?}", self.root.join(path))),
                    );
                }
                Err(Error::new(StatusCode::FORBIDDEN, cause))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn open_file(&self, request: &Request, path: &Path) -> Result<Option<OpenFile>> {
        Ok(self.open(request, path)?.filter(|(_, metadata)| metadata.is_file()))
    }
}

fn respond(
    request: &Request,
    path: &Path,
    (file, metadata): OpenFile,
    cache_control: &str,
) -> Result<Response> {
    let (etag, content_type) = (etags::of(&file, &metadata)?, media_types::content_type(path));
    let response = conditional::respond(request, file, metadata.len(), etag, &content_type)?
        .with_header(CACHE_CONTROL, cache_control)?
        .with_header(X_CONTENT_TYPE_OPTIONS, "nosniff")?;
    match media_types::is_gzipped(path) {
        true => response.with_header(CONTENT_ENCODING, "gzip"),
        false => Ok(response),
    }
}

/// A browser asks for HTML by name. Crawlers and link previews may name no type, but neither does a
/// browser that fetches a script, so there the extension decides.
fn wants_page(request: &Request, path: &str) -> bool {
    let choices = || lists::choices(request.headers(), ACCEPT);
    match choices().find(|(media_type, _)| media_type.eq_ignore_ascii_case("text/html")) {
        Some((_, is_accepted)) => is_accepted,
        None => {
            Path::new(path).extension().is_none()
                && choices().all(|(media_type, _)| matches!(media_type, "*/*" | "text/*"))
        }
    }
}

/// The links in an index page are relative to its folder, so its URL must end in a slash. The
/// location is relative too: it can't name another host, and it survives a proxy's own prefix.
fn add_final_slash(request: &Request) -> Response {
    let name = request.path().rsplit('/').next().unwrap_or_default();
    let query = request.query_text().map(|query| format!("?{query}")).unwrap_or_default();
    Response::redirect(&format!("./{name}/{query}")).with_status(StatusCode::TEMPORARY_REDIRECT)
}

fn is_read(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

fn not_found() -> Error {
    Error::new(StatusCode::NOT_FOUND, "no file has this path")
}
