//! hyper, with handlers on the runtime's threads. Only those that block go to the blocking pool.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use peers::backends::{self, AnyError, JSON};
use peers::routes::{BINARY, Filler, HELLO, Sleep, Spin, TEXT};
use peers::{Settings, hyper_server};
use serde_urlencoded::from_str;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

type Reply = Response<Full<Bytes>>;

fn main() -> io::Result<()> {
    match peers::mode().as_str() {
        "" => hyper_server::serve(service_fn(route)),
        // A framework that lets any handler block has to send every one to the pool.
        "spawn_blocking" => hyper_server::serve(service_fn(handle_on_pool)),
        "rustls" => serve_tls(),
        "http2" => serve_http2(),
        other => Err(io::Error::other(format!("there is no mode {other:?}"))),
    }
}

fn serve_tls() -> io::Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(tls_config().map_err(io::Error::other)?));
    let http = hyper_server::http1(Settings::from_env()?);
    hyper_server::accept(move |stream| {
        let (handshake, http) = (acceptor.accept(stream), http.clone());
        async move {
            let stream = TokioIo::new(handshake.await.ok()?);
            http.serve_connection(stream, service_fn(route)).await.ok()
        }
    })
}

fn tls_config() -> Result<ServerConfig, AnyError> {
    let chain = CertificateDer::pem_file_iter(peers::path("PEER_TLS_CERT")?)?;
    let key = PrivateKeyDer::from_pem_file(peers::path("PEER_TLS_KEY")?)?;
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    Ok(builder.with_single_cert(chain.collect::<Result<_, _>>()?, key)?)
}

/// HTTP/2 by prior knowledge, with no TLS.
fn serve_http2() -> io::Result<()> {
    let http = http2::Builder::new(TokioExecutor::new());
    hyper_server::accept(move |stream| {
        http.serve_connection(TokioIo::new(stream), service_fn(route))
    })
}

async fn route(request: Request<Incoming>) -> Result<Reply, AnyError> {
    match (request.method(), request.uri().path()) {
        (&Method::POST, "/" | "/echo") => {
            Ok(reply(BINARY, request.into_body().collect().await?.to_bytes()))
        }
        (&Method::GET, "/sleep" | "/redis" | "/postgres") => handle_on_pool(request).await,
        _ => handle(&request),
    }
}

async fn handle_on_pool(request: Request<Incoming>) -> Result<Reply, AnyError> {
    spawn_blocking(move || handle(&request)).await?
}

fn handle(request: &Request<Incoming>) -> Result<Reply, AnyError> {
    let query = request.uri().query().unwrap_or_default();
    Ok(match (request.method(), request.uri().path()) {
        (&Method::GET, "/") => reply(TEXT, HELLO),
        (&Method::GET, "/agent") => {
            let agent = request.headers().get(USER_AGENT).ok_or("no user-agent")?;
            reply(TEXT, agent.to_str()?.to_owned())
        }
        (&Method::GET, "/redis") => reply(BINARY, backends::redis()?),
        (&Method::GET, "/postgres") => reply(JSON, backends::postgres()?),
        (&Method::GET, "/bytes") => reply(BINARY, from_str::<Filler>(query)?.run()),
        (&Method::GET, "/sleep") => reply(TEXT, from_str::<Sleep>(query)?.run()),
        (&Method::GET, "/spin") => reply(TEXT, from_str::<Spin>(query)?.run()),
        _ => Response::builder().status(StatusCode::NOT_FOUND).body(Full::default())?,
    })
}

fn reply(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
