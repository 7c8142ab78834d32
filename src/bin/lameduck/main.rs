//! `lameduck drill`: deploys any HTTP server under load, and counts the requests that it loses.
//!
//! Each module imports only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`cli`] | Reads the command line. |
//! | [`record`] | Holds what happened in a scenario. |
//! | [`client`] | Sends one request, and tells how it failed. |
//! | [`load`] | Sends requests on schedule, through a simulated load balancer. |
//! | [`replica`] | Starts, probes and stops one copy of the server. |
//! | [`run`] | Runs the scenarios. |
//! | [`analysis`] | Turns a record into diagnoses, warnings and a verdict. |
//! | [`tune`] | Implements `--tune`. |
//! | [`report`] | Implements `--report`. |

mod analysis;
mod cli;
mod client;
mod error;
mod load;
mod record;
mod replica;
mod report;
mod run;
mod tune;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use crate::analysis::{Summary, Verdict};
use crate::cli::Options;
use crate::error::Result;
use crate::report::Page;
use crate::run::Console;

fn main() -> ExitCode {
    let options = cli::parse();
    match drill(&options) {
        Ok(Verdict::Passed) => ExitCode::SUCCESS,
        Ok(Verdict::Failed) => ExitCode::from(1),
        Ok(Verdict::Inconclusive) => ExitCode::from(2),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn drill(options: &Options) -> Result<Verdict> {
    options.check()?;
    // A path that cannot be written should cost a moment, not a whole drill.
    report_file(options, |path| File::options().create(true).append(true).open(path).map(drop))?;
    load::raise_descriptor_limit();

    let console = Console::new()?;
    let (runs, tuning) = match options.url.as_ref().zip(options.during.as_deref()) {
        Some((url, during)) => (vec![run::live(url, during, options, &console)?], None),
        None if options.tune => {
            let (runs, tuning) = tune::search(options, &console)?;
            (runs, Some(tuning))
        }
        None => (run::run_all(options, &console)?, None),
    };
    drop(console);

    let summary = Summary::new(&runs);
    report_file(options, |path| {
        fs::write(
            path,
            Page::new(options, &summary, tuning.as_ref(), SystemTime::now()).to_string(),
        )
    })?;
    let (mut text, mut json) = (summary.to_string(), summary.json());
    if let Some(tuning) = tuning {
        text += &format!("\n{tuning}");
        json["tune"] = tuning.json();
    }
    match options.json {
        true => writeln!(io::stdout(), "{json:#}")?,
        false => write!(io::stdout(), "{text}")?,
    }
    Ok(summary.verdict())
}

fn report_file(options: &Options, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let Some(path) = &options.report else {
        return Ok(());
    };
    write(path).map_err(|error| format!("cannot write --report {}: {error}", path.display()).into())
}
