//! Child processes, their logs and their signals.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, Once, OnceLock};
use std::{env, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::{PATIENCE, eventually, loops};

/// Cargo, without the variables that describe the package under test. Some build scripts watch
/// those, so each build with them, and the next without, would compile their crates again.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&*name);
        }
    }
    command
}

/// Builds one of the crate's examples with the features of this test, and returns its path.
///
/// `TEST_EXAMPLES_ARE_BUILT` says that `cargo test` has just built them, as it does if it is given no
/// target or filter. After `--workspace`, this build would compile many crates a second time.
pub fn example(name: &str) -> PathBuf {
    // This is PROFILE/deps/TEST.
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    if env::var_os("TEST_EXAMPLES_ARE_BUILT").is_some() {
        return path;
    }
    let features = lameduck::FEATURES.iter().filter(|(_, is_on)| *is_on);
    let features = Vec::from_iter(features.map(|(name, _)| *name));
    let built = cargo()
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(["build", "--quiet", "--example", name, "--features", &features.join(",")])
        .args(if cfg!(debug_assertions) { None } else { Some("--release") })
        .status();
    assert!(built.unwrap().success(), "the example {name} does not build");
    path
}

/// Runs the calling test again in a process of its own, for one that counts threads, takes signals
/// or sets the logger.
pub fn alone(test: impl FnOnce()) {
    const MARK: &str = "TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        test();
        return eprintln!("the test ran to its end");
    }
    let name = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &name, "--nocapture"]).env(MARK, "1");
    let mut child = Process::spawn(command.stdout(Stdio::null()));
    assert!(child.wait().success());
    child.await_log("the test ran to its end");
}

/// A child whose standard error is collected. Dropping it kills it.
pub struct Process {
    child: Child,
    log: Arc<(Mutex<Log>, Condvar)>,
}

#[derive(Default)]
struct Log {
    lines: Vec<String>,
    ended: bool,
}

/// Under `nohup`, children would inherit an ignored SIGHUP. One that is handled goes back to its
/// default in them.
fn stop_ignoring_hangups() {
    static HANDLE: Once = Once::new();
    HANDLE.call_once(|| {
        signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::default()).unwrap();
    });
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stdin(command, Stdio::null())
    }

    pub fn spawn_with_stdin(command: &mut Command, stdin: impl Into<Stdio>) -> Self {
        stop_ignoring_hangups();
        let spawned = command.stdin(stdin).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let log = Arc::<(Mutex<Log>, Condvar)>::default();
        let writer = log.clone();
        thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                writer.0.lock().unwrap().lines.push(String::from_utf8_lossy(&line).into());
                writer.1.notify_all();
            }
            writer.0.lock().unwrap().ended = true;
            writer.1.notify_all();
        });
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a line of the log that has `needle` in it, and returns what follows that.
    #[track_caller]
    pub fn await_log(&self, needle: &str) -> String {
        let find =
            |log: &Log| log.lines.iter().find_map(|line| Some(line.split_once(needle)?.1.into()));
        let log = self.log.0.lock().unwrap();
        let waited =
            self.log.1.wait_timeout_while(log, PATIENCE, |log| !log.ended && find(log).is_none());
        let found = find(&waited.unwrap().0);
        found.unwrap_or_else(|| panic!("{needle:?} was never logged"))
    }

    pub fn log(&self) -> String {
        self.log.0.lock().unwrap().lines.join("\n")
    }

    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for the exit. Afterwards the log is whole.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || !self.is_running() && self.log.0.lock().unwrap().ended);
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- the log of process {} ---\n{}", self.id(), self.log());
        }
    }
}

/// A Ready process of `examples/testbed.rs`, on free loopback ports.
pub struct Testbed {
    pub process: Process,
    pub addr: SocketAddr,
    pub admin: SocketAddr,
}

impl Testbed {
    pub fn path() -> &'static Path {
        static PATH: OnceLock<PathBuf> = OnceLock::new();
        PATH.get_or_init(|| example("testbed"))
    }

    /// `settings` are named without `LAMEDUCK_`. The drain has no waits unless they give it some.
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::start_as(&mut Command::new(Self::path()), settings)
    }

    /// The same for a command that ends up as the testbed, such as one under `ulimit`.
    pub fn start_as(command: &mut Command, settings: &[(&str, &str)]) -> Self {
        let any = "127.0.0.1:0";
        let base = [
            ("ADDR", any),
            ("ADMIN_ADDR", any),
            ("DRAIN_MIN", "0"),
            ("DRAIN_QUIET", "0"),
            ("DRAIN_IDLE", "0"),
        ];
        let variables =
            base.iter().chain(settings).map(|(name, value)| (format!("LAMEDUCK_{name}"), value));
        command.envs(loops().map(|loops| ("LAMEDUCK_LOOPS", loops.to_string())));
        let process = Process::spawn(command.envs(variables).env("RUST_LOG", "info"));
        let url = process.await_log("listening on http");
        let addr = url.split_once("://").unwrap().1.parse().unwrap();
        let admin = process.await_log("admin listener on http://").parse().unwrap();
        process.await_log("] ready");
        Self { process, addr, admin }
    }

    /// Sends SIGHUP, which must be the `RELOAD_SIGNAL`, and waits until the successor has started.
    #[must_use = "dropping the successor kills it"]
    pub fn reload(&self) -> Successor {
        self.signal(Signal::HUP);
        let id = self.await_log(" as process ").parse().unwrap();
        Successor(Pid::from_raw(id).unwrap())
    }
}

impl Deref for Testbed {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Testbed {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The process that a reload has started, which is not the test's own child. Dropping it kills it.
pub struct Successor(Pid);

impl Drop for Successor {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}
