//! The short way to serve an app.

use std::io;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGHUP;

use crate::app::Router;
use crate::config::{Config, ReloadSignal};
use crate::lifecycle::{Lifecycle, Report};
use crate::logging::{self, Logger};
use crate::os::sys;
use crate::server::Server;

/// The longest that a failed start waits for its last lines to be logged.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves `app` with the settings of the environment until a signal comes, and then drains.
///
/// SIGTERM and SIGINT start the drain. So does SIGHUP, unless it is the reload signal, the process
/// already handles or ignores it, or there is a supervisor: see [`Lifecycle::drain_on_signals`].
///
/// If there is no logger, the library's lines go to standard error, as [`Logger`] writes them.
///
/// Return the [`Report`] from `main`, and the exit code says whether anything was abandoned.
///
/// Do no slow set-up before this call. Until then no probe is answered, and a SIGTERM to process 1
/// of a container is lost. Use the form that [`Server`] shows, which warms up after `bind`.
///
/// # Errors
///
/// A bad setting, a route that conflicts with another, or an address that is in use. The error is
/// logged too. A `main` that returns [`lameduck::Result`](crate::Result) prints it as a sentence;
/// with `io::Result`, the standard library wraps that in `Custom { kind: … }`.
pub fn run(app: Router) -> io::Result<Report> {
    if !logging::has_logger() {
        logging::use_if_no_logger(Logger::from_env()?);
    }
    serve_until_stopped(app).inspect_err(|error| {
        logging::error!("can't start: {error}");
        logging::flush(Instant::now() + FLUSH_TIMEOUT);
    })
}

fn serve_until_stopped(app: Router) -> io::Result<Report> {
    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    let hangup_is_free =
        config.reload_signal != Some(ReloadSignal::Sighup) && sys::has_default_action(SIGHUP);
    life.drain_on_signals_and(if hangup_is_free { &[SIGHUP] } else { &[] })?;
    let server = Server::bind(&config, &life)?;
    server.serve(app)?;
    Ok(life.wait())
}
