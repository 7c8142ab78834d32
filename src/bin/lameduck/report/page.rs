//! `--report`: one HTML page that needs no other file, no script and no network.

use std::fmt;

use super::chart::Chart;
use crate::analysis::{Summary, Verdict};
use crate::cli::Options;
use crate::record::format_duration;

const STYLE: &str = include_str!("report.css");

const LEGEND: &str = r#"<p class="legend">
<span><i class="rate"></i>requests answered</span>
<span><i class="late"></i>load balancer not caught up</span>
<span><i class="failure"></i>failed request</span>
<span><b>1</b> fail readiness <b>2</b> announce <b>3</b> keep serving
<b>4</b> stop accepting <b>5</b> finish <b>6</b> clean up</span>
</p>"#;

#[derive(Debug)]
pub struct Page<'a> {
    options: &'a Options,
    summary: &'a Summary<'a>,
}

impl<'a> Page<'a> {
    pub fn new(options: &'a Options, summary: &'a Summary) -> Self {
        Self { options, summary }
    }

    /// What was drilled, and how. Headers and the body stay out, since they may hold secrets.
    fn setup(&self) -> String {
        let options = self.options;
        let (subject, platform) = match &options.url {
            Some(url) => (url.to_string(), String::new()),
            None => {
                let (replicas, lag) = (options.replicas, format_duration(options.lag));
                let platform = format!(" · {replicas} replicas · load balancer {lag} late");
                (options.command.join(" "), platform)
            }
        };
        let request = escape(&format!("{} {}", options.method(), options.path()));
        let (subject, rate) = (escape(&subject), options.rate);
        format!("<code>{subject}</code> · {rate} × <code>{request}</code> a second{platform}")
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
            let (name, headline) = (outcome.run.name, outcome.headline());
            writeln!(f, "<section><h2>{name} <small>{headline}</small></h2>")?;
            writeln!(f, "{}", Chart::new(outcome.run))?;
            for finding in &outcome.findings {
                writeln!(f, r#"<p class="finding">{finding}</p>"#)?;
            }
            writeln!(f, "</section>")?;
        }
        writeln!(f, "{LEGEND}\n</html>")
    }
}

/// Makes text safe between tags. None goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
