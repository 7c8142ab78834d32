//! What Linux's `/proc` says of this process and its threads. Elsewhere, each question gets the answer
//! that restricts the least.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

/// The kernel's id of a thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadId(pub u32);

impl ThreadId {
    pub fn current() -> Option<Self> {
        fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok().map(Self)
    }

    /// Whether the thread is on a CPU or waits for one. If not, it is blocked.
    pub fn is_runnable(self) -> bool {
        // The line begins `1234 (name) R`, and a name has at most 15 bytes, which may be any.
        let mut start = [0; 32];
        let path = format!("/proc/self/task/{}/stat", self.0);
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
    }
}

/// The environment that the process was started with. Setting or removing a variable leaves it as it
/// is. Linux refuses this to a process that has changed its user or has file capabilities, unless
/// that is root.
pub(crate) fn variables_at_start() -> io::Result<Vec<(OsString, OsString)>> {
    let text = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    let variable = |entry: &[u8]| {
        let equals = entry.iter().position(|&byte| byte == b'=')?;
        Some((text(&entry[..equals]), text(&entry[equals + 1..])))
    };
    Ok(fs::read("/proc/self/environ")?.split(|&byte| byte == 0).filter_map(variable).collect())
}
