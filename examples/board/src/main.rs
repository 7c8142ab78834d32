//! A ticket board with a browser front end. Replicas on one host share its data folder.

mod export;
mod live;
mod pages;
mod schema;
mod session;
mod store;
mod tickets;

use std::env;

use lameduck::http::{Method, StatusCode};
use lameduck::web::{Folder, compress};
use lameduck::{Error, Report, Result, Router, access_log};
use live::Subscribers;
use session::Secrets;
use store::{Store, StoreError};

/// An attachment, and room for the rest of its form.
const MAX_UPLOAD: u64 = pages::MAX_ATTACHMENT + (64 << 10);

/// Even if text of a user's were to become markup, no script in it would run.
const CONTENT_POLICY: &str = "default-src 'self'; frame-ancestors 'none'";

fn main() -> Result<Report> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let required = |name| setting(name).ok_or(format!("{name} is not set; see the README"));
    let secrets = Secrets::new(&required("BOARD_SECRET")?, required("BOARD_PASSWORD")?)?;
    let store = Store::open(setting("BOARD_DATA").unwrap_or("board-data".into()))?;
    let assets = setting("BOARD_STATIC");
    let assets =
        Folder::new(assets.as_deref().unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/static")))?;

    let members = Router::new()
        .get("/", tickets::list)
        .upload(Method::POST, "/tickets", MAX_UPLOAD, tickets::create)
        .post("/tickets/{id}/close", |req| tickets::set_closed(req, true))
        .post("/tickets/{id}/reopen", |req| tickets::set_closed(req, false))
        .get("/tickets/{id}/attachment", tickets::attachment)
        .get("/tickets.csv", export::csv)
        .with(|route| route.concurrency_limit(4))
        .wrap(session::require_user);
    let app = Router::new()
        .get("/sign-in", session::sign_in_page)
        .post("/sign-in", session::sign_in)
        .post("/sign-out", session::sign_out)
        .get("/live", live::subscribe)
        .nest("/", members)
        .nest("/static", assets.into_router())
        .wrap(access_log)
        .wrap(compress)
        .wrap(|req, next| next.run(req).with_header("content-security-policy", CONTENT_POLICY))
        .catch(|error: &StoreError| match error {
            StoreError::NotFound => Err(Error::new(StatusCode::NOT_FOUND, error.to_string())),
            _ => Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "the board's storage failed")),
        })
        .state(Subscribers::start(store.clone())?)
        .state(store)
        .state(secrets);
    Ok(lameduck::run(app)?)
}

/// Empty means unset, as it does for the `LAMEDUCK_*` settings.
fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
