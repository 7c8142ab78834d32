//! A logger that writes to standard error, as `LAMEDUCK_LOG` and `RUST_LOG` say.

use std::io::{self, Write};
use std::time::SystemTime;

use log::{LevelFilter, Log, Metadata, Record};

use super::format::LogFormat;

/// The logger that [`run`](crate::run) uses when there is no other. Install it to have your own lines
/// in the same form, or if you use [`Server`](crate::Server):
///
/// ```
/// let logger = lameduck::Logger::from_env()?;
/// log::set_max_level(logger.max_level());
/// log::set_boxed_logger(Box::new(logger))?;
/// log::info!(order = 7; "shipped");
/// # lameduck::Result::<()>::Ok(())
/// ```
///
/// It writes to standard error. `LAMEDUCK_LOG` is `text` or `json`. A JSON line has `time`, `level`,
/// `target`, `message` and the record's key-values.
///
/// `RUST_LOG` is a level, or a list such as `warn,lameduck::access=info`, in which the longest target
/// that fits decides. A target that the list does not cover has the level `info`.
#[derive(Clone, Debug)]
pub struct Logger {
    format: LogFormat,
    /// The start of a target, and its level. The first is empty, and so covers every target.
    levels: Vec<(String, LevelFilter)>,
}

impl Logger {
    /// Reads `LAMEDUCK_LOG` and `RUST_LOG`.
    ///
    /// # Errors
    ///
    /// One of them can't be read. The message names it, and does not quote its text.
    pub fn from_env() -> io::Result<Self> {
        let read = |name| {
            let value = std::env::var_os(name).unwrap_or_default();
            value.to_string_lossy().trim().trim_matches(['"', '\'']).trim().to_owned()
        };
        let invalid = |name, wanted| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{name} is not {wanted}"))
        };
        let format = LogFormat::parse(&read("LAMEDUCK_LOG"));
        Ok(Self {
            format: format.map_err(|wanted| invalid("LAMEDUCK_LOG", wanted))?,
            levels: parse_levels(&read("RUST_LOG"))
                .map_err(|wanted| invalid("RUST_LOG", wanted))?,
        })
    }

    /// The most verbose level of any target, for [`log::set_max_level`].
    #[must_use]
    pub fn max_level(&self) -> LevelFilter {
        self.levels.iter().map(|(_, level)| *level).max().unwrap_or(LevelFilter::Off)
    }

    pub(super) fn log_at(&self, time: SystemTime, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            // One write, so that the line is not interleaved with those of other processes.
            let _ = io::stderr().write_all(self.format.line(time, record).as_bytes());
        }
    }
}

fn parse_levels(list: &str) -> Result<Vec<(String, LevelFilter)>, &'static str> {
    let parse = |entry: &str| match entry.split_once('=') {
        Some((target, level)) => Some((target.trim().into(), level.trim().parse().ok()?)),
        None => Some(match entry.parse() {
            Ok(level) => (String::new(), level),
            Err(_) => (entry.into(), LevelFilter::Trace),
        }),
    };
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    (["info"].into_iter().chain(entries).map(parse).collect::<Option<_>>())
        .ok_or("a level or a list of them; write info, or warn,lameduck::access=info")
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let fitting = self.levels.iter().filter(|(start, _)| metadata.target().starts_with(start));
        let longest = fitting.max_by_key(|(start, _)| start.len());
        longest.is_some_and(|(_, level)| metadata.level() <= *level)
    }

    fn log(&self, record: &Record<'_>) {
        self.log_at(SystemTime::now(), record);
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use log::Level;

    use super::*;

    #[test]
    fn the_longest_target_that_fits_decides_the_level() {
        for (list, level) in [
            ("", Some(Level::Info)),
            ("WARN", Some(Level::Warn)),
            ("off", None),
            ("shop=debug", Some(Level::Info)),
            ("error, lameduck", Some(Level::Trace)),
            ("lameduck::access=off,lameduck=debug", None),
            ("lameduck::access=info,error", Some(Level::Info)),
        ] {
            let logger = Logger { format: LogFormat::Text, levels: parse_levels(list).unwrap() };
            let is_enabled = |level: &Level| {
                logger
                    .enabled(&Metadata::builder().target("lameduck::access").level(*level).build())
            };
            assert_eq!(Level::iter().filter(is_enabled).last(), level, "{list:?}");
        }
        assert!(parse_levels("lameduck=loud").is_err());
    }
}
