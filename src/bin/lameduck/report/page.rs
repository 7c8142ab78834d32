//! `--report`: one HTML page that needs no other file, no script and no network.

use std::fmt;
use std::time::SystemTime;

use http::Uri;

use super::chart::Chart;
use crate::analysis::{Summary, Verdict};
use crate::cli::{Options, quote};
use crate::record::{Event, Run, format_duration};

const STYLE: &str = include_str!("report.css");

const STEP_LEGEND: &str = "<span><b>1</b> fail readiness <b>2</b> announce <b>3</b> keep serving
<b>4</b> stop accepting <b>5</b> finish <b>6</b> clean up</span>";

#[derive(Debug)]
pub struct Page<'a> {
    options: &'a Options,
    summary: &'a Summary<'a>,
    date: SystemTime,
}

impl<'a> Page<'a> {
    pub fn new(options: &'a Options, summary: &'a Summary, date: SystemTime) -> Self {
        Self { options, summary, date }
    }

    /// What was drilled, and how. Headers and the body stay out, since they may hold secrets.
    fn setup(&self) -> String {
        let options = self.options;
        let subject = options.url.as_ref().map_or_else(|| quote(&options.command), Uri::to_string);
        let request = escape(&format!("{} {}", options.method(), options.path()));
        let tls = if options.uses_tls() { " over TLS" } else { "" };
        let mut parts = vec![
            format!("<code>{}</code>", escape(&subject)),
            format!("{} × <code>{request}</code> a second", options.rate),
            format!("{}{tls}", options.protocol().name()),
        ];
        parts.extend(options.gaps.map(|gap| format!("gaps of up to {}", format_duration(gap))));
        if self.has_load_balancer() {
            parts.push(format!("{} replicas", options.replicas));
            parts.push(match options.health_interval {
                Some(interval) => format!("health checks every {}", format_duration(interval)),
                None => format!("load balancer {} late", format_duration(options.lag())),
            });
        }
        format!("{}<br>{}", parts.join(" · "), httpdate::fmt_http_date(self.date))
    }

    fn legend(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, r#"<p class="legend"><span><i class="rate"></i>requests answered</span>"#)?;
        if self.has_load_balancer() {
            writeln!(f, r#"<span><i class="late"></i>load balancer not caught up</span>"#)?;
        }
        writeln!(f, r#"<span><i class="failure"></i>failed request</span>"#)?;
        writeln!(f, r#"<span><i class="latency"></i>slowest request, by when it was sent</span>"#)?;
        let mut timelines = self.runs().flat_map(|run| &run.timelines);
        if timelines.any(|timeline| timeline.has(Event::Step(1))) {
            writeln!(f, "{STEP_LEGEND}")?;
        }
        writeln!(f, "</p>")
    }

    fn has_load_balancer(&self) -> bool {
        self.runs().any(|run| run.scenario.is_some() && !run.is_on_one_host())
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.summary.outcomes.iter().map(|outcome| outcome.run)
    }
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let summary = self.summary;
        let (conclusion, setup) = (escape(&summary.conclusion()), self.setup());
        let class = match summary.verdict() {
            Verdict::Passed => "passed",
            Verdict::Failed | Verdict::Inconclusive => "failed",
        };
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>lameduck drill: {conclusion}</title>
<style>{STYLE}</style>
<h1 class="{class}">{conclusion}</h1>
<p class="setup">{setup}</p>"#
        )?;
        for diagnosis in summary.diagnoses() {
            writeln!(f, r#"<p class="diagnosis">{}</p>"#, escape(&diagnosis))?;
        }
        for warning in summary.warnings() {
            writeln!(f, r#"<p class="warning">{}</p>"#, escape(&warning))?;
        }
        for outcome in &summary.outcomes {
            let (name, headline) = (outcome.run.name(), outcome.headline());
            let answers = outcome.answers();
            writeln!(f, "<section><h2>{name} <small>{headline} · {answers}</small></h2>")?;
            writeln!(f, "{}", Chart::new(outcome.run))?;
            for finding in &outcome.findings {
                writeln!(f, r#"<p class="finding">{finding}</p>"#)?;
            }
            writeln!(f, "</section>")?;
        }
        self.legend(f)?;
        writeln!(f, "</html>")
    }
}

/// Makes text safe between tags. None goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
