//! The logging macros, and the code that passes their lines to the logger or to stderr.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::panic::Location;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use log::{Level, LevelFilter, Record};

use super::queue::BackgroundQueue;
use crate::sync::catch_panic;

/// The most lines that wait for the logger.
const CAPACITY: usize = 4096;

static QUEUE: OnceLock<BackgroundQueue> = OnceLock::new();

/// Guards no other data, so relaxed ordering is enough.
static STDERR_ALLOWED: AtomicBool = AtomicBool::new(false);

macro_rules! line_ {
    ($level:ident, $($format:tt)+) => {
        if $crate::logging::is_enabled(::log::Level::$level) {
            $crate::logging::enqueue(::log::Level::$level, module_path!(), format!($($format)+));
        }
    };
}

macro_rules! error {
    ($($format:tt)+) => { $crate::logging::line!(Error, $($format)+) };
}

// A macro named `warn` can't be re-exported from where it is defined: that is an attribute's name.
macro_rules! warning {
    ($($format:tt)+) => { $crate::logging::line!(Warn, $($format)+) };
}

macro_rules! info {
    ($($format:tt)+) => { $crate::logging::line!(Info, $($format)+) };
}

#[allow(unused_macros, reason = "not every feature set uses every level")]
macro_rules! debug {
    ($($format:tt)+) => { $crate::logging::line!(Debug, $($format)+) };
}

/// Like [`error!`], for a thread that is running a handler. It calls the logger itself, so that the
/// line keeps the request's context and its place among the handler's own lines.
macro_rules! error_in_handler {
    ($($format:tt)+) => {
        if $crate::logging::is_enabled(::log::Level::Error) {
            $crate::logging::log_directly(::log::Level::Error, module_path!(), format!($($format)+));
        }
    };
}

pub(crate) use {debug, error, error_in_handler, info, line_ as line, warning};

/// Has the library's lines written to stderr for as long as no logger is installed, unless
/// `RUST_LOG` is set. Only `run` calls this.
pub(crate) fn use_stderr_if_no_logger() {
    STDERR_ALLOWED.store(std::env::var_os("RUST_LOG").is_none(), Ordering::Relaxed);
}

/// `log` does not say whether a logger is installed, but its level is off until one is.
fn uses_stderr() -> bool {
    STDERR_ALLOWED.load(Ordering::Relaxed) && log::max_level() == LevelFilter::Off
}

pub(crate) fn is_enabled(level: Level) -> bool {
    let most_verbose = if uses_stderr() { LevelFilter::Info } else { log::max_level() };
    level <= log::STATIC_MAX_LEVEL && level <= most_verbose
}

/// Queues a line for the logger. If the queue is full, the line is dropped and counted.
#[track_caller]
pub(crate) fn enqueue(level: Level, module: &'static str, text: String) {
    let location = Location::caller();
    let queue = QUEUE.get_or_init(|| BackgroundQueue::new("lameduck-log", CAPACITY));
    queue.push(move || {
        write(level, module, location, format_args!("{text}"));
        report_dropped(queue);
    });
}

/// Calls the logger on this thread, and survives its panic.
#[track_caller]
pub(crate) fn log_directly(level: Level, module: &'static str, text: String) {
    if uses_stderr() {
        enqueue(level, module, text);
    } else {
        let location = Location::caller();
        let _ = catch_panic(|| write(level, module, location, format_args!("{text}")));
    }
}

/// Waits until the logger has taken every queued line, or until `deadline`.
pub(crate) fn flush(deadline: Instant) {
    if let Some(queue) = QUEUE.get() {
        queue.call(deadline, || report_dropped(queue));
    }
}

fn report_dropped(queue: &BackgroundQueue) {
    let dropped = queue.take_dropped();
    if dropped > 0 && is_enabled(Level::Warn) {
        let text = format!("{dropped} log lines were dropped because the logger did not keep up");
        write(Level::Warn, module_path!(), Location::caller(), format_args!("{text}"));
    }
}

fn write(level: Level, module: &'static str, at: &'static Location<'_>, text: Arguments<'_>) {
    if uses_stderr() {
        // One write, so that the line is not interleaved with those of other processes.
        let _ = io::stderr().write_all(format!("[{level:<5} lameduck] {text}\n").as_bytes());
        return;
    }
    log::logger().log(
        &Record::builder()
            .level(level)
            .target(module)
            .module_path_static(Some(module))
            .file_static(Some(at.file()))
            .line(Some(at.line()))
            .args(text)
            .build(),
    );
}
