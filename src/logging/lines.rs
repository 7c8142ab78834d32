//! The logging macros, and the code that passes their lines to the logger or to stderr.

use std::panic::Location;
use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

use log::kv::{ToValue, Value};
use log::{Level, LevelFilter, Record};

use super::logger::Logger;
use super::queue::BackgroundQueue;
use crate::sync::catch_panic;

/// The most lines that wait for the logger.
const CAPACITY: usize = 4096;

static QUEUE: OnceLock<BackgroundQueue> = OnceLock::new();

/// Takes the lines while the app has installed no logger.
static FALLBACK: OnceLock<Logger> = OnceLock::new();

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

macro_rules! debug {
    ($($format:tt)+) => { $crate::logging::line!(Debug, $($format)+) };
}

pub(crate) use {debug, error, info, line_ as line, warning};

/// The key-values of a line.
pub(crate) type Fields = Vec<(&'static str, FieldValue)>;

/// A value that can wait in the queue.
pub(crate) enum FieldValue {
    Text(String),
    Count(u64),
    Number(f64),
    Flag(bool),
}

impl ToValue for FieldValue {
    fn to_value(&self) -> Value<'_> {
        match self {
            Self::Text(text) => text.to_value(),
            Self::Count(count) => count.to_value(),
            Self::Number(number) => number.to_value(),
            Self::Flag(flag) => flag.to_value(),
        }
    }
}

struct Line {
    time: SystemTime,
    level: Level,
    module: &'static str,
    location: &'static Location<'static>,
    text: String,
    fields: Fields,
}

/// Gives the library's lines to `logger` for as long as none is installed. Only `run` calls this.
pub(crate) fn use_if_no_logger(logger: Logger) {
    FALLBACK.get_or_init(|| logger);
}

/// `log` does not say whether a logger is installed, but its level is off until one is.
pub(crate) fn has_logger() -> bool {
    log::max_level() != LevelFilter::Off
}

fn fallback() -> Option<&'static Logger> {
    FALLBACK.get().filter(|_| !has_logger())
}

pub(crate) fn is_enabled(level: Level) -> bool {
    level <= log::STATIC_MAX_LEVEL
        && level <= fallback().map_or_else(log::max_level, Logger::max_level)
}

/// Queues a line for the logger. If the queue is full, the line is dropped and counted.
#[track_caller]
pub(crate) fn enqueue(level: Level, module: &'static str, text: String) {
    Line::new(level, module, text, Fields::new()).enqueue();
}

/// For a thread that runs the app's code. It calls the app's logger itself, and survives its panic.
#[track_caller]
pub(crate) fn log_directly(level: Level, module: &'static str, text: String, fields: Fields) {
    let line = Line::new(level, module, text, fields);
    if fallback().is_some() {
        line.enqueue();
    } else {
        let _ = catch_panic(|| line.write());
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
        Line::new(Level::Warn, module_path!(), text, Fields::new()).write();
    }
}

impl Line {
    #[track_caller]
    fn new(level: Level, module: &'static str, text: String, fields: Fields) -> Self {
        Self { time: SystemTime::now(), level, module, location: Location::caller(), text, fields }
    }

    fn enqueue(self) {
        let queue = QUEUE.get_or_init(|| BackgroundQueue::new("lameduck-log", CAPACITY));
        queue.push(move || {
            self.write();
            report_dropped(queue);
        });
    }

    fn write(&self) {
        let log = |record: &Record<'_>| match fallback() {
            Some(logger) => logger.log_at(self.time, record),
            None => log::logger().log(record),
        };
        log(&Record::builder()
            .level(self.level)
            .target(self.module)
            .module_path_static(Some(self.module))
            .file_static(Some(self.location.file()))
            .line(Some(self.location.line()))
            .key_values(&self.fields)
            .args(format_args!("{}", self.text))
            .build());
    }
}
