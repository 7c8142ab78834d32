//! Every public item that version 0.1.1 added, with its signature. It is frozen, as `v0_1.rs` is.
#![allow(dead_code, reason = "these functions need only compile")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out")]

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use lameduck::http::{self, HeaderMap, HeaderName, HeaderValue, StatusCode};
use lameduck::testing::Client;
use lameduck::{
    Bytes, Config, Ending, Error, Lifecycle, Platform, ReloadSignal, Request, Response, Result,
    Router, Server, WrappedError,
};

implements!(Platform, ReloadSignal => Copy + Eq + Display);
implements!(Platform, ReloadSignal, Ending, WrappedError => Send + Sync + Unpin + Debug + 'static);
implements!(Ending => Copy);
implements!(WrappedError => StdError + From<Error>);
implements!(Response => From<http::Response<String>> + TryInto<http::Response<Vec<u8>>>);

const _: [ReloadSignal; 2] = [ReloadSignal::Sighup, ReloadSignal::Sigusr2];
const _: [Platform; 8] = {
    use Platform::{CloudRun, Docker, Fly, Kubernetes, Nomad, Supervisord, Systemd};
    [Kubernetes, Systemd, Docker, Supervisord, Fly, Nomad, CloudRun, Platform::None]
};

const _: fn(Config, u32) -> Config = Config::socket_mode;
const _: fn(Config, Platform) -> Config = Config::platform;
const _: fn(Config, ReloadSignal) -> Config = Config::reload_signal;
const _: fn(Config, Duration) -> Config = Config::queue_timeout;
const _: fn(Config, Duration) -> Config = Config::max_connection_age;

fn config<P: Into<PathBuf>, I: IntoIterator<Item: AsRef<str>>>() {
    let _: fn(Config, P) -> Config = Config::unix_addr;
    let _: fn(Config, P) -> Config = Config::admin_unix_addr;
    let _: fn(Config, I) -> Config = Config::trusted_proxies;
}

const _: fn(TcpListener, &Config, &Lifecycle) -> io::Result<Server> = Server::from_shared_listener;
const _: fn(&Server) -> io::Result<u32> = Server::reload;

const _: fn(&Error) -> StatusCode = Error::status;
const _: fn(Error) -> WrappedError = Error::into_std;

fn error<N: TryInto<HeaderName>, V: TryInto<HeaderValue>>() {
    let _: fn(Error, N, V) -> Error = Error::with_header;
}

const _: fn(&mut Request) -> &mut HeaderMap = Request::headers_mut;
const _: fn(&Request) -> Option<IpAddr> = Request::client_ip;

const _: fn(&str) -> Response = Response::redirect;
const _: fn(Bytes) -> Response = Response::shared;
const _: fn(File, u64, u64) -> Response = Response::file_part;
const _: fn(&Response) -> Option<u64> = Response::body_length;
const _: fn(Response, Response) -> Response = Response::with_body_of;
const _: fn(&Ending) -> bool = Ending::is_complete;
const _: fn(&Ending) -> u64 = Ending::body_bytes;

fn response<P, R, W, T, E>()
where
    P: Into<Cow<'static, str>>,
    R: Read + Send + 'static,
    W: FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    T: FnMut(Option<&[u8]>, &mut Vec<u8>) -> Result<()> + Send + 'static,
    E: FnOnce(Ending) + Send + 'static,
{
    let _: fn(P) -> Response = Response::html;
    let _: fn(R, u64) -> Response = Response::sized_reader;
    let _: fn(W) -> Response = Response::writer;
    let _: fn(Response, T) -> Result<Response> = Response::map_body::<T>;
    let _: fn(Response, E) -> Response = Response::on_end;
}

const _: fn(Router, usize) -> Router = Router::concurrency_limit;
const _: fn(Router, Duration) -> Router = Router::timeout;
const _: fn(Router, u64) -> Router = Router::body_limit;

fn router<H, W, E, C, R>()
where
    H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    W: FnOnce(Router) -> Router,
    E: StdError + 'static,
    C: Fn(&E) -> Result<Response> + Send + Sync + 'static,
    R: Fn(&Request, &mut HeaderMap) + Send + Sync + 'static,
{
    let _: fn(Router, &str, H) -> Router = Router::any::<H>;
    let _: fn(Router, W) -> Router = Router::with;
    let _: fn(Router, C) -> Router = Router::catch::<E, C>;
    let _: fn(Router, R) -> Router = Router::on_refusal::<R>;
}

const _: fn(Client) -> Client = Client::keep_cookies;
const _: fn(&Client, &str, &[(&str, &str)]) -> http::Response<Vec<u8>> = Client::post_form;

fn testing<A: Into<SocketAddr>>() {
    let _: fn(Client, A) -> Client = Client::peer;
}

#[cfg(feature = "json")]
fn json<T: serde::Serialize + ?Sized>() {
    let _: fn(&Client, &str, &T) -> http::Response<Vec<u8>> = Client::post_json::<T>;
}

#[cfg(feature = "tls")]
fn tls<P: Into<PathBuf>>() {
    let _: fn(Config, P) -> Config = Config::tls_cert;
    let _: fn(Config, P) -> Config = Config::tls_key;
    let _: fn(Config, P) -> Config = Config::tls_client_ca;
    let _: fn(&Request) -> &[Vec<u8>] = Request::client_certificates;
}

#[cfg(feature = "tracing")]
mod trace {
    use lameduck::Next;
    use lameduck::trace::{self, Propagator};

    use super::*;

    const _: fn(&mut Request, Next<'_>) -> Result<Response> = trace::requests;
    const _: fn(&mut HeaderMap) = trace::propagate;
    const _: fn(Router) -> Router = |router| router.wrap(trace::requests_with(Outside));

    /// Has only the required methods, so a new required method or supertrait is an error.
    struct Outside;

    impl Propagator for Outside {
        fn join(&self, _: &tracing::Span, _: &HeaderMap) {}

        fn inject(&self, _: &mut HeaderMap) {}
    }
}

#[cfg(feature = "web")]
mod web {
    use std::path::Path;

    use lameduck::Next;
    use lameduck::web::{self, Cookie, CookieKey, Cors, Folder, SameSite, UploadedFile};
    use serde::de::DeserializeOwned;

    use super::*;

    implements!(Cookie, CookieKey, Cors, Folder, SameSite => Clone + Send + Sync + Debug + 'static);
    implements!(SameSite => Copy + Eq);
    implements!(UploadedFile<'static> => Read + Debug);

    const _: fn(&mut Request, Next<'_>) -> Result<Response> = web::compress;

    const _: [SameSite; 3] = [SameSite::Strict, SameSite::Lax, SameSite::None];
    const _: fn(&str) -> Cookie = Cookie::removal;
    const _: fn(Cookie, &CookieKey) -> Cookie = Cookie::signed;
    const _: fn(Cookie, Duration) -> Cookie = Cookie::max_age;
    const _: fn(Cookie, &str) -> Cookie = Cookie::path;
    const _: fn(Cookie, &str) -> Cookie = Cookie::domain;
    const _: fn(Cookie, SameSite) -> Cookie = Cookie::same_site;
    const _: fn(Cookie, bool) -> Cookie = Cookie::secure;
    const _: fn(Cookie, bool) -> Cookie = Cookie::http_only;
    const _: fn(&Request, &str) -> Option<String> = Request::cookie;
    const _: fn(&Request, &str, &CookieKey) -> Option<String> = Request::signed_cookie;
    const _: fn(Response, Cookie) -> Result<Response> = Response::with_cookie;

    const _: fn(Cors, HeaderName) -> Cors = Cors::expose;
    const _: fn(Router, Cors) -> Router = Router::cors;

    const _: fn(Folder, &str) -> Folder = Folder::fallback;
    const _: fn(Folder, &str) -> Folder = Folder::cache_control;
    const _: fn(Folder) -> Router = Folder::into_router;

    fn constructors<V, S, O, P>(value: V)
    where
        V: Into<String>,
        S: AsRef<[u8]>,
        O: IntoIterator<Item: AsRef<str>>,
        P: AsRef<Path>,
    {
        let _: Cookie = Cookie::new("name", value);
        let _: fn(S) -> io::Result<CookieKey> = CookieKey::new;
        let _: fn(O) -> io::Result<Cors> = Cors::new;
        let _: fn(O) -> io::Result<Cors> = Cors::with_credentials;
        let _: fn(P) -> io::Result<Folder> = Folder::new;
    }

    fn forms<T: DeserializeOwned, F: FnMut(&mut UploadedFile<'_>) -> Result<()>>() {
        let _: fn(&Request) -> Result<T> = Request::query_as::<T>;
        let _: fn(&mut Request) -> Result<T> = Request::form_as::<T>;
        let _: fn(&mut Request, F) -> Result<T> = Request::form_with_files::<T>;
    }

    fn uploaded_file(file: &UploadedFile<'_>) {
        let _: (&str, &str, Option<&str>) = (file.field(), file.file_name(), file.content_type());
    }
}

#[cfg(feature = "websocket")]
mod websocket {
    use lameduck::websocket::{Event, Sender, Upgrade};

    use super::*;

    implements!(Sender, Event<'static> => Clone + Send + Sync + Unpin + Debug + 'static);
    implements!(Event<'static> => Copy + Eq);

    const _: [Event<'_>; 4] =
        [Event::Text(""), Event::Binary(&[]), Event::Draining, Event::Closed(1000_u16)];
    const _: fn(&Sender, &str) -> io::Result<()> = Sender::send;
    const _: fn(&Sender, &[u8]) -> io::Result<()> = Sender::send_binary;
    const _: fn(&Sender, Duration) -> bool = Sender::wait_for_room;
    const _: fn(&Sender, u16, &str) = Sender::close;
    const _: fn(&Sender) -> bool = Sender::is_open;

    fn upgrade<F>(request: &Request, origin: &str, callback: F) -> Result<(Sender, Response)>
    where
        F: FnMut(&Sender, Event<'_>) -> Result<()> + Send + 'static,
    {
        Upgrade::new(request).allow_origin(origin).accept::<F>(callback)
    }
}
