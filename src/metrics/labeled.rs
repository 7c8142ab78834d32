//! Series whose labels get their values at run time.

use std::collections::HashMap;
use std::sync::Mutex;
use std::{fmt, io};

use super::{Counter, Gauge, Histogram, Metrics};
use crate::logging;
use crate::sync::lock;

/// Every label has this value in the series that takes whatever is past the bound.
const OTHER: &str = "other";

/// A longer value, in bytes, gets no series of its own.
const MAX_VALUE: usize = 256;

type Make<S> = Box<dyn Fn(&[(&str, &str)]) -> io::Result<S> + Send + Sync>;

/// Series that share a name, and have `N` labels whose values are known only at run time.
///
/// ```
/// # let life = lameduck::Lifecycle::new(&Default::default());
/// let placed = life.metrics().labeled_counter("orders_total", "Orders placed.", ["shop"], 100)?;
/// placed.with(["web"]).add(1);
/// # std::io::Result::Ok(())
/// ```
///
/// A series is never removed, so their number is bounded. Values that come after the bound is reached,
/// or are longer than 256 bytes, share one more series, in which each label is `other`.
pub struct Labeled<S, const N: usize> {
    name: String,
    labels: [String; N],
    max_series: usize,
    make: Make<S>,
    other: S,
    /// The registry's locks are taken under this one.
    known: Mutex<Known<S, N>>,
}

struct Known<S, const N: usize> {
    series: HashMap<[String; N], S>,
    has_warned: bool,
}

impl<S: Clone, const N: usize> Labeled<S, N> {
    fn new(name: &str, labels: [&str; N], max_series: usize, make: Make<S>) -> io::Result<Self> {
        let other = make(&labels.map(|label| (label, OTHER)))?;
        let known = Mutex::new(Known { series: HashMap::new(), has_warned: false });
        Ok(Self {
            name: name.into(),
            labels: labels.map(Into::into),
            max_series,
            make,
            other,
            known,
        })
    }

    /// The series for these values, which are in the order of the labels. It is made on first use.
    #[must_use]
    pub fn with(&self, values: [&str; N]) -> S {
        if values == [OTHER; N] {
            return self.other.clone();
        }
        let (key, mut known) = (values.map(String::from), lock(&self.known));
        if let Some(series) = known.series.get(&key) {
            return series.clone();
        }
        let pairs: [_; N] = std::array::from_fn(|index| (&*self.labels[index], values[index]));
        let fits =
            known.series.len() < self.max_series && values.iter().all(|it| it.len() <= MAX_VALUE);
        if fits && let Ok(series) = (self.make)(&pairs) {
            return known.series.entry(key).or_insert(series).clone();
        }
        if !std::mem::replace(&mut known.has_warned, true) {
            logging::warn!(
                "{} counts some values as `{OTHER}`; it takes {} series, with values of up to \
                 {MAX_VALUE} bytes",
                self.name,
                self.max_series
            );
        }
        self.other.clone()
    }
}

impl Metrics {
    /// Makes up to `max_series` counters that differ in the values of `labels`.
    ///
    /// # Errors
    ///
    /// As for [`counter`](Self::counter).
    pub fn labeled_counter<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        max_series: usize,
    ) -> io::Result<Labeled<Counter, N>> {
        Labeled::new(name, labels, max_series, self.maker(name, help, Self::counter))
    }

    /// Makes up to `max_series` gauges that differ in the values of `labels`.
    ///
    /// # Errors
    ///
    /// As for [`counter`](Self::counter).
    pub fn labeled_gauge<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        max_series: usize,
    ) -> io::Result<Labeled<Gauge, N>> {
        Labeled::new(name, labels, max_series, self.maker(name, help, Self::gauge))
    }

    /// Makes up to `max_series` histograms that differ in the values of `labels`.
    ///
    /// # Errors
    ///
    /// As for [`histogram`](Self::histogram).
    pub fn labeled_histogram<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        max_series: usize,
        bounds: &[f64],
    ) -> io::Result<Labeled<Histogram, N>> {
        let bounds = bounds.to_vec();
        let make = self.maker(name, help, move |metrics, name, help, labels| {
            metrics.histogram(name, help, labels, &bounds)
        });
        Labeled::new(name, labels, max_series, make)
    }

    fn maker<S, F>(&self, name: &str, help: &str, make: F) -> Make<S>
    where
        F: Fn(&Self, &str, &str, &[(&str, &str)]) -> io::Result<S> + Send + Sync + 'static,
    {
        let (metrics, name, help) = (self.clone(), name.to_owned(), help.to_owned());
        Box::new(move |labels| make(&metrics, &name, &help, labels))
    }
}

impl<S, const N: usize> fmt::Debug for Labeled<S, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Labeled").field("name", &self.name).finish_non_exhaustive()
    }
}
