//! One answer to a scrape. Values are read where they live, and the client library writes the text.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

#[derive(Default)]
pub(crate) struct Page(Vec<MetricFamily>);

/// The series that share a name.
pub(crate) struct Family<'a>(&'a mut MetricFamily);

impl Page {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::COUNTER, name, help)
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::GAUGE, name, help)
    }

    fn family(&mut self, kind: MetricType, name: &str, help: &str) -> Family<'_> {
        let mut family = MetricFamily::default();
        family.set_field_type(kind);
        family.set_name(name.into());
        family.set_help(help.into());
        self.0.push(family);
        Family(self.0.last_mut().expect("it was just pushed"))
    }

    pub fn extend(&mut self, families: Vec<MetricFamily>) {
        self.0.extend(families);
    }

    pub fn into_text(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.0).expect("each family has a name and a series")
    }
}

impl Family<'_> {
    /// Adds a series to a counter or a gauge.
    pub fn value(&mut self, labels: &[(&str, &str)], value: f64) {
        let mut series = series(labels);
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
        self.0.mut_metric().push(series);
    }
}

fn series(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}
