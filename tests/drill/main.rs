//! The `lameduck drill` command, run on real servers.

mod bodies;
mod diagnoses;
mod live;
mod one_host;
mod processes;
mod protocols;
mod readiness;
mod testbed;
mod usage;
mod websocket;

use std::process::{Command, Output};

use serde_json::Value;

const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drill/servers");

/// The shortest drill in which a replica is asked to leave.
const QUICK: [&str; 4] = ["--scenario=scale-down", "--replicas=2", "--lag=500ms", "--rate=60"];

fn command(options: &[&str], server: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lameduck"));
    command.arg("drill").args(options);
    if !server.is_empty() {
        command.arg("--").args(server);
    }
    command
}

fn drill(options: &[&str], server: &[&str]) -> Ended {
    Ended::of(&mut command(options, server))
}

fn quick(options: &[&str], server: &[&str]) -> Ended {
    drill(&[&QUICK, options].concat(), server)
}

/// A quick drill of `servers/node.js` with one flaw.
fn node(flaw: &str, options: &[&str]) -> Ended {
    quick(options, &["node", &format!("{SERVERS}/node.js"), flaw])
}

#[derive(Debug)]
struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ended {
    fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        Self {
            code: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    #[track_caller]
    fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that one line of the result has all of `parts`.
    #[track_caller]
    fn says(&self, parts: &[&str]) -> &Self {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        assert!(self.stdout.lines().any(has_all), "no {parts:?} in\n{}", self.stdout);
        self
    }

    #[track_caller]
    fn never_says(&self, text: &str) -> &Self {
        assert!(!self.stdout.contains(text), "{text:?} in\n{}", self.stdout);
        self
    }

    /// Asserts that the drill could not run, printed no result, and gave this reason.
    #[track_caller]
    fn gives_up(&self, reason: &str) -> &Self {
        assert_eq!(self.exits(2).stdout, "");
        assert!(self.stderr.contains(reason), "no {reason:?} in\n{}", self.stderr);
        self
    }

    /// The whole of stdout, which must be one JSON value.
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
