//! Serves a hyper service on tokio. No timer is installed, so no request pays for a timeout.

use std::error::Error;
use std::{io, thread};

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::Service;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;

use crate::Settings;

pub fn serve<S, B>(service: S) -> io::Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<Box<dyn Error + Send + Sync>>,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let http = http1(Settings::from_env()?);
    accept(move |stream| http.serve_connection(TokioIo::new(stream), service.clone()))
}

pub fn http1(settings: Settings) -> http1::Builder {
    let mut http = http1::Builder::new();
    http.writev(settings.writev).pipeline_flush(settings.pipeline_flush);
    http
}

/// Spawns the task that `connection` makes of each accepted socket.
pub fn accept<C, F>(connection: C) -> io::Result<()>
where
    C: Fn(TcpStream) -> F + Clone + Send + 'static,
    F: Future<Output: Send> + Send + 'static,
{
    let settings = Settings::from_env()?;
    let runtimes = if settings.sharded { settings.threads } else { 1 };

    let accept = move |connection: C| async move {
        let listener = settings.listen()?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(connection(stream));
        }
    };
    let run = move |connection: C| -> io::Result<()> {
        let mut builder = match settings.threads / runtimes {
            1 => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        let runtime = builder
            .worker_threads(settings.threads)
            .max_blocking_threads(settings.workers / runtimes)
            .enable_io()
            .build()?;
        // Spawned, so that a new connection starts on the thread that accepted it.
        runtime.block_on(runtime.spawn(accept(connection)))?
    };

    for _ in 1..runtimes {
        let connection = connection.clone();
        thread::spawn(move || run(connection).expect("a runtime stopped"));
    }
    run(connection)
}
