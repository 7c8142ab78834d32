//! The drill leaves no process behind.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Ended, command};

/// A server that is deaf to signals and has a child. Both hold a FIFO open for as long as they live.
const STUBBORN: &str = r#"trap '' HUP INT TERM; exec >"$0"; sleep 120 & echo started; wait"#;

/// Signals a drill, waits until all that it started has gone, and returns its exit code.
fn interrupt(wrapper: &[&str], signal: Signal) -> Option<i32> {
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("alive");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let server = [wrapper, &["sh", "-c", STUBBORN, fifo.to_str().unwrap()]].concat();
    let mut drill = command(&["--replicas", "1"], &server).stderr(Stdio::null()).spawn().unwrap();

    let mut alive = BufReader::new(File::open(&fifo).unwrap());
    alive.read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&drill), signal).unwrap();

    let (sender, gone) = mpsc::channel();
    thread::spawn(move || sender.send(io::copy(&mut alive, &mut io::sink()).is_ok()));
    let status = drill.wait().unwrap();
    assert_eq!(gone.recv_timeout(Duration::from_secs(30)), Ok(true), "a process was left behind");
    status.code()
}

#[test]
fn an_interrupted_drill_kills_its_replicas_and_exits_2() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        assert_eq!(interrupt(&[], signal), Some(2));
    }
}

#[test]
fn replicas_die_even_when_the_drill_is_killed() {
    assert_eq!(interrupt(&[], Signal::KILL), None);
}

#[test]
#[cfg(target_os = "linux")]
fn a_replica_that_leads_a_process_group_of_its_own_is_killed_too() {
    assert_eq!(interrupt(&["timeout", "120"], Signal::INT), Some(2));
}

#[test]
#[ignore = "needs python3"]
fn a_command_that_prompts_on_the_terminal_ends_the_drill() {
    let on_a_terminal =
        "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    let drill = command(&[], &["sh", "-c", "read password </dev/tty"]);
    let mut python = Command::new("python3");
    python.args(["-c", on_a_terminal]).arg(drill.get_program()).args(drill.get_args());
    Ended::of(&mut python).exits(2).says(&["asked for input on the terminal"]);
}
