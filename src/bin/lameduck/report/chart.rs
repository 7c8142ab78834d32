//! One run as a chart: a lane for each replica, with its request rate and all that happened to it,
//! and a lane for the latency.
//!
//! Times are percentages of the width and heights are pixels, so a chart fits any screen and its
//! text keeps its size.

use std::fmt::{self, Formatter};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use crate::cli::Options;
use crate::record::{Event, Run, Sample, Timeline, format_duration};

// Heights in pixels. A lane has rows of captions above its plot, and failures reach below it.
const CAPTION_ROW: f64 = 14.0;
const PLOT: f64 = 34.0;
const MARGIN: f64 = 6.0;

// Widths in percent of a phone's screen, where labels are most crowded.
const CHARACTER_WIDTH: f64 = 2.4;
const STEP_WIDTH: f64 = 10.0;

const LATENCY_BARS: usize = 160;

const STEP_LEGEND: &str = "<span class=steps>Steps of the drain: <span><b>1</b> fail readiness</span>
<span><b>2</b> announce</span> <span><b>3</b> keep serving</span> <span><b>4</b> stop accepting</span>
<span><b>5</b> finish</span> <span><b>6</b> clean up</span></span>";

#[derive(Debug)]
pub struct Chart<'a> {
    run: &'a Run,
    span: Duration,
    /// For each lane, the requests answered a second in each of the equal parts of the span.
    rates: Vec<Vec<f64>>,
    peak: f64,
}

/// The label of an event.
struct Caption {
    x: f64,
    text: String,
    /// Rows are counted upwards from the plot.
    row: usize,
}

impl Caption {
    fn width(&self) -> f64 {
        (self.text.len() + 1) as f64 * CHARACTER_WIDTH
    }

