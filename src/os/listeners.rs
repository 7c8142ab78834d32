//! Where each listener comes from: a predecessor, a supervisor, the program, or `bind`.

use std::io;

use socket2::Socket;

use super::handover::Owner;
use super::predecessor::{Predecessor, Requests};
use super::store::Stored;
use crate::config::{Address, Config, Platform};
use crate::os::inherited::{self, Wanted};
use crate::os::{Listener, ListenerHandle, ListenerRole};

/// The socket that a server takes the app's requests from.
#[derive(Debug)]
pub(crate) enum AppSocket {
    /// The one that the settings call for.
    Configured,
    /// One that the program has made or inherited.
    Own(Socket),
    /// One of the program's that another process will accept from after this one.
    Shared(Socket),
}

/// A listener that a reload has to pass on.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub handle: ListenerHandle,
    pub owner: Owner,
    pub purpose: String,
}

/// The listeners of all the servers of one lifecycle.
#[derive(Debug)]
pub(super) struct Listeners {
    /// Present until this process has taken over.
    predecessor: Option<Predecessor>,
    /// Present until this process is Ready.
    pub stored: Stored,
    entries: Vec<Entry>,
    /// The listeners that the program gave, and that it could not get again in a new process.
    unrepeatable: Vec<ListenerHandle>,
}

impl Listeners {
    pub fn new() -> Self {
        let (predecessor, stored) = (Predecessor::find(), Stored::take());
        Self { predecessor, stored, entries: Vec::new(), unrepeatable: Vec::new() }
    }

    pub fn has_predecessor(&self) -> bool {
        self.predecessor.is_some()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Opens the listeners of one server. The first is an app listener.
    pub fn open(&mut self, config: &Config, app: AppSocket) -> io::Result<Vec<Listener>> {
        self.entries.retain(|entry| entry.handle.upgrade().is_some());
        let reads_stdin = config.platform == Platform::Supervisord;
        // A successor finds the address in use, and `LISTEN_FDS` is not meant for it.
        let (own, is_repeatable) = match app {
            AppSocket::Configured => (None, true),
            AppSocket::Own(socket) => {
                let is_inherited = inherited::claim(&socket, reads_stdin);
                let can_bind_again = socket.reuse_port().unwrap_or(false);
                (Some((is_inherited, socket)), can_bind_again)
            }
            AppSocket::Shared(socket) => {
                let is_inherited = inherited::claim(&socket, reads_stdin);
                (Some((true, socket)), !is_inherited)
            }
        };
        // The admin listener chooses first, because the app's may take all that is left.
        let (role, address) = (ListenerRole::Admin, config.admin_addr.as_ref());
        let wanted = Wanted { role, name: "admin", address, takes_any: false, reads_stdin };
        let admin = self.find(wanted, config)?;

        let (role, address) = (ListenerRole::App, Some(&config.addr));
        let wanted =
            Wanted { role, name: "app", address, takes_any: !config.addr_was_set, reads_stdin };
        let app = match own {
            None => self.find(wanted, config)?,
            Some((true, socket)) => {
                let listener = Listener::from_shared(socket, role, false)?;
                self.record(wanted, vec![(listener, Owner::Supervisor)])
            }
            Some((false, socket)) => {
                self.record(wanted, vec![(Listener::from_own(socket, role)?, Owner::Program)])
            }
        };
        if !is_repeatable {
            self.unrepeatable.retain(|handle| handle.upgrade().is_some());
            self.unrepeatable.extend(app.iter().map(Listener::handle));
        }
        let listeners = Vec::from_iter(app.into_iter().chain(admin));
        for listener in &listeners {
            self.stored.give_to(listener);
            // Where there can be no passage, the old process closes its connections in good order.
            let _ = self.predecessor.as_mut().map(|old| old.invite_connections(listener));
        }
        Ok(listeners)
    }

    /// Opens the listeners for a protocol of the program's own. There is at least one.
    pub fn open_as(
        &mut self,
        name: &str,
        address: &Address,
        config: &Config,
    ) -> io::Result<Vec<Listener>> {
        self.entries.retain(|entry| entry.handle.upgrade().is_some());
        let (role, name, address) = (ListenerRole::Other, &name.to_lowercase(), Some(address));
        let reads_stdin = config.platform == Platform::Supervisord;
        self.find(Wanted { role, name, address, takes_any: false, reads_stdin }, config)
    }

    /// Why a new process could not take over these listeners, if it could not.
    pub fn obstacle_to_reload(&self) -> Option<String> {
        let listener = self.unrepeatable.iter().find_map(ListenerHandle::upgrade)?;
        Some(format!(
            "the program gave the server its listener on {}, and could not get that again in a new \
             process; use `Server::bind`, which takes it over",
            listener.address()
        ))
    }

    /// Takes the predecessor's listeners, or else the supervisor's, or else makes one.
    fn find(&mut self, wanted: Wanted<'_>, config: &Config) -> io::Result<Vec<Listener>> {
        let purpose = self.purpose(wanted);
        let mut sockets = self.predecessor.as_mut().map_or(Vec::new(), |old| old.adopt(&purpose));
        if sockets.is_empty() {
            sockets.extend(inherited::take(wanted).into_iter().map(|s| (s, Owner::Supervisor)));
        }
        let mut found = Vec::new();
        for (socket, owner) in sockets {
            found
                .push((Listener::from_shared(socket, wanted.role, owner == Owner::Server)?, owner));
        }
        if let Some(address) = wanted.address.filter(|_| found.is_empty()) {
            found.push((Listener::bind(address, wanted.role, config.socket_mode)?, Owner::Server));
        }
        Ok(self.record(wanted, found))
    }

    fn record(&mut self, wanted: Wanted<'_>, found: Vec<(Listener, Owner)>) -> Vec<Listener> {
        let purpose = self.purpose(wanted);
        let mut listeners = Vec::new();
        for (listener, owner) in found {
            self.entries.push(Entry { handle: listener.handle(), owner, purpose: purpose.clone() });
            listeners.push(listener);
        }
        listeners
    }

    /// Names a listener by what was asked for, since with port 0 that differs from what it got. The
    /// number tells apart the servers that ask for the same.
    fn purpose(&self, Wanted { name, address, .. }: Wanted<'_>) -> String {
        let address = address.map_or("inherited".into(), Address::to_string);
        let mut names = (0..).map(|number: u64| format!("{number} {name} {address}"));
        let is_free = |name: &String| self.entries.iter().all(|entry| entry.purpose != *name);
        names.find(is_free).unwrap_or_default()
    }

    /// Tells the predecessor that this process is Ready. Returns `None` unless this call has made the
    /// listeners this process's own.
    pub fn take_over(&mut self) -> Option<Requests> {
        self.predecessor.take()?.report_ready().inspect(|_| self.stop_sharing())
    }

    /// From here on, only a supervisor's listeners count as shared, and no connection leaves.
    pub fn stop_sharing(&self) {
        for entry in &self.entries {
            if let Some(listener) = entry.handle.upgrade() {
                listener.set_shared(entry.owner == Owner::Supervisor);
                listener.outlet().disconnect();
            }
        }
    }
}
