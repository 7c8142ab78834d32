//! Listening sockets that a supervisor holds, and has passed to this process.
//!
//! systemd passes them from descriptor 3 on, as `sd_listen_fds(3)` describes. supervisord passes one
//! as standard input. The program may own such a descriptor already, or take it later, so this file
//! works on copies and never closes the original.

use std::os::fd::{AsFd, RawFd};
use std::sync::Mutex;
use std::{env, path, process};

use socket2::{Socket, Type};

use super::listener::{ListenerRole, local_address};
use super::sys;
use crate::config::Address;
use crate::sync::lock;

const STDIN: RawFd = 0;
const FIRST_LISTEN_FD: RawFd = 3;

/// The descriptors that a server has taken. They belong to the process, and so does this list. No
/// other lock is taken under it.
static TAKEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

/// A socket that was passed to this process.
#[derive(Debug)]
struct Passed {
    fd: RawFd,
    /// What the unit's `FileDescriptorName` says, if anything.
    name: Option<String>,
    address: Address,
}

/// What a server looks for among the sockets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted<'a> {
    pub role: ListenerRole,
    /// `app`, `admin`, or the name of a listener for another protocol, in lower case.
    pub name: &'a str,
    pub address: Option<&'a Address>,
    /// Whether the user chose no address, so that the supervisor's choice holds.
    pub takes_any: bool,
    /// Whether standard input may be a listener.
    pub reads_stdin: bool,
}

/// Takes the sockets that are meant for a listener.
pub(crate) fn take(wanted: Wanted<'_>) -> Vec<Socket> {
    let mut taken = lock(&TAKEN);
    let free = free(&taken, wanted.reads_stdin);
    let mut sockets = Vec::new();
    for passed in choose(&free, wanted) {
        sockets.extend(sys::duplicate(passed.fd).map(Socket::from));
        mark_taken(&mut taken, passed.fd);
    }
    sockets
}

/// If `listener` is one of the sockets, keeps every other server from taking it and returns true.
pub(crate) fn claim(listener: impl AsFd, reads_stdin: bool) -> bool {
    let Ok(inode) = sys::inode(listener) else { return false };
    let is_same =
        |&fd: &RawFd| sys::duplicate(fd).is_some_and(|copy| sys::inode(copy).ok() == Some(inode));
    let found = descriptors(reads_stdin).map(|(fd, _)| fd).find(is_same);
    found.inspect(|&fd| mark_taken(&mut lock(&TAKEN), fd)).is_some()
}

/// Takes the descriptors whose names begin with `prefix`, which must be one of this library's own.
pub(super) fn take_named(prefix: &str) -> Vec<(String, Socket)> {
    let take = |(fd, name): (RawFd, Option<String>)| {
        let name = name.filter(|name| name.starts_with(prefix))?;
        Some((name, sys::take_passed(fd, sys::inode(sys::duplicate(fd)?).ok()?)?.into()))
    };
    descriptors(false).filter_map(take).collect()
}

/// The addresses of the sockets that nothing is known to have taken.
pub(crate) fn unused() -> Vec<Address> {
    free(&lock(&TAKEN), false).into_iter().map(|passed| passed.address).collect()
}

fn mark_taken(taken: &mut Vec<RawFd>, fd: RawFd) {
    taken.push(fd);
    if fd != STDIN {
        sys::close_on_exec(fd);
    }
}

/// Each descriptor that was passed, with its name.
fn descriptors(reads_stdin: bool) -> impl Iterator<Item = (RawFd, Option<String>)> {
    let number = |name| env::var(name).ok()?.trim().parse::<u32>().ok();
    // Children inherit the variables, so they count only in the process that they name.
    let is_ours = number("LISTEN_PID") == Some(process::id());
    let count = number("LISTEN_FDS").filter(|_| is_ours).unwrap_or(0) as usize;
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    // A socket that was given no name has that of its unit, or `unknown`.
    let is_given = |name: &&str| !matches!(*name, "" | "unknown") && !name.ends_with(".socket");
    let passed = (FIRST_LISTEN_FD..).take(count.min(usize::from(u16::MAX))).enumerate();
    passed
        .map(move |(n, fd)| (fd, names.split(':').nth(n).filter(is_given).map(str::to_lowercase)))
        .chain(reads_stdin.then_some((STDIN, None)))
}

