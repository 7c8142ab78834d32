//! How this program was started, so that a reload can start it again.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::logging::warn;
use crate::os::{sys, variables_at_start};

/// These describe descriptors and a process id that only the first process had.
const FIRST_PROCESS_ONLY: [&str; 4] =
    ["LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID", "WATCHDOG_PID"];

/// The paths are kept with their symbolic links, so that a reload follows `current` to a new release.
/// It is not `Debug`, because the variables hold secrets.
pub(super) struct Program {
    path: PathBuf,
    directory: PathBuf,
    variables: io::Result<Vec<(OsString, OsString)>>,
}

impl Program {
    /// Call it at start-up: once the binary has been replaced, the system no longer knows its path.
    pub fn this() -> Self {
        // A shell keeps the directory in `PWD` as it was typed.
        let typed = env::var_os("PWD").map(PathBuf::from);
        let typed = typed.filter(|path| path.is_absolute() && is_same_file(path, Path::new(".")));
        let directory = typed.or_else(|| env::current_dir().ok()).unwrap_or_default();
        let running = env::current_exe().unwrap_or_default();
        let path = match sys::path_given_to_exec() {
            // The program was started from an open descriptor.
            Some(path) if path.starts_with("/dev/fd") || path.starts_with("/proc") => running,
            Some(path) if path.is_absolute() => path,
            // A relative path is of no use if the program has changed its directory since.
            Some(path) if is_same_file(&path, &running) => directory.join(path),
            _ => running,
        };
        Self { path, directory, variables: variables_at_start() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file that is at the path now has `mark` in it. No later byte of that may equal its
    /// first.
    pub fn contains(&self, mark: &[u8]) -> io::Result<bool> {
        // The compiler must keep the mark whole, since another process looks for it in this binary.
        let Some((&first, rest)) = std::hint::black_box(mark).split_first() else {
            return Ok(true);
        };
        for part in BufReader::with_capacity(1 << 16, fs::File::open(&self.path)?).split(first) {
            if part?.starts_with(rest) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Starts whatever is at the path now, with this process's arguments and streams, and the
    /// variables that it was started with. One that the program has set since, as from a `.env` file,
    /// would keep the successor from loading a new value.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        let mut arguments = env::args_os();
        command.arg0(arguments.next().unwrap_or_default()).args(arguments);
        if self.directory.is_dir() {
            command.current_dir(&self.directory);
        }
        match &self.variables {
            // Of two with the same name, `getenv` finds the first and `Command` keeps the last.
            Ok(variables) => _ = command.env_clear().envs(variables.iter().rev().cloned()),
            Err(error) => warn!(
                "can't read /proc/self/environ ({error}), so the new process also gets the \
                 variables that this one has set, such as those of a .env file"
            ),
        }
        for name in FIRST_PROCESS_ONLY {
            command.env_remove(name);
        }
        command
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
