//! An app's own series, shown beside the server's at `/metrics` on the admin listener. Needs the
//! feature `metrics`.
//!
//! ```
//! use lameduck::{Config, Lifecycle, Response, Router};
//!
//! let life = Lifecycle::new(&Config::default());
//! let placed = life.metrics().counter("orders_placed_total", "Orders that were placed.", &[])?;
//! let app = Router::new().post("/orders", move |_| {
//!     placed.add(1);
//!     Ok(Response::text("placed"))
//! });
//! # std::io::Result::Ok(())
//! ```
//!
//! A scrape reads the values that the app has pushed. It runs none of the app's code, except what is
//! given to [`Metrics::include`].

mod labeled;
mod lifecycle;
mod local;
mod outside;
mod page;
mod requests;
mod server;

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use prometheus::core::Collector;
use prometheus::proto::MetricType;
use prometheus::{HistogramOpts, Opts, Registry};

use crate::config::invalid;
use crate::sync::lock;
pub use labeled::Labeled;
pub(crate) use lifecycle::LifecycleSeries;
pub(crate) use page::Page;
pub(crate) use server::attach;

/// Where an app makes its series. [`Lifecycle::metrics`](crate::Lifecycle::metrics) has it.
///
/// A series is a name with fixed labels, made once and kept as a handle. Series may share a name if
/// they have the same type, help and label names, and differ in a label's value. For values that are
/// known only at run time, see [`Labeled`]. Clones share the series.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    /// Each name that a line of the page may begin with, and the family that uses it. The registry
    /// does not notice two families that use one name, and Prometheus would misread the page.
    names: Arc<Mutex<HashMap<String, (String, MetricType)>>>,
    /// The consumers that GoAway told, and those that it did not.
    notices: Arc<[AtomicUsize; 2]>,
    outside: Arc<outside::OutsideRegistries>,
}

/// A count that only rises. Clones share it.
#[derive(Clone, Debug)]
pub struct Counter(prometheus::IntCounter);

/// A value that rises and falls. Clones share it.
#[derive(Clone, Debug)]
pub struct Gauge(prometheus::Gauge);

/// Observations, counted in buckets. Clones share it.
#[derive(Clone, Debug)]
pub struct Histogram(prometheus::Histogram);

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            registry: Registry::new(),
            names: Arc::default(),
            notices: Arc::default(),
            outside: Arc::default(),
        }
    }

    /// Makes a counter. By convention its name ends in `_total`.
    ///
    /// # Errors
    ///
    /// A name or a label that Prometheus does not allow, a name that begins with `lameduck_`, an
    /// empty help, or a series that exists or clashes with one that does.
    pub fn counter(&self, name: &str, help: &str, labels: &[(&str, &str)]) -> io::Result<Counter> {
        self.add(MetricType::COUNTER, name, help, labels, prometheus::IntCounter::with_opts)
            .map(Counter)
    }

    /// Makes a gauge, at 0.
    ///
    /// # Errors
    ///
    /// As for [`counter`](Self::counter).
    pub fn gauge(&self, name: &str, help: &str, labels: &[(&str, &str)]) -> io::Result<Gauge> {
        self.add(MetricType::GAUGE, name, help, labels, prometheus::Gauge::with_opts).map(Gauge)
    }

    /// Makes a histogram whose buckets have these upper `bounds`, and one more for all above.
    ///
    /// # Errors
    ///
    /// As for [`counter`](Self::counter), or bounds that are missing or do not rise.
    pub fn histogram(
        &self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        bounds: &[f64],
    ) -> io::Result<Histogram> {
        if bounds.is_empty() || bounds.iter().any(|bound| bound.is_nan()) {
            return Err(invalid_series(name, "its bounds must be numbers, and at least one"));
        }
        let make = |opts| {
            prometheus::Histogram::with_opts(HistogramOpts::from(opts).buckets(bounds.into()))
        };
        self.add(MetricType::HISTOGRAM, name, help, labels, make).map(Histogram)
    }

    fn add<S: Collector + Clone + 'static>(
        &self,
        kind: MetricType,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        make: impl FnOnce(Opts) -> prometheus::Result<S>,
    ) -> io::Result<S> {
        let opts = (labels.iter())
            .fold(Opts::new(name, help), |opts, (label, value)| opts.const_label(*label, *value));
        if name.starts_with("lameduck_") {
            return Err(invalid_series(name, "names that begin with lameduck_ are the server's"));
        } else if labels.iter().any(|(label, _)| label.starts_with("__")) {
            return Err(invalid_series(name, "labels that begin with __ are Prometheus's"));
        } else if opts.const_labels.len() < labels.len() {
            return Err(invalid_series(name, "it has a label twice"));
        }
        let series = make(opts).map_err(|error| invalid_series(name, error))?;

        let suffixes: &[_] = match kind {
            MetricType::HISTOGRAM => &["", "_bucket", "_count", "_sum"],
            _ => &[""],
        };
        let lines = suffixes.iter().map(|suffix| format!("{name}{suffix}"));
        let family = (name.to_owned(), kind);
        let mut names = lock(&self.names);
        let clash = lines.clone().find_map(|line| names.get(&line).filter(|its| **its != family));
        if let Some((other, _)) = clash {
            return Err(invalid_series(
                name,
                format!("it clashes with {other}; rename one of them"),
            ));
        }
        self.registry
            .register(Box::new(series.clone()))
            .map_err(|error| invalid_series(name, error))?;
        names.extend(lines.map(|line| (line, family.clone())));
        Ok(series)
    }

    #[cfg(feature = "fleet")]
    pub(crate) fn count_notices(&self, told: usize, untold: usize) {
        self.notices[0].fetch_add(told, Relaxed);
        self.notices[1].fetch_add(untold, Relaxed);
    }

    pub(crate) fn show(&self, page: &mut Page) {
        let help = "Consumers that GoAway told of the drain, or could not tell.";
        let mut notices = page.counter("lameduck_goaway_notices_total", help);
        for (outcome, count) in ["told", "untold"].into_iter().zip(&*self.notices) {
            notices.value(&[("outcome", outcome)], count.load(Relaxed) as f64);
        }
        page.extend(self.registry.gather());
    }
}

fn invalid_series(name: &str, reason: impl fmt::Display) -> io::Error {
    invalid(format!("can't make the series {name:?}: {reason}"))
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Counter {
    /// Raises it by `count`.
    pub fn add(&self, count: u64) {
        self.0.inc_by(count);
    }
}

impl Gauge {
    /// Sets it.
    pub fn set(&self, value: f64) {
        self.0.set(value);
    }

    /// Moves it by `change`, which may be negative.
    pub fn add(&self, change: f64) {
        self.0.add(change);
    }
}

impl Histogram {
    /// Counts one observation.
    pub fn observe(&self, value: f64) {
        self.0.observe(value);
    }
}
