//! Stores files of any size, and tells subscribers of each change.

mod feed;
mod folder;

use std::env;
use std::io::{self, ErrorKind};

use feed::Feed;
use folder::{Folder, Name};
use lameduck::http::{Method, StatusCode};
use lameduck::{Config, Error, Lifecycle, Report, Request, Response, Result, Router, Server};

const LARGEST_FILE: u64 = 16 << 30;

fn main() -> Result<Report> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    life.drain_on_signals()?;
    let server = Server::bind(&config, &life)?;

    let root = env::var_os("FILES_DIR").filter(|root| !root.is_empty());
    let folder = Folder::open(root.unwrap_or("data".into()).as_ref())?;
    // An upload that the drain has to abandon never gets to clean up after itself.
    let closing = folder.clone();
    life.on_stop("partial files", move |_| Ok(closing.discard_partial_files()?));

    server.serve(routes(folder))?;
    Ok(life.wait())
}

fn routes(folder: Folder) -> Router {
    Router::new()
        .upload(Method::PUT, "/files/{name}", LARGEST_FILE, upload)
        .get("/files/{name}", download)
        .delete("/files/{name}", delete)
        .get("/events", |req| Ok(req.state::<Feed>()?.subscribe()))
        .state(folder)
        .state(Feed::default())
        .wrap(lameduck::access_log)
}

fn upload(req: &mut Request) -> Result<Response> {
    let name: Name = req.param("name")?;
    req.state::<Folder>()?.store(&name, req.body())?;
    req.state::<Feed>()?.publish("stored", name.as_str());
    Ok(Response::new(StatusCode::CREATED))
}

fn download(req: &mut Request) -> Result<Response> {
    let file = req.state::<Folder>()?.read(&req.param("name")?).map_err(missing_is_404)?;
    // No browser may run what a stranger has uploaded.
    Response::file(file)?.with_header("x-content-type-options", "nosniff")
}

fn delete(req: &mut Request) -> Result<Response> {
    let name: Name = req.param("name")?;
    req.state::<Folder>()?.delete(&name).map_err(missing_is_404)?;
    req.state::<Feed>()?.publish("deleted", name.as_str());
    Ok(Response::new(StatusCode::NO_CONTENT))
}

fn missing_is_404(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::new(StatusCode::NOT_FOUND, "there is no such file"),
        _ => error.into(),
    }
}
