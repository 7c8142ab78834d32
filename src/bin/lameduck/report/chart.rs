//! One run as SVG: a lane for each replica, with its request rate and all that happened to it,
//! and a lane for the latency.

use std::fmt::{self, Formatter};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use crate::cli::Options;
use crate::record::{Event, Run, Sample, Timeline, format_duration};

// Measures in SVG units. A lane has a row of labels, the plot, and a row for failures.
const WIDTH: f64 = 900.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 48.0;
const LANE: f64 = 58.0;
const PLOT_TOP: f64 = 17.0;
const PLOT_BOTTOM: f64 = 50.0;
const AXIS: f64 = 18.0;

/// The latency lane has this many bars.
const LATENCY_BARS: usize = 192;

/// Marks that are nearer than this share a label.
const LABEL_WIDTH: f64 = 30.0;

#[derive(Debug)]
pub struct Chart<'a> {
    run: &'a Run,
    span: Duration,
    /// For each lane, the requests answered a second in each of the equal parts of the span.
    rates: Vec<Vec<f64>>,
    peak: f64,
}

impl<'a> Chart<'a> {
    pub fn new(run: &'a Run) -> Self {
        let span = run.ended - run.began;
        // Enough requests in each part that the plot shows the rate, and not the rounding.
        let parts = (run.samples.len() / 48).clamp(8, 160);
        let part = span / parts as u32;
        let mut rates = vec![vec![0.0; parts]; run.timelines.len()];
        for sample in run.samples.iter().filter(|sample| sample.outcome.is_ok()) {
            let index = (sample.sent - run.began).div_duration_f64(part) as usize;
            if let Some(rate) = sample.replica.and_then(|lane| rates[lane].get_mut(index)) {
                *rate += 1.0 / part.as_secs_f64();
            }
        }
        let peak = rates.iter().flatten().copied().fold(1.0, f64::max);
        Self { run, span, rates, peak }
    }

    fn x(&self, at: Instant) -> f64 {
        let share = (at - self.run.began).div_duration_f64(self.span);
        LEFT + (RIGHT - LEFT) * share.min(1.0)
    }

