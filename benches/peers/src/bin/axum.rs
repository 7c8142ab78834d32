//! axum, served by hyper directly: `axum::serve` hides hyper's settings.

use std::{env, io};

use axum::Router;
use axum::extract::Query;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use bytes::Bytes;
use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, Pool};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use peers::backends::{self, AnyError, ITEM_ID, JSON, SELECT_ITEM};
use peers::routes::{Compute, Filler, HELLO, Sleep, Spin};
use peers::{Settings, hyper_server};
use tokio::task::spawn_blocking;
use tower_http::services::ServeDir;

fn main() -> io::Result<()> {
    let settings = Settings::from_env()?;
    let app = Router::new()
        .route("/", get(async || HELLO).post(echo))
        .route("/echo", post(echo))
        .route("/bytes", get(async |Query(filler): Query<Filler>| filler.run()))
        .route("/sleep", get(async |Query(sleep): Query<Sleep>| on_pool(move || sleep.run()).await))
        .route("/spin", get(async |Query(spin): Query<Spin>| spin.run()))
        .route(
            "/compute",
            get(async |Query(work): Query<Compute>| on_pool(move || work.run()).await),
        )
        .route("/livez", get(async || "ok"));
    match peers::mode().as_str() {
        "" => hyper_server::serve(service(app)),
        "tower-http" => {
            let folder = ServeDir::new(peers::path("TESTBED_STATIC")?);
            let folder = folder.with_buf_chunk_size(settings.read_size);
            hyper_server::serve(service(app.nest_service("/static", folder)))
        }
        "tokio-postgres" => {
            let pool = postgres_pool(settings).map_err(io::Error::other)?;
            let handler = async move || match read_item(&pool).await {
                Ok(json) => Ok(([(CONTENT_TYPE, JSON)], json)),
                Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
            };
            hyper_server::serve(service(app.route("/postgres", get(handler))))
        }
        "websocket" => {
            let upgrade = async move |upgrade: WebSocketUpgrade| {
                upgrade.read_buffer_size(settings.read_size).on_upgrade(echo_messages)
            };
            let service = service(app.route("/ws", get(upgrade)));
            let http = hyper_server::http1(settings);
            hyper_server::accept(move |stream| {
                http.serve_connection(TokioIo::new(stream), service.clone()).with_upgrades()
            })
        }
        other => Err(io::Error::other(format!("there is no mode {other:?}"))),
    }
}

/// `with_state` builds each route once instead of on every request.
fn service(app: Router) -> TowerToHyperService<Router> {
    TowerToHyperService::new(app.with_state(()))
}

async fn echo(body: Bytes) -> Bytes {
    body
}

async fn on_pool(
    work: impl FnOnce() -> &'static str + Send + 'static,
) -> Result<&'static str, StatusCode> {
    spawn_blocking(work).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

fn postgres_pool(settings: Settings) -> Result<Pool, AnyError> {
    let manager = Manager::new(env::var("BENCH_POSTGRES")?.parse()?, NoTls);
    Ok(Pool::builder(manager).max_size(settings.workers).build()?)
}

async fn read_item(pool: &Pool) -> Result<Vec<u8>, AnyError> {
    let client = pool.get().await?;
    let statement = client.prepare_cached(SELECT_ITEM).await?;
    backends::item_as_json(&client.query_one(&statement, &[&ITEM_ID]).await?)
}

async fn echo_messages(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let is_data = matches!(message, Message::Text(_) | Message::Binary(_));
        if is_data && socket.send(message).await.is_err() {
            return;
        }
    }
}
