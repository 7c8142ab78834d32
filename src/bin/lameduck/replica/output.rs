//! What a replica writes. The drill keeps the steps of its drain and its last few lines.

use std::io::{BufRead, BufReader, PipeReader, Read};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded, unbounded};

use crate::record::Event;

const MAX_LINE: u64 = 4096;
const LINES_KEPT: usize = 20;

#[derive(Debug)]
pub struct Output {
    steps: Receiver<(Instant, Event)>,
    last_lines: Receiver<String>,
}

impl Output {
    /// Reads `pipe` to its end, so that the replica never blocks on it.
    pub fn follow(pipe: PipeReader) -> Self {
        let (step_sender, steps) = unbounded();
        let (line_sender, last_lines) = bounded(LINES_KEPT);
        let oldest = last_lines.clone();
        thread::spawn(move || {
            let mut pipe = BufReader::new(pipe);
            let mut step = 0;
            while let Some(line) = next_line(&mut pipe) {
                // A step's line is written as it ends, which is when the next begins.
                let reached = drain_step(&line).map_or(0, |ended| (ended + 1).min(6));
                while step < reached {
                    step += 1;
                    step_sender.send((Instant::now(), Event::Step(step))).ok();
                }
                if line_sender.is_full() {
                    oldest.try_recv().ok();
                }
                line_sender.send(line).ok();
            }
        });
        Self { steps, last_lines }
    }

    pub fn take_steps(&self) -> impl Iterator<Item = (Instant, Event)> {
        self.steps.try_iter()
    }

    /// The last lines of a replica that has been killed, ready to follow an error's sentence.
    pub fn format_last_lines(&self) -> String {
        // The steps end when the pipe does, unless a process that left the group holds it open.
        while self.steps.recv_timeout(Duration::from_secs(1)).is_ok() {}
        let lines = self.last_lines.try_iter().take(LINES_KEPT);
        lines.map(|line| format!("\n  | {line}")).collect()
    }
}

fn next_line(pipe: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    let length = pipe.take(MAX_LINE).read_until(b'\n', &mut line).ok()?;
    (length > 0).then(|| String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
}

/// The `N` of a line that says `drain N/6`.
fn drain_step(line: &str) -> Option<u8> {
    let (before, _) = line.split_once("/6")?;
    let (_, step) = before.rsplit_once("drain ")?;
    step.parse().ok().filter(|step| (1..=6).contains(step))
}
