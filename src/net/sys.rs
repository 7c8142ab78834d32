//! The system calls that no dependency wraps. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

/// How many files the process may have open.
pub(crate) fn descriptor_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: `getrlimit` writes one `rlimit` through the pointer, or nothing if it fails.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
}

/// Has the kernel size the descriptor table for `descriptors` now. Each time that it grows the table
/// of a process with threads, Linux stalls the caller for tens of milliseconds.
pub(crate) fn grow_descriptor_table(any: impl AsFd, descriptors: usize) {
    // The table costs the kernel 8 bytes an entry, and each `fork` a copy.
    let highest = descriptors.clamp(1, 1 << 16) as libc::c_int - 1;
    // SAFETY: this command takes an integer and touches no memory.
    let copy = unsafe { libc::fcntl(any.as_fd().as_raw_fd(), libc::F_DUPFD_CLOEXEC, highest) };
    if copy >= 0 {
        // SAFETY: the descriptor is new, so nothing else owns it.
        drop(unsafe { OwnedFd::from_raw_fd(copy) });
    }
}

/// Has the allocator give its free pages back to the system. That of glibc would keep them.
pub(crate) fn trim_heap() {
    // SAFETY: it takes an integer, is thread-safe, and touches only memory that is free.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The bytes written to `socket` that its peer has not acknowledged. A FIN counts as one.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) fn unacknowledged(socket: impl AsFd) -> u64 {
    let mut bytes: libc::c_int = 0;
    // SAFETY: SIOCOUTQ, which is TIOCOUTQ by another name, writes one `int` through the pointer.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes.try_into().unwrap_or(0)
}

/// Only Linux is asked. Elsewhere, what has been written counts as delivered.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn unacknowledged(_socket: impl AsFd) -> u64 {
    0
}

/// Blocks until `socket` can be read, or written if `or_write`, for `timeout` at most. It may
/// return early.
pub(crate) fn wait_for_input(socket: impl AsFd, or_write: bool, timeout: Duration) {
    let events = libc::POLLIN | if or_write { libc::POLLOUT } else { 0 };
    let mut entry = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events, revents: 0 };
    let millis = timeout.as_millis().saturating_add(1).try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: the pointer is to exactly the one entry that the count gives.
    unsafe { libc::poll(&raw mut entry, 1, millis) };
}

/// Whether `signal` is neither handled nor ignored, as `nohup` ignores SIGHUP.
pub(crate) fn has_default_action(signal: libc::c_int) -> bool {
    // SAFETY: every field of `sigaction` is an integer, a set of bits or a pointer that may be null.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action, the call only writes the current one through the last pointer.
    let result = unsafe { libc::sigaction(signal, std::ptr::null(), &raw mut action) };
    result == 0 && action.sa_sigaction == libc::SIG_DFL
}