    fn axis(&self, f: &mut Formatter, height: f64) -> fmt::Result {
        let seconds = self.span.as_secs();
        for second in (0..=seconds).step_by(seconds as usize / 14 + 1) {
            let x = self.x(self.run.began + Duration::from_secs(second));
            writeln!(f, r#"<path class="grid" d="M{x:.1} {PLOT_TOP}V{height}"/>"#)?;
            label(f, "tick", x, height + 13.0, &format!("{second} s"))?;
        }
        label(f, "scale", RIGHT + 6.0, PLOT_TOP + 4.0, &format!("{:.0}/s", self.peak))?;
        label(f, "scale", RIGHT + 6.0, PLOT_BOTTOM + 3.0, "0")
    }

    fn lane(&self, f: &mut Formatter, lane: usize, timeline: &Timeline) -> fmt::Result {
        writeln!(f, r#"<g transform="translate(0 {})">"#, lane as f64 * LANE)?;
        label(f, "name", 0.0, PLOT_BOTTOM - 10.0, &timeline.name)?;
        let left = timeline.when(Event::Removed).or(timeline.when(Event::Evicted));
        if let Some((left, unrouted)) = left.zip(timeline.when(Event::Unrouted)) {
            let (from, to) = (self.x(left), self.x(unrouted));
            let outline = format!("M{from:.1} {PLOT_TOP}H{to:.1}V{PLOT_BOTTOM}H{from:.1}");
            writeln!(f, r#"<path class="late" d="{outline}"/>"#)?;
        }
        let start = timeline.when(Event::Ready).map_or(LEFT, |at| self.x(at));
        let end = timeline.exit().map_or(RIGHT, |(at, _)| self.x(at));
        self.rate(f, &self.rates[lane], start, end)?;
        writeln!(f, r#"<path class="life" d="M{start:.1} {PLOT_BOTTOM}H{end:.1}"/>"#)?;
        self.events(f, timeline)?;
        self.steps(f, timeline)?;
        self.failures(f, self.run.samples_of(lane), PLOT_BOTTOM)?;
        writeln!(f, "</g>")
    }

    fn rate(&self, f: &mut Formatter, rates: &[f64], start: f64, end: f64) -> fmt::Result {
        let width = (RIGHT - LEFT) / rates.len() as f64;
        write!(f, r#"<path class="rate" d="M{start:.1} {PLOT_BOTTOM}"#)?;
        for (part, rate) in rates.iter().enumerate() {
            let y = PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * rate / self.peak;
            let x = (LEFT + width * (part + 1) as f64).min(end).max(start);
            write!(f, "V{y:.1}H{x:.1}")?;
        }
        writeln!(f, r#"V{PLOT_BOTTOM}"/>"#)
    }

    /// Draws the longest time that a request sent in each part of the span took to succeed.
    fn latency(&self, f: &mut Formatter, top: f64) -> fmt::Result {
        let width = (RIGHT - LEFT) / LATENCY_BARS as f64;
        let mut bars = [Duration::ZERO; LATENCY_BARS];
        for sample in &self.run.samples {
            let bar =
                &mut bars[(((self.x(sample.sent) - LEFT) / width) as usize).min(LATENCY_BARS - 1)];
            *bar = sample.latency().unwrap_or_default().max(*bar);
        }
        let slowest = self.run.slowest().unwrap_or_default().max(Duration::from_millis(1));

        writeln!(f, r#"<g transform="translate(0 {top})">"#)?;
        label(f, "name", 0.0, PLOT_BOTTOM - 10.0, "latency")?;
        label(f, "scale", RIGHT + 6.0, PLOT_TOP + 4.0, &format_duration(slowest))?;
        label(f, "scale", RIGHT + 6.0, PLOT_BOTTOM + 3.0, "0")?;
        write!(f, r#"<path class="latency" d="M{LEFT} {PLOT_BOTTOM}"#)?;
        for bar in bars {
            let y = PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * bar.div_duration_f64(slowest);
            write!(f, "V{y:.1}h{width}")?;
        }
        writeln!(f, r#"V{PLOT_BOTTOM}"/></g>"#)
    }

    fn events(&self, f: &mut Formatter, timeline: &Timeline) -> fmt::Result {
        let events = timeline.events.iter().filter(|(at, _)| *at > self.run.began);
        let marks = events
            .filter_map(|(at, event)| Some((self.x(*at), caption(*event, &self.run.options)?)));
        let marks: Vec<_> = marks.collect();
        for (x, _) in &marks {
            writeln!(f, r#"<path class="event" d="M{x:.1} 4V{PLOT_BOTTOM}"/>"#)?;
        }
        for group in marks.chunk_by(|a, b| b.0 - a.0 < 2.0 * LABEL_WIDTH) {
            let captions: Vec<_> = group.iter().map(|(_, caption)| caption.as_str()).collect();
            let x = group[group.len() - 1].0;
            label(f, "caption", x + 4.0, 12.0, &captions.join(", "))?;
        }
        Ok(())
    }

    fn steps(&self, f: &mut Formatter, timeline: &Timeline) -> fmt::Result {
        let steps: Vec<_> = (1..=6)
            .filter_map(|step| Some((self.x(timeline.when(Event::Step(step))?), step)))
            .collect();
        let y = PLOT_TOP.midpoint(PLOT_BOTTOM);
        for group in steps.chunk_by(|a, b| b.0 - a.0 < LABEL_WIDTH) {
            let (x, first) = group[0];
            let text = match group {
                [_, .., (_, last)] => format!("{first}–{last}"),
                _ => first.to_string(),
            };
            writeln!(f, r#"<path class="pill" d="M{:.1} {y}h14"/>"#, x - 7.0)?;
            label(f, "step", x, y + 3.5, &text)?;
        }
        Ok(())
    }

    fn failures(
        &self,
        f: &mut Formatter,
        samples: impl Iterator<Item = &'a Sample>,
        y: f64,
    ) -> fmt::Result {
        for sample in samples {
            if let Err(fault) = sample.outcome {
                let line = format!("M{:.1} {}v14", self.x(sample.failed_at()), y - 9.0);
                writeln!(f, r#"<path class="failure" d="{line}"><title>{fault}</title></path>"#)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let height = self.run.timelines.len() as f64 * LANE;
        writeln!(f, r#"<svg viewBox="0 0 {WIDTH} {}">"#, height + LANE + AXIS)?;
        self.axis(f, height + LANE)?;
        for (lane, timeline) in self.run.timelines.iter().enumerate() {
            self.lane(f, lane, timeline)?;
        }
        let unrouted = (self.run.samples.iter()).filter(|sample| sample.replica.is_none());
        self.failures(f, unrouted, height)?;
        self.latency(f, height)?;
        write!(f, "</svg>")
    }
}

fn caption(event: Event, options: &Options) -> Option<String> {
    Some(match event {
        Event::Ready => "ready".into(),
        Event::PreStop => "PreStop".into(),
        Event::StopSignal => options.stop_signal.name.into(),
        Event::ReloadSignal => options.reload_signal.name.into(),
        Event::Reloaded => "reloaded".into(),
        Event::GraceExpired | Event::Evicted => "SIGKILL".into(),
        Event::Exited(status) => match status.code() {
            Some(code) => format!("exit {code}"),
            None => format!("exit {}", 128 + status.signal()?),
        },
        Event::CommandBegan => "command began".into(),
        Event::CommandEnded => "command ended".into(),
        _ => return None,
    })
}

fn label(f: &mut Formatter, class: &str, x: f64, y: f64, text: &str) -> fmt::Result {
    writeln!(f, r#"<text class="{class}" x="{x:.1}" y="{y}">{text}</text>"#)
}
