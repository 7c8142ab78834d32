//! The system calls that no dependency wraps. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use mio::Interest;

use crate::sync::lock;

fn descriptor_limits() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: `getrlimit` writes one `rlimit` through the pointer, or nothing if it fails.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
    limit
}

/// How many files the process may have open.
pub(crate) fn descriptor_limit() -> usize {
    usize::try_from(descriptor_limits().rlim_cur).unwrap_or(usize::MAX)
}

/// How far the process may raise its [`descriptor_limit`].
pub(crate) fn hard_descriptor_limit() -> usize {
    usize::try_from(descriptor_limits().rlim_max).unwrap_or(usize::MAX)
}

/// Sets the soft limit on open files, and returns whether that worked.
pub(crate) fn set_descriptor_limit(descriptors: usize) -> bool {
    let limit = libc::rlimit { rlim_cur: descriptors as libc::rlim_t, ..descriptor_limits() };
    // SAFETY: `setrlimit` only reads one `rlimit` through the pointer. A failure changes nothing.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) == 0 }
}

/// Blocks until one of the descriptors is ready, and returns true, or until `timeout` or a signal.
/// Unlike a `mio::Poll`, it costs the waiting thread no descriptor.
pub(crate) fn poll(
    descriptors: impl Iterator<Item = (RawFd, Interest)>,
    timeout: Option<Duration>,
) -> bool {
    let mut entries = Vec::from_iter(descriptors.map(|(fd, interest)| {
        let events = if interest.is_readable() { libc::POLLIN } else { libc::POLLOUT };
        libc::pollfd { fd, events, revents: 0 }
    }));
    let millis = timeout.map_or(-1, |timeout| {
        timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(libc::c_int::MAX)
    });
    // SAFETY: the pointer is to as many entries as the count gives, and `poll` writes only to those.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, millis) > 0 }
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

/// Whether `signal` is neither handled nor ignored, as `nohup` ignores SIGHUP.
pub(crate) fn has_default_action(signal: libc::c_int) -> bool {
    // SAFETY: every field of `sigaction` is an integer, a set of bits or a pointer that may be null.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action, the call only writes the current one through the last pointer.
    let result = unsafe { libc::sigaction(signal, std::ptr::null(), &raw mut action) };
    result == 0 && action.sa_sigaction == libc::SIG_DFL
}

/// A copy of the descriptor with this number, if one is open. The original stays its owner's.
pub(crate) fn duplicate(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: this command takes an integer and touches no memory. It fails if `fd` is not open.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Whether `fd` is open and would stay open across `exec`. That is true of a descriptor that was
/// inherited, and of none that the standard library opens.
pub(crate) fn is_inheritable(fd: RawFd) -> bool {
    // SAFETY: this command only reads the descriptor's flags.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    flags >= 0 && flags & libc::FD_CLOEXEC == 0
}

/// Keeps `fd` from the programs that this one starts.
pub(crate) fn close_on_exec(fd: RawFd) {
    // SAFETY: this command takes an integer and only sets the descriptor's flags.
    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Takes a descriptor that [`pass_on`] or systemd left open for this process, if `fd` is still the socket
/// with this inode. It gives each descriptor once.
pub(crate) fn take_passed(fd: RawFd, socket_inode: u64) -> Option<OwnedFd> {
    static TAKING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = lock(&TAKING);
    if !is_inheritable(fd) || inode(duplicate(fd)?).ok()? != socket_inode {
        return None;
    }
    close_on_exec(fd);
    // SAFETY: the descriptor is the one that the parent passed to this library, which tells no other
    // code of it. It is no longer inheritable, so no later call takes it again.
    Some(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The inode of a socket, which every descriptor for it shares.
pub(crate) fn inode(socket: impl AsFd) -> io::Result<u64> {
    Ok(File::from(socket.as_fd().try_clone_to_owned()?).metadata()?.ino())
}

/// The most descriptors that Linux lets one message carry.
pub(crate) const MOST_IN_A_MESSAGE: usize = 253;

/// Room for a control message with that many, aligned for its header.
type Control = [usize; 4 + MOST_IN_A_MESSAGE.div_ceil(size_of::<usize>() / size_of::<RawFd>())];

/// Sends `bytes` on a connected Unix socket, with a copy of each of `descriptors`.
pub(crate) fn send_with(
    socket: impl AsFd,
    mut bytes: IoSlice<'_>,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    assert!(descriptors.len() <= MOST_IN_A_MESSAGE);
    let (mut control, length): (Control, _) =
        ([0; size_of::<Control>() / size_of::<usize>()], size_of_val(descriptors));
    // SAFETY: a `msghdr` may be all zeros, `IoSlice` has the layout of `iovec`, and `BorrowedFd` that
    // of an `int`. `control` has room for the one header and its data, and all outlive the call.
    let sent = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = ((&raw mut bytes).cast(), 1);
        if !descriptors.is_empty() {
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = libc::CMSG_SPACE(length as _) as _;
            let header = libc::CMSG_FIRSTHDR(&raw const message);
            ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            (*header).cmsg_len = libc::CMSG_LEN(length as _) as _;
            libc::CMSG_DATA(header).copy_from(descriptors.as_ptr().cast(), length);
        }
        libc::sendmsg(socket.as_fd().as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL)
    };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// Reads from a Unix socket, and takes the descriptors that came along. They are closed on `exec`.
pub(crate) fn receive_with(
    socket: impl AsFd,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let flags = libc::MSG_CMSG_CLOEXEC;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let flags = 0;
    let mut control: Control = [0; size_of::<Control>() / size_of::<usize>()];
    let (mut bytes, mut descriptors) = (io::IoSliceMut::new(buffer), Vec::new());
    // SAFETY: a `msghdr` may be all zeros, and `IoSliceMut` has the layout of `iovec`. The kernel
    // writes within the two buffers, and each header that it writes gives the length of its data.
    // The descriptors there are new, so nothing else owns them.
    let length = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = ((&raw mut bytes).cast(), 1);
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of::<Control>() as _;
        let length = libc::recvmsg(socket.as_fd().as_raw_fd(), &raw mut message, flags);
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        let header = libc::CMSG_FIRSTHDR(&raw const message);
        if !header.is_null()
            && ((*header).cmsg_level, (*header).cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS)
        {
            let size = (*header).cmsg_len as usize - libc::CMSG_LEN(0) as usize;
            for index in 0..size / size_of::<RawFd>() {
                let fd = libc::CMSG_DATA(header).cast::<RawFd>().add(index).read_unaligned();
                descriptors.push(OwnedFd::from_raw_fd(fd));
            }
        }
        length
    };
    if flags == 0 {
        descriptors.iter().for_each(|descriptor| close_on_exec(descriptor.as_raw_fd()));
    }
    Ok((length, descriptors))
}

/// Leaves `fds` open, under the same numbers, in the process that `command` starts. Other children
/// that start meanwhile don't get them.
pub(crate) fn pass_on(command: &mut Command, fds: Vec<RawFd>) {
    let keep_open = move || {
        for &fd in &fds {
            // SAFETY: this command takes an integer and only sets the descriptor's flags.
            if unsafe { libc::fcntl(fd, libc::F_SETFD, 0) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: between `fork` and `exec` the closure takes no lock and allocates nothing, and
    // `fcntl` is async-signal-safe.
    unsafe { command.pre_exec(keep_open) };
}

/// Has `command` run its program in a grandchild, which writes its process id to `report_to` as four
/// bytes. The child in between only waits, and exits with the grandchild's code, or with 128 plus the
/// number of the signal that ended it, as a shell does.
pub(crate) fn run_in_grandchild(command: &mut Command, report_to: RawFd) {
    let descriptors = libc::c_int::try_from(descriptor_limit()).unwrap_or(libc::c_int::MAX);
    let fork = move || {
        // SAFETY: `fork` takes the C library's locks and runs the `pthread_atfork` handlers, so it is
        // not async-signal-safe. But this process has one thread, and the `fork` that made it has
        // just left those locks free, as in a daemon's double fork. Both sides go on to make only
        // system calls.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                let id = std::process::id().to_ne_bytes();
                // SAFETY: the pointer is to as many bytes as the count gives.
                let written = unsafe { libc::write(report_to, id.as_ptr().cast(), id.len()) };
                if written < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
            }
            // SAFETY: this is a child between `fork` and `exec`.
            grandchild => unsafe { exit_as(grandchild, descriptors) },
        }
    };
    // SAFETY: the closure allocates nothing, and takes no lock apart from those in `fork`.
    unsafe { command.pre_exec(fork) };
}

/// Blocks all signals, closes all descriptors, waits for `child`, and exits as that did.
///
/// # Safety
///
/// It closes every descriptor, so nothing else may be running in the process.
unsafe fn exit_as(child: libc::pid_t, descriptors: libc::c_int) -> ! {
    // SAFETY: each call is async-signal-safe, and each pointer is to a local of the right type.
    unsafe {
        // The parent's handlers must not run here.
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&raw mut signals);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const signals, std::ptr::null_mut());
        // A copy of a connection would keep it open, and `spawn` waits for a pipe to be closed.
        #[cfg(target_os = "linux")]
        let are_closed = libc::syscall(libc::SYS_close_range, 0, libc::c_uint::MAX, 0) == 0;
        #[cfg(not(target_os = "linux"))]
        let are_closed = false;
        if !are_closed {
            (0..descriptors).for_each(|fd| _ = libc::close(fd));
        }
        let mut status = 0;
        libc::waitpid(child, &raw mut status, 0);
        libc::_exit(match libc::WIFSIGNALED(status) {
            true => 128 + libc::WTERMSIG(status),
            false => libc::WEXITSTATUS(status),
        })
    }
}

/// Sends `signal` to one process. The standard library sends only SIGKILL, and only to a child.
pub(crate) fn send_signal(process_id: u32, signal: libc::c_int) {
    // Zero and negative numbers would mean groups of processes.
    if let Ok(id @ 1..) = libc::pid_t::try_from(process_id) {
        // SAFETY: it takes two integers and touches no memory.
        unsafe { libc::kill(id, signal) };
    }
}

/// The path that this program was started with, before any symbolic link in it was followed.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) fn path_given_to_exec() -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: it takes an integer, and reads a table that the kernel wrote at `exec`.
    let path = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const libc::c_char;
    // SAFETY: the entry points to a terminated string, which lasts as long as the process.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

/// Only Linux is asked.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn path_given_to_exec() -> Option<PathBuf> {
    None
}

/// The reading of `CLOCK_MONOTONIC`, which an `Instant` does not show.
pub(crate) fn monotonic_time() -> Duration {
    // SAFETY: every field of `timespec` is an integer.
    let mut time: libc::timespec = unsafe { std::mem::zeroed() };
    // SAFETY: `clock_gettime` writes one `timespec` through the pointer, or nothing if it fails.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
