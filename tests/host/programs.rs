//! The programs that these tests run, and what they are given.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;
use std::{env, fs, io, process, thread};

use lameduck::{Report, Response, Router};
use support::{Client, example};

/// The default of `DRAIN_MIN`. A stop that is quicker has not waited for a load balancer.
pub const DRAIN_MIN: Duration = Duration::from_secs(5);

/// Lets the load run between two deploys, so that each meets clients in the middle of their work.
pub fn let_load_run() {
    thread::sleep(Duration::from_millis(100));
}

/// `examples/hello.rs`, which only calls `run`.
pub fn hello() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| example("hello"))
}

/// An example of the last release. It is built from the repository's history, unless
/// `TEST_RELEASED_EXAMPLES` names a folder that has it.
pub fn released(example: &str) -> PathBuf {
    const COMMIT: &str = "c1d92ba";
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let build = || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(COMMIT);
        let script = r#"mkdir -p "$1" && git archive "$0" | tar -xC "$1" && cd "$1" &&
            cargo build --quiet --examples --target-dir target"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script, COMMIT]).arg(&folder).current_dir(env!("CARGO_MANIFEST_DIR"));
        assert!(shell.status().unwrap().success());
        folder.join("target/debug/examples")
    };
    let given = env::var_os("TEST_RELEASED_EXAMPLES");
    FOLDER.get_or_init(|| given.map_or_else(build, PathBuf::from)).join(example)
}

/// A command that runs `main` as a program of its own. Call this first in a test: the command runs
/// the same test again, and there this call does not return.
pub fn program(main: impl FnOnce() -> io::Result<Report>) -> Command {
    const MARK: &str = "HOST_TEST_IS_THE_PROGRAM";
    if env::var_os(MARK).is_some() {
        env_logger::Builder::new().filter_level(log::LevelFilter::Info).init();
        let report = main().inspect_err(|error| eprintln!("{error}"));
        process::exit(if report.is_ok_and(|report| report.is_clean()) { 0 } else { 1 });
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        thread::current().name().unwrap(),
        "--include-ignored",
        "--nocapture",
    ]);
    command.env(MARK, "1").stdout(Stdio::null());
    command
}

/// `POST /` echoes, and `GET /pid` gives the id of the process.
pub fn routes() -> Router {
    Router::new()
        .post("/", |req| Ok(Response::bytes(req.bytes()?.to_vec())))
        .get("/pid", |_| Ok(Response::text(process::id().to_string())))
}

/// Which process answers at `addr`, if it has these [`routes`].
pub fn served_by(addr: SocketAddr) -> Option<u32> {
    Client::try_connect(addr).ok()?.get("/pid").ok()?.text().parse().ok()
}

/// Has `command` start as systemd would start it with one or two sockets. Returns its stdin.
pub fn activate(command: &mut Command, sockets: &[&dyn AsFd]) -> OwnedFd {
    let copy = |socket: &&dyn AsFd| socket.as_fd().try_clone_to_owned().unwrap();
    // Only the standard streams can be passed without `unsafe`, so a shell renumbers them.
    let second = if sockets.len() > 1 { "4<&1" } else { "" };
    let script = format!("exec 3<&0 {second} </dev/null >/dev/null; LISTEN_PID=$$ exec \"$@\"");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("LISTEN_FDS", sockets.len().to_string());
    shell.stdout(sockets.get(1).map_or(Stdio::null(), |socket| copy(socket).into()));
    *command = shell;
    copy(&sockets[0])
}

pub fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, addr)
}

/// An address for a program that has to be told its port. The port is below those that the system
/// hands out, and no two calls give the same.
pub fn free_addr() -> SocketAddr {
    static GIVEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (process::id() % 90) as u16 * 100;
    std::iter::repeat_with(|| first + GIVEN.fetch_add(1, Ordering::Relaxed))
        .map(|port| SocketAddr::from(([127, 0, 0, 1], port)))
        .find(|addr| Client::try_connect(*addr).is_err())
        .unwrap()
}

/// A file of `examples/`, with each of these texts replaced outside its comments.
#[track_caller]
pub fn shipped(path: &str, replacements: &[(&str, &str)]) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(path);
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let mut text: String = lines.flat_map(|line| [line, "\n"]).collect();
    for (from, to) in replacements {
        assert!(text.contains(from), "the example has no {from:?}");
        text = text.replace(from, to);
    }
    text
}

/// Points the symbolic link `link` at `target` in one step, as a deploy does.
pub fn install(link: &Path, target: &Path) {
    let new = link.with_extension("new");
    std::os::unix::fs::symlink(target, &new).unwrap();
    fs::rename(new, link).unwrap();
}

/// Installs a shell script at `link`.
pub fn install_script(link: &Path, script: &str) {
    // A file that this process had open for writing could not be run while a child that another test
    // is starting still holds a copy of the descriptor. So a shell writes it.
    let file = link.with_extension(fastrand::u64(..).to_string());
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#]);
    assert!(shell.arg(&file).arg(script).status().unwrap().success());
    install(link, &file);
}
