//! `--report`: one HTML page that needs no other file, no script and no network.

use std::fmt;
use std::time::SystemTime;

use super::chart::Chart;
use crate::analysis::{Conclusion, Summary, Verdict};
use crate::cli::Options;
use crate::record::format_duration;
use crate::tune::Tuning;

const STYLE: &str = include_str!("report.css");

#[derive(Debug)]
pub struct Page<'a> {
    options: &'a Options,
    summary: &'a Summary<'a>,
    tuning: Option<&'a Tuning>,
    date: SystemTime,
}

impl<'a> Page<'a> {
    pub fn new(
        options: &'a Options,
        summary: &'a Summary,
        tuning: Option<&'a Tuning>,
        date: SystemTime,
    ) -> Self {
        Self { options, summary, tuning, date }
    }

    /// What was drilled, and how. Reports get passed around, so this leaves out all that may hold a
    /// secret: headers, bodies, queries, shell commands and the server's arguments.
    fn setup(&self) -> String {
        let options = self.options;
        let subject = match (&options.url, options.command.as_slice()) {
            (Some(url), _) => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                format!("{}{port}", url.host().unwrap_or_default())
            }
            (None, [program, _, ..]) => format!("{program} …"),
            (None, command) => command.concat(),
        };
        let path = options.path();
        let path = path.split_once('?').map_or(path.clone(), |(path, _)| format!("{path}?…"));
        let request = escape(&format!("{} {path}", options.method()));
        let tls = if options.uses_tls() { " over TLS" } else { "" };
        let mut parts = vec![
            format!("<code>{}</code>", escape(&subject)),
            format!("{} requests a second to <code>{request}</code>", options.rate),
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

    fn has_load_balancer(&self) -> bool {
        self.summary.runs().any(|run| run.scenario.is_some() && !run.is_on_one_host())
    }
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let summary = self.summary;
        let Conclusion { headline, next_step, is_good, eviction } = Conclusion::of(summary);
        let class = match summary.verdict() {
            _ if is_good => "passed",
            Verdict::Failed => "failed",
            Verdict::Passed | Verdict::Inconclusive => "doubtful",
        };
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>lameduck drill: {headline}</title>
<style>{STYLE}</style>
<h1 class="{class}">{headline}</h1>
<p class="next-step">{next_step}</p>"#
        )?;
        for diagnosis in summary.diagnoses() {
            writeln!(f, r#"<p class="diagnosis">{}</p>"#, escape(&diagnosis))?;
        }
        if let Some(eviction) = eviction {
            writeln!(f, r#"<p class="note">{eviction}</p>"#)?;
        }
        for warning in summary.warnings() {
            writeln!(f, r#"<p class="warning">{}</p>"#, escape(&warning))?;
        }
        if let Some(tuning) = self.tuning {
            writeln!(f, r#"<pre class="note">{}</pre>"#, escape(&tuning.to_string()))?;
        }
        writeln!(f, r#"<p class="setup">{}</p>"#, self.setup())?;
        for outcome in &summary.outcomes {
            let run = outcome.run;
            writeln!(f, "<section><h2>{}</h2><p>{}</p>", run.name(), run.explanation())?;
            writeln!(
                f,
                r#"<p class="figures">{} · {}</p>"#,
                outcome.headline(),
                outcome.answers()
            )?;
            for finding in &outcome.findings {
                let class = if outcome.counts(finding) { "failed" } else { "figures" };
                writeln!(f, r#"<p class="{class}">{finding}</p>"#)?;
            }
            writeln!(f, "{}</section>", Chart::new(run))?;
        }
        writeln!(f, "</html>")
    }
}

/// Makes text safe between tags. None goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
