//! Serves the files of a folder.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode};
use mime_guess::mime;

use super::etags::ETags;
use super::{beneath, conditional, lists};
use crate::{Error, Request, Response, Result, Router};

const INDEX: &str = "index.html";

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
/// a dot. That holds through symbolic links too. To serve `/.well-known`, nest a second `Folder`
/// there. Kubernetes mounts a ConfigMap as links into a hidden folder, so serve `MOUNT/..data`.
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
    etags: Arc<ETags>,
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
        Ok(Self { root, fallback: None, cache_control: "no-cache".into(), etags: Arc::default() })
    }

    /// Answers unknown paths with this file of the folder, as a single-page app needs. A path with
    /// an extension gets it only if the client asks for HTML, so a missing script is still a 404.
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

    /// Answers `request` with the file at `path`, which is decoded and relative to the folder.
    fn serve(&self, request: &Request, path: &str) -> Result<Response> {
        if path.split('/').any(|name| name.starts_with('.')) {
            return Err(not_found());
        }
        // A doubled or escaped slash leads to no file, or it would bypass middleware that guards a
        // prefix. A single-page app may have such a path all the same.
        if path.starts_with('/') || path.contains("//") || request.path().contains("%2F") {
            return self.serve_fallback(request, path);
        }
        let found = self.open(path.as_ref())?;
        if found.as_ref().is_some_and(|(_, metadata)| metadata.is_dir()) {
            let index = Path::new(path).join(INDEX);
            if let Some(file) = self.open_file(&index)? {
                if !request.path().ends_with('/') {
                    return Ok(add_final_slash(request));
                }
                return self.send(request, &index, file, &self.cache_control);
            }
        } else if let Some(file) = found.filter(|it| it.1.is_file() && !path.ends_with('/')) {
            return self.send(request, path.as_ref(), file, &self.cache_control);
        }
        self.serve_fallback(request, path)
    }

    fn serve_fallback(&self, request: &Request, path: &str) -> Result<Response> {
        let Some(fallback) = &self.fallback else { return Err(not_found()) };
        let has_extension = Path::new(path).extension().is_some();
        let wants_html = request.header(ACCEPT).is_some_and(|types| types.contains("text/html"));
        if !is_read(request) || (has_extension && !wants_html) {
            return Err(not_found());
        }
        let missing = || format!("the fallback {fallback:?} is not a file in {:?}", self.root);
        let file = self.open_file(fallback)?.ok_or_else(missing)?;
        let mut response = self.send(request, fallback, file, "no-cache")?;
        if has_extension {
            lists::add_vary(response.headers_mut(), "accept");
        }
        Ok(response)
    }

    fn open(&self, path: &Path) -> io::Result<Option<(File, Metadata)>> {
        let Some(file) = beneath::open(&self.root, path)? else { return Ok(None) };
        let metadata = file.metadata()?;
        Ok(Some((file, metadata)))
    }

    fn open_file(&self, path: &Path) -> io::Result<Option<(File, Metadata)>> {
        Ok(self.open(path)?.filter(|(_, metadata)| metadata.is_file()))
    }

    fn send(
        &self,
        request: &Request,
        path: &Path,
        (file, metadata): (File, Metadata),
        cache_control: &str,
    ) -> Result<Response> {
        if !is_read(request) {
            let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes GET, HEAD");
            return Err(error.with_header(ALLOW, "GET, HEAD"));
        }
        let media_type = mime_guess::from_path(path).first_or_octet_stream();
        let charset = if media_type.type_() == mime::TEXT { "; charset=utf-8" } else { "" };
        let etag = self.etags.of(&file, &metadata)?;
        conditional::respond(
            request,
            file,
            metadata.len(),
            etag,
            &format!("{media_type}{charset}"),
        )?
        .with_header(CACHE_CONTROL, cache_control)?
        .with_header(X_CONTENT_TYPE_OPTIONS, "nosniff")
    }
}

/// The links in an index page are relative to its folder, so its URL must end in a slash. The
/// location is relative too: it can't name another host, and it survives a proxy's own prefix.
fn add_final_slash(request: &Request) -> Response {
    let name = request.path().rsplit('/').next().unwrap_or_default();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    Response::redirect(&format!("./{name}/{query}")).with_status(StatusCode::TEMPORARY_REDIRECT)
}

fn is_read(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

fn not_found() -> Error {
    Error::new(StatusCode::NOT_FOUND, "no file has this path")
}
