//! Tells a stop from a restart under systemd. Both send the same SIGTERM, and only the unit's job
//! shows which it is.

use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

/// The longest that the start of a drain waits for the answer.
const TIMEOUT: Duration = Duration::from_secs(2);

/// systemd goes on signalling a unit's processes until it finds no new one, so the SIGTERM that
/// raised the question can also end the `systemctl` that asks it.
const ATTEMPTS: usize = 3;

/// Whether systemd is running a job of this type, `stop` or `restart`, for the service whose main
/// process this is.
pub(super) fn is_under_way(kind: &'static str) -> io::Result<bool> {
    let (send, answer) = crossbeam_channel::bounded(1);
    thread::Builder::new().name("lameduck-jobs".into()).spawn(move || {
        send.send((1..ATTEMPTS).fold(ask(kind), |outcome, _| outcome.or_else(|_| ask(kind))))
    })?;
    answer.recv_timeout(TIMEOUT).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

fn ask(kind: &str) -> io::Result<bool> {
    let jobs = systemctl(&["list-jobs", "--no-legend", "--full", "*.service"])?;
    let units = units_with_job(kind, &jobs);
    if units.is_empty() {
        return Ok(false);
    }
    let show = [&["show", "--property=MainPID", "--value", "--"], &units[..]].concat();
    Ok(systemctl(&show)?.lines().any(|id| id.parse() == Ok(process::id())))
}

/// Each line has a job's number, unit, type and state. A restart keeps the type `restart` until the
/// old process has gone.
fn units_with_job<'a>(kind: &str, jobs: &'a str) -> Vec<&'a str> {
    let unit = |line| match Vec::from_iter(str::split_whitespace(line))[..] {
        [_, unit, its_kind, "running"] if its_kind == kind => Some(unit),
        _ => None,
    };
    jobs.lines().filter_map(unit).collect()
}

fn systemctl(arguments: &[&str]) -> io::Result<String> {
    // A user's own manager names itself in this variable.
    let is_user_service = env::var_os("MANAGERPID").is_some_and(|id| id != "1");
    let output = Command::new("systemctl")
        .arg(if is_user_service { "--user" } else { "--system" })
        .args(arguments)
        .env("SYSTEMD_COLORS", "0")
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{}, {:?}", output.status, complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_is_under_way_counts() {
        let jobs = "7 a.service restart running\n8  b.service stop    running\n\
                    9 c.service stop waiting\nNo jobs running.\n";
        assert_eq!(units_with_job("stop", jobs), ["b.service"]);
        assert_eq!(units_with_job("restart", jobs), ["a.service"]);
    }
}