/// The listening stream sockets that neither a server nor the program has taken. Libraries that take
/// one, such as `listenfd` and `sd-notify`, mark it to be closed on `exec`.
fn free(taken: &[RawFd], reads_stdin: bool) -> Vec<Passed> {
    let describe = |(fd, name)| {
        let socket = Socket::from(sys::duplicate(fd)?);
        // A unit with `Accept=yes` passes a connection, which has a peer.
        let is_listener = socket.r#type().ok()? == Type::STREAM && socket.peer_addr().is_err();
        let address = local_address(&socket).ok().filter(|_| is_listener)?;
        Some(Passed { fd, name, address })
    };
    descriptors(reads_stdin)
        .filter(|(fd, _)| !taken.contains(fd) && sys::is_inheritable(*fd))
        .filter_map(describe)
        .collect()
}

/// A socket goes to the listener with its name. Unless that is `app` or `admin`, it can also go to the
/// listener with its address. If the user chose no address, the app also gets those that have no name,
/// or else the only one that there is.
fn choose<'a>(free: &'a [Passed], wanted: Wanted<'_>) -> Vec<&'a Passed> {
    let is_meant = |passed: &&Passed| match passed.name.as_deref() {
        Some(name) if name == wanted.name => true,
        Some("app" | "admin") => false,
        _ if wanted.address.is_some_and(|address| overlap(address, &passed.address)) => true,
        name => wanted.takes_any && (name.is_none() || free.len() == 1),
    };
    free.iter().filter(is_meant).collect()
}

/// Whether clients of the one address can arrive at the other.
fn overlap(a: &Address, b: &Address) -> bool {
    if let (Address::Unix(a), Address::Unix(b)) = (a, b) {
        return path::absolute(a).is_ok_and(|a| path::absolute(b).is_ok_and(|b| a == b));
    }
    a.tcp().zip(b.tcp()).is_some_and(|(a, b)| {
        let (a_ip, b_ip) = (a.ip().to_canonical(), b.ip().to_canonical());
        a.port() == b.port() && (a_ip == b_ip || a_ip.is_unspecified() || b_ip.is_unspecified())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use ListenerRole::{Admin, App};

    fn tcp(address: &str) -> Address {
        Address::Tcp(address.parse().unwrap())
    }

    /// The sockets have these names, and are at `[::]:1`, `[::]:2` and so on. Returns the ports.
    fn chosen(names: &[&str], role: ListenerRole, address: Option<&str>) -> Vec<RawFd> {
        let passed = |(fd, name): (RawFd, &&str)| Passed {
            fd,
            name: Some(name.to_string()).filter(|name| !name.is_empty()),
            address: tcp(&format!("[::]:{fd}")),
        };
        let free: Vec<_> = (1..).zip(names).map(passed).collect();
        let takes_any = role == App && address.is_none();
        let address = address.map(tcp);
        let name = if role == App { "app" } else { "admin" };
        let wanted =
            Wanted { role, name, address: address.as_ref(), takes_any, reads_stdin: false };
        choose(&free, wanted).iter().map(|passed| passed.fd).collect()
    }

    #[test]
    fn a_name_counts_for_more_than_an_address() {
        assert_eq!(chosen(&["admin", "app"], App, Some("0.0.0.0:1")), [2]);
        assert_eq!(chosen(&["admin", "app"], Admin, None), [1]);
        assert!(chosen(&["admin"], App, None).is_empty());
    }

    #[test]
    fn an_address_that_the_user_set_takes_only_its_own_socket() {
        assert_eq!(chosen(&["", "web"], App, Some("127.0.0.1:2")), [2]);
        assert_eq!(chosen(&["", ""], Admin, Some("0.0.0.0:1")), [1]);
        assert!(chosen(&[""], App, Some("127.0.0.1:9")).is_empty());
    }

    #[test]
    fn with_no_address_the_app_leaves_only_what_is_named_for_another_use() {
        assert_eq!(chosen(&["", "grpc", ""], App, None), [1, 3]);
        assert_eq!(chosen(&["web"], App, None), [1]);
        assert!(chosen(&["", ""], Admin, None).is_empty());
    }
}
