//! Logging that can neither block nor kill the thread that logs.
//!
//! A logger is the app's code. It blocks when stderr is a full pipe, and `println!` panics when the
//! pipe is closed. So the library's own threads put their lines in a bounded queue, and one
//! background thread hands them to the logger. Use [`error!`], [`warn!`], [`info!`] and [`debug!`]
//! from here as you would those of `log`.

mod format;
mod lines;
mod logger;
mod queue;

pub(crate) use format::LogFormat;
#[allow(unused_imports, reason = "not every feature set uses every level")]
pub(crate) use lines::{
    FieldValue, debug, enqueue, error, flush, has_logger, info, is_enabled, line, log_directly,
    use_if_no_logger, warning as warn,
};
pub use logger::Logger;
pub(crate) use queue::BackgroundQueue;
