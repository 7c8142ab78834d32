//! What a process uses, as `/proc` tells it.

use std::fs;
use std::net::SocketAddr;

use crate::{Process, eventually_ok};

impl Process {
    /// Its resident memory, in bytes.
    pub fn memory(&self) -> usize {
        self.status("VmRSS:") << 10
    }

    /// The most resident memory that it has had, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.status("VmHWM:") << 10
    }

    pub fn address_space(&self) -> usize {
        self.status("VmSize:") << 10
    }

    pub fn threads(&self) -> usize {
        self.status("Threads:")
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    /// In hundredths of a second.
    pub fn cpu_time(&self) -> usize {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<usize>().unwrap()).sum()
    }

    fn status(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != name);
        words.nth(1).unwrap().parse().unwrap()
    }
}

/// Waits until the server at `addr` has accepted every connection and read every byte.
#[track_caller]
pub fn await_all_read(addr: SocketAddr) {
    eventually_ok(|| {
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let unread = sockets_with_unread_bytes(&table, addr.port());
        if unread.is_empty() { Ok(()) } else { Err(format!("the server never read: {unread:#?}")) }
    });
}

/// The rows of `/proc/net/tcp` that hold bytes for the server on `port`.
fn sockets_with_unread_bytes(table: &str, port: u16) -> Vec<&str> {
    const ESTABLISHED: &str = "01";
    const SYN_SENT: &str = "02";
    let port = format!(":{port:04X}");
    let is_unread = |row: &&str| match *row.split_whitespace().take(5).collect::<Vec<_>>() {
        [_, local, _, _, queues] if local.ends_with(&port) => !queues.ends_with(":00000000"),
        [_, local, remote, state, queues] if remote.ends_with(&port) => {
            // A closed socket can outlive its peer by minutes, and that peer's port may now be ours.
            let has_peer = || table.contains(&format!("{remote} {local}"));
            !queues.starts_with("00000000:")
                && (matches!(state, ESTABLISHED | SYN_SENT) || has_peer())
        }
        _ => false,
    };
    table.lines().filter(is_unread).collect()
}
