//! Scales a fleet in with each way of telling consumers, and prints a table for
//! `docs/measurements.md`.

mod fleet;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use fleet::consumer::Mechanisms;
use fleet::scenario::{Outcome, Scenario};

const USAGE: &str = "\
cargo build --release --features fleet --example testbed
cargo bench --features fleet --bench scale_in -- [ROW]... [OPTION]...

  ROW               registry, header, channel, goaway, all or wait; by default every one
  --provider PATH   the program to run instead of the testbed; it must answer POST / with 200
  --env NAME=VALUE  a variable for every provider; may be repeated
  --providers N     the size of the fleet, of which nine tenths leave (120)

It fails if the row `all` or `wait` loses a call, or if `all` leaves a consumer untold.";

const STALE: Duration = Duration::from_secs(30);
const BUSY: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_secs(2);

const ROWS: [(&str, Mechanisms); 6] = [
    ("registry", Mechanisms::NONE),
    ("header", Mechanisms { header: true, ..Mechanisms::NONE }),
    ("channel", Mechanisms { channel: true, ..Mechanisms::NONE }),
    ("goaway", Mechanisms { goaway: true, ..Mechanisms::NONE }),
    ("all", Mechanisms::ALL),
    ("wait", Mechanisms::NONE),
];

struct Options {
    rows: Vec<(&'static str, Mechanisms)>,
    program: PathBuf,
    env: Vec<(String, String)>,
    providers: usize,
}

impl Options {
    fn parse() -> Result<Self, Box<dyn Error>> {
        let program = std::env::current_exe()?.with_file_name("../examples/testbed");
        let mut options = Self { rows: Vec::new(), program, env: Vec::new(), providers: 120 };
        // Cargo adds `--bench`.
        let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or(format!("{arg} needs a value"));
            match arg.as_str() {
                "--provider" => options.program = value()?.into(),
                "--providers" => {
                    let count = value()?.parse().ok().filter(|&count| count >= 2);
                    options.providers = count.ok_or("--providers needs a number from 2 up")?;
                }
                "--env" => {
                    let pair = value()?;
                    let (name, value) = pair.split_once('=').ok_or("--env needs NAME=VALUE")?;
                    options.env.push((name.into(), value.into()));
                }
                _ => {
                    let row = ROWS.into_iter().find(|(name, _)| *name == arg);
                    options.rows.push(row.ok_or(format!("{arg} is neither a row nor an option"))?);
                }
            }
        }
        if options.rows.is_empty() {
            options.rows = ROWS.into();
        }
        Ok(options)
    }

    fn scenario(&self, row: &str, mechanisms: Mechanisms) -> Scenario {
        // Half of the grace is for the adaptive wait, and this row has it outlast the cache.
        let grace = (row == "wait").then(|| ("LAMEDUCK_GRACE".into(), "90s".into()));
        Scenario {
            program: self.program.clone(),
            env: grace.into_iter().chain(self.env.clone()).collect(),
            providers: self.providers,
            leaving: self.providers * 9 / 10,
            pauses: vec![BUSY, BUSY, BUSY, BUSY, BUSY, IDLE, IDLE, IDLE],
            mechanisms,
            warm_up: Duration::from_secs(7),
            stale: STALE,
            load: STALE + Duration::from_secs(3),
        }
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let options = match Options::parse() {
        Ok(options) => options,
        Err(error) => {
            eprintln!("{error}\n\n{USAGE}");
            return Ok(ExitCode::FAILURE);
        }
    };
    println!("| Row | Failed calls | Last call | Told | GoAways | Last exit |");
    println!("|---|---|---|---|---|---|");
    let mut exit = ExitCode::SUCCESS;
    for &(row, mechanisms) in &options.rows {
        let outcome = options.scenario(row, mechanisms).run()?;
        print_row(row, &outcome);
        let lost = !outcome.failures.is_empty() || outcome.unclean_exits > 0;
        let untold = outcome.notices.len() < outcome.pairs;
        if matches!((row, lost, untold), ("all" | "wait", true, _) | ("all", _, true)) {
            let Outcome { failures, unclean_exits, .. } = outcome;
            eprintln!("`{row}` fell short: {unclean_exits} unclean exits, failures {failures:?}");
            exit = ExitCode::FAILURE;
        }
    }
    Ok(exit)
}

fn print_row(row: &str, outcome: &Outcome) {
    let share = |times: &[Duration]| match times.iter().max() {
        Some(last) => {
            format!("{} of {} in {:.2} s", times.len(), outcome.pairs, last.as_secs_f64())
        }
        None => "none".to_owned(),
    };
    println!(
        "| {row} | {} of {} | {:.2} s | {} | {} | {:.1} s |",
        outcome.failures.values().sum::<usize>(),
        outcome.calls,
        outcome.last_call.as_secs_f64(),
        share(&outcome.dropped),
        share(&outcome.notices),
        outcome.last_exit.as_secs_f64(),
    );
}
