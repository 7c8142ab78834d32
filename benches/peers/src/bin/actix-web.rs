//! actix-web, with its timeouts off so that no request pays for one.

use std::io;
use std::time::Duration;

use actix_web::error::ErrorInternalServerError;
use actix_web::http::KeepAlive;
use actix_web::web::{self, Bytes, Query};
use actix_web::{App, HttpResponse, HttpServer, rt};
use peers::Settings;
use peers::backends::{self, JSON};
use peers::routes::{Compute, Filler, HELLO, Sleep, Spin};

fn main() -> io::Result<()> {
    let settings = Settings::from_env()?;
    let app = || {
        App::new()
            .route("/", web::get().to(async || HELLO))
            .route("/echo", web::post().to(echo))
            .route("/bytes", web::get().to(async |filler: Query<Filler>| filler.run()))
            .route("/sleep", web::get().to(sleep))
            .route("/spin", web::get().to(async |spin: Query<Spin>| spin.run()))
            .route("/", web::post().to(echo))
            .route("/compute", web::get().to(compute))
            .route("/redis", web::get().to(redis))
            .route("/postgres", web::get().to(postgres))
            .route("/livez", web::get().to(async || "ok"))
    };
    let server = HttpServer::new(app)
        .workers(settings.threads)
        .worker_max_blocking_threads(settings.workers / settings.threads)
        .keep_alive(KeepAlive::Os)
        .client_request_timeout(Duration::ZERO)
        .client_disconnect_timeout(Duration::ZERO)
        .listen(settings.listen()?)?;
    rt::System::new().block_on(async { server.run().await })
}

async fn echo(body: Bytes) -> Bytes {
    body
}

async fn compute(Query(compute): Query<Compute>) -> actix_web::Result<&'static str> {
    Ok(web::block(move || compute.run()).await?)
}

async fn sleep(Query(sleep): Query<Sleep>) -> actix_web::Result<&'static str> {
    Ok(web::block(move || sleep.run()).await?)
}

async fn redis() -> actix_web::Result<Vec<u8>> {
    web::block(backends::redis).await?.map_err(ErrorInternalServerError)
}

async fn postgres() -> actix_web::Result<HttpResponse> {
    let json = web::block(backends::postgres).await?.map_err(ErrorInternalServerError)?;
    Ok(HttpResponse::Ok().content_type(JSON).body(json))
}
