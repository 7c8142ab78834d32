//! The series that come from outside: those of registries that the app already has, and the process's.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Metrics;
use crate::app::Result;
use crate::connection::Warnings;
use crate::sync::{catch_panic, lock};

type Render = dyn Fn() -> Result<String> + Send + Sync;

#[derive(Default)]
pub(super) struct OutsideRegistries {
    /// None is called under this lock, and no other lock is taken under it.
    all: Mutex<Vec<Arc<Render>>>,
    warnings: Warnings,
}

impl Metrics {
    /// Adds the series of a registry that the program already has. Each scrape calls `render`, which
    /// gives them in Prometheus's text format.
    ///
    /// ```
    /// # let life = lameduck::Lifecycle::new(&Default::default());
    /// let registry = prometheus::Registry::new();
    /// life.metrics().include(move || {
    ///     Ok(prometheus::TextEncoder::new().encode_to_string(&registry.gather())?)
    /// });
    /// ```
    ///
    /// While `render` runs, `/metrics` and `/requests` wait, and probes do not. If it fails or
    /// panics, its series are left out of that scrape. So is a name that the page already has. Both
    /// are logged.
    pub fn include(&self, render: impl Fn() -> Result<String> + Send + Sync + 'static) {
        lock(&self.outside.all).push(Arc::new(render));
    }
}

impl OutsideRegistries {
    pub fn append_to(&self, page: &mut String) {
        let all = lock(&self.all).clone();
        for render in all {
            let rendered = catch_panic(|| render().map_err(|error| error.to_string()));
            match rendered.and_then(|outcome| outcome) {
                Ok(text) => *page += &self.without_names_of(page, &text),
                Err(fault) => self.warn("/metrics leaves out a registry that failed", &fault),
            }
        }
        #[cfg(target_os = "linux")]
        page.push_str(&process_series(page));
    }

    /// A page that has one name twice is not valid. Comments are left out too, since OpenMetrics ends
    /// with `# EOF`.
    fn without_names_of(&self, page: &str, text: &str) -> String {
        let taken: HashSet<_> = page.lines().filter_map(name_in).collect();
        let mut kept = String::new();
        for line in text.lines() {
            match name_in(line) {
                Some(name) if taken.contains(name) => {
                    self.warn("/metrics leaves out a name that it already has", name);
                }
                Some(_) => kept.extend([line, "\n"]),
                None => {}
            }
        }
        kept
    }

    fn warn(&self, cause: &'static str, detail: &str) {
        self.warnings.warn(cause, detail.escape_debug(), Instant::now());
    }
}

/// `process_cpu_seconds_total` and its like, unless the app has put them on the page itself.
#[cfg(target_os = "linux")]
fn process_series(page: &str) -> String {
    use prometheus::core::Collector;

    let taken: HashSet<_> = page.lines().filter_map(name_in).collect();
    let mut families = prometheus::process_collector::ProcessCollector::for_self().collect();
    families.retain(|family| !taken.contains(family.name()));
    let mut process = super::Page::default();
    process.extend(families);
    process.into_text()
}

/// The name in a sample, a `HELP` line or a `TYPE` line.
fn name_in(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    match words.next()? {
        "#" => words.next().filter(|word| ["HELP", "TYPE"].contains(word)).and(words.next()),
        word if word.starts_with('#') => None,
        sample => sample.split('{').next(),
    }
}