    /// It stands to the right of its mark, unless there is no room.
    fn left(&self) -> f64 {
        if self.x + self.width() > 100.0 { self.x - self.width() } else { self.x }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.left() < other.left() + other.width() && other.left() < self.left() + self.width()
    }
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
        100.0 * (at - self.run.began).div_duration_f64(self.span).min(1.0)
    }

    /// Explains the marks that this chart has, and no others.
    fn legend(&self, f: &mut Formatter) -> fmt::Result {
        let (samples, timelines) = (&self.run.samples, &self.run.timelines);
        let has_mark = |class| samples.iter().any(|sample| self.mark(sample) == Some(class));
        let has_lag = timelines.iter().any(|timeline| self.lag(timeline).is_some());
        let rate = format!("requests answered, up to {:.0} a second", self.peak);
        write!(f, r#"<p class="legend">"#)?;
        for (class, meaning, is_shown) in [
            ("rate", &*rate, true),
            ("late", "the load balancer has not caught up", has_lag),
            ("failure", "failed request", has_mark("failure")),
            ("killed", "request lost to the deliberate kill", has_mark("killed")),
            ("unjudged", "request that the busy drill could not judge", has_mark("unjudged")),
            ("latency", "slowest request, by when it was sent", true),
        ] {
            if is_shown {
                writeln!(f, r#"<span><i class="{class}"></i>{meaning}</span>"#)?;
            }
        }
        if timelines.iter().any(|timeline| timeline.has(Event::Step(1))) {
            writeln!(f, "{STEP_LEGEND}")?;
        }
        writeln!(f, "</p>")
    }

    /// The class of a failed request's mark.
    fn mark(&self, sample: &Sample) -> Option<&'static str> {
        sample.outcome.err()?;
        let was_killed = |replica: usize| {
            self.run.timelines[replica].when(Event::Evicted).is_some_and(|at| at <= sample.ended)
        };
        Some(if self.run.is_eviction() && sample.replica.is_none_or(was_killed) {
            "killed"
        } else if !self.run.reached_its_rate() || self.run.may_have_caused(sample) {
            "unjudged"
        } else {
            "failure"
        })
    }

    /// From when to when the load balancer still sent to a replica that was leaving.
    fn lag(&self, timeline: &Timeline) -> Option<(f64, f64)> {
        let left = timeline.when(Event::Removed).or(timeline.when(Event::Evicted))?;
        let unrouted = timeline.when(Event::Unrouted).filter(|_| !self.run.is_on_one_host())?;
        Some((self.x(left), self.x(unrouted)))
    }

    fn ticks(&self) -> impl Iterator<Item = (u64, f64)> {
        let seconds = self.span.as_secs();
        let ticks = (0..=seconds).step_by(seconds as usize / 8 + 1);
        ticks.map(|second| (second, self.x(self.run.began + Duration::from_secs(second))))
    }

    /// Writes a lane. What `shapes` draws is stretched to the width, and what `labels` draws is not.
    /// For both, the top of the plot is at 0.
    fn lane(
        &self,
        f: &mut Formatter,
        name: &str,
        caption_rows: usize,
        shapes: impl FnOnce(&mut Formatter) -> fmt::Result,
        labels: impl FnOnce(&mut Formatter) -> fmt::Result,
    ) -> fmt::Result {
        let top = caption_rows as f64 * CAPTION_ROW + 2.0;
        writeln!(
            f,
            r#"<span>{name}</span><svg height="{}"><g transform="translate(0 {top})">
<svg height="{PLOT}" viewBox="0 0 100 {PLOT}" preserveAspectRatio="none">"#,
            top + PLOT + MARGIN
        )?;
        for (_, x) in self.ticks() {
            writeln!(f, r#"<path class="grid" d="M{x:.2} 0V{PLOT}"/>"#)?;
        }
        shapes(f)?;
        writeln!(f, "</svg>")?;
        labels(f)?;
        writeln!(f, "</g></svg>")
    }

    fn replica(&self, f: &mut Formatter, replica: usize, timeline: &Timeline) -> fmt::Result {
        let captions = self.captions(timeline);
        let rows = captions.iter().map(|caption| caption.row + 1).max().unwrap_or(0);
        let shapes = |f: &mut Formatter| {
            if let Some((from, to)) = self.lag(timeline) {
                writeln!(f, r#"<path class="late" d="M{from:.2} 0H{to:.2}V{PLOT}H{from:.2}"/>"#)?;
            }
            let start = timeline.when(Event::Ready).map_or(0.0, |at| self.x(at));
            let end = timeline.exit().map_or(100.0, |(at, _)| self.x(at));
            let shares = self.rates[replica].iter().map(|rate| rate / self.peak);
            bars(f, "rate", shares, start, end)?;
            writeln!(f, r#"<path class="life" d="M{start:.2} {PLOT}H{end:.2}"/>"#)?;
            for Caption { x, row, .. } in &captions {
                let y = 3.0 - (row + 1) as f64 * CAPTION_ROW;
                writeln!(f, r#"<path class="event" d="M{x:.2} {y}V{PLOT}"/>"#)?;
            }
            self.failures(f, self.run.samples_of(replica))
        };
        let labels = |f: &mut Formatter| {
            for caption in &captions {
                let class = if caption.left() < caption.x { "caption before" } else { "caption" };
                label(f, class, caption.x, -3.0 - caption.row as f64 * CAPTION_ROW, &caption.text)?;
            }
            self.steps(f, timeline)
        };
        self.lane(f, &timeline.name, rows, shapes, labels)
    }

    /// Draws the longest time that a request sent in each part of the span took to succeed.
    fn latency(&self, f: &mut Formatter) -> fmt::Result {
        let mut longest = [Duration::ZERO; LATENCY_BARS];
        for sample in &self.run.samples {
            let index = (self.x(sample.sent) / 100.0 * LATENCY_BARS as f64) as usize;
            let bar = &mut longest[index.min(LATENCY_BARS - 1)];
            *bar = sample.latency().unwrap_or_default().max(*bar);
        }
        let slowest = self.run.slowest().unwrap_or_default().max(Duration::from_millis(1));
        let name = format!("latency <small>up to {}</small>", format_duration(slowest));
        let shares = longest.iter().map(|time| time.div_duration_f64(slowest));
        let axis = |f: &mut Formatter| {
            let mut ticks = self.ticks();
            ticks.try_for_each(|(second, x)| {
                label(f, "tick", x, PLOT + 14.0, &format!("{second} s"))
            })
        };
        self.lane(f, &name, 0, |f| bars(f, "latency", shares, 0.0, 100.0), axis)
    }

    /// A caption that would run into a later one goes above it.
    fn captions(&self, timeline: &Timeline) -> Vec<Caption> {
        let mut captions = Vec::<Caption>::new();
        for &(at, event) in timeline.events.iter().rev().filter(|(at, _)| *at > self.run.began) {
            let Some(text) = describe(event, &self.run.options) else { continue };
            let caption = Caption { x: self.x(at), text, row: 0 };
            let in_the_way = captions.iter().filter(|other| other.overlaps(&caption));
            let row = in_the_way.map(|other| other.row + 1).max().unwrap_or(0);
            captions.push(Caption { row, ..caption });
        }
        captions
    }

    fn steps(&self, f: &mut Formatter, timeline: &Timeline) -> fmt::Result {
        let steps: Vec<_> = (1..=6)
            .filter_map(|step| Some((self.x(timeline.when(Event::Step(step))?), step)))
            .collect();
        let y = PLOT / 2.0 - 3.0;
        for group in steps.chunk_by(|a, b| b.0 - a.0 < STEP_WIDTH) {
            let (x, first) = group[0];
            let text = match group {
                [_, .., (_, last)] => format!("{first}–{last}"),
                _ => first.to_string(),
            };
            writeln!(f, r#"<svg x="{x:.2}%"><path class="pill" d="M-7 {y}h14"/></svg>"#)?;
            label(f, "step", x, y + 3.5, &text)?;
        }
        Ok(())
    }

    fn failures(
        &self,
        f: &mut Formatter,
        samples: impl Iterator<Item = &'a Sample>,
    ) -> fmt::Result {
        for sample in samples {
            if let Some((class, fault)) = self.mark(sample).zip(sample.outcome.err()) {
                let line = format!("M{:.2} {}v14", self.x(sample.failed_at()), PLOT - 9.0);
                writeln!(f, r#"<path class="{class}" d="{line}"><title>{fault}</title></path>"#)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.legend(f)?;
        writeln!(f, r#"<div class="chart">"#)?;
        for (replica, timeline) in self.run.timelines.iter().enumerate() {
            self.replica(f, replica, timeline)?;
        }
        let unrouted = || self.run.samples.iter().filter(|sample| sample.replica.is_none());
        if unrouted().next().is_some() {
            self.lane(f, "no replica", 0, |f| self.failures(f, unrouted()), |_| Ok(()))?;
        }
        self.latency(f)?;
        write!(f, "</div>")
    }
}

/// Draws bars of equal width across the lane, and leaves out what lies beyond `start` and `end`.
fn bars(
    f: &mut Formatter,
    class: &str,
    shares: impl ExactSizeIterator<Item = f64>,
    start: f64,
    end: f64,
) -> fmt::Result {
    let width = 100.0 / shares.len() as f64;
    write!(f, r#"<path class="{class}" d="M{start:.2} {PLOT}"#)?;
    for (index, share) in shares.enumerate() {
        let x = (width * (index + 1) as f64).min(end).max(start);
        write!(f, "V{:.1}H{x:.2}", PLOT * (1.0 - share))?;
    }
    writeln!(f, r#"V{PLOT}"/>"#)
}

fn describe(event: Event, options: &Options) -> Option<String> {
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
    writeln!(f, r#"<text class="{class}" x="{x:.2}%" y="{y}">{text}</text>"#)
}
