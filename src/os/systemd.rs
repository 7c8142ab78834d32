//! Tells systemd how the service is doing. Without `NOTIFY_SOCKET`, all of this does nothing.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, process};

use socket2::Socket;

use crate::config::{Config, Platform};
use crate::logging::warn;
use crate::os::{NotifySocket, sys};
use crate::sync::lock;

/// systemd takes a reload for done when `ExecReload` ends. So the unit's command makes this file in
/// its `RuntimeDirectory` before it sends the signal, and waits for a line in it.
const OUTCOME_FILE: &str = "lameduck-reload";

#[derive(Debug)]
pub(super) struct Systemd {
    socket: Option<NotifySocket>,
    /// Whether this process is the unit's own. One that has only inherited the socket, such as a child
    /// of a supervisord, says how it is doing, but must not take the unit over, reload it or stop it.
    owns_unit: bool,
    grace: Duration,
    /// systemd listens only to the service's main process, which a reload changes. This is held
    /// during a send, and no other lock is taken under it.
    is_main_process: Mutex<bool>,
}

impl Systemd {
    /// A program may send its own notifications. So none are sent if the platform is set to none, or if
    /// the settings were made in code and do not name systemd.
    pub fn new(config: &Config, is_main_process: bool) -> Self {
        let is_wanted = match config.platform {
            Platform::Systemd => true,
            Platform::None => config.platform_is_detected,
            _ => config.is_from_env,
        };
        let socket = if is_wanted { NotifySocket::from_env() } else { Ok(None) };
        let socket = socket.inspect_err(|error| warn!("NOTIFY_SOCKET is ignored: {error}"));
        Self {
            socket: socket.unwrap_or_default(),
            owns_unit: config.platform == Platform::Systemd,
            grace: config.timing().grace,
            is_main_process: Mutex::new(is_main_process),
        }
    }

    pub fn is_listening(&self) -> bool {
        self.socket.is_some()
    }

    pub fn owns_unit(&self) -> bool {
        self.owns_unit
    }

    /// Whether systemd can be told that another process has become the main one.
    pub fn follows_reloads(&self) -> bool {
        self.is_listening() && self.owns_unit
    }

    /// How often to call [`alive`](Self::alive), if the unit has `WatchdogSec`. At a quarter of that
    /// time, one late or failed check does not end the service.
    pub fn watchdog_interval(&self) -> Option<Duration> {
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_for_us = number("WATCHDOG_PID").is_none_or(|id| id == u64::from(process::id()));
        let micros = number("WATCHDOG_USEC").filter(|&micros| micros > 0)?;
        let interval = (Duration::from_micros(micros) / 4).max(Duration::from_millis(1));
        (is_for_us && self.is_listening()).then_some(interval)
    }

    pub fn starting(&self) {
        self.send("STATUS=warming up");
    }

    pub fn ready(&self) {
        match self.owns_unit {
            true => self.send(&format!("READY=1\nMAINPID={}\nSTATUS=serving", process::id())),
            false => self.send("READY=1\nSTATUS=serving"),
        }
    }

    pub fn alive(&self) {
        self.send("WATCHDOG=1");
    }

    /// Asks for the whole grace. systemd takes the later of that and its own `TimeoutStopSec`.
    pub fn stopping(&self) {
        let grace = self.grace.as_micros();
        self.command(&format!("STOPPING=1\nEXTEND_TIMEOUT_USEC={grace}\nSTATUS=draining"));
    }

    /// `Type=notify-reload` needs the time, to see that this answers its signal.
    pub fn reloading(&self) {
        let now = sys::monotonic_time().as_micros();
        self.command(&format!("RELOADING=1\nMONOTONIC_USEC={now}\nSTATUS=reloading"));
    }

    pub fn reload_failed(&self, sentence: &str) {
        // A line break would start another assignment.
        self.send(&format!("READY=1\nSTATUS={}", sentence.replace(char::is_control, " ")));
    }

    /// Tells a waiting `ExecReload` how the reload has ended. Only a success begins with `reloaded`.
    pub fn publish_outcome(&self, sentence: &str) {
        let folders = env::var_os("RUNTIME_DIRECTORY").filter(|_| self.owns_unit);
        for folder in folders.iter().flat_map(env::split_paths) {
            let file = File::options().write(true).truncate(true).open(folder.join(OUTCOME_FILE));
            let _ = file.and_then(|mut file| file.write_all(format!("{sentence}\n").as_bytes()));
        }
    }

    /// Makes another process the main one, and sends nothing afterwards.
    pub fn hand_over_to(&self, successor: u32) {
        self.command(&format!("MAINPID={successor}\nREADY=1\nSTATUS=serving"));
        *lock(&self.is_main_process) = false;
    }

    /// The predecessor has made this process the main one. The watchdog's time runs on through a
    /// reload, so it would run out if each process were replaced before its first check.
    pub fn take_over(&self) {
        *lock(&self.is_main_process) = true;
        if self.watchdog_interval().is_some() {
            self.alive();
        }
    }

    /// A socket for the descriptor store, if this process may use that.
    pub fn connect_to_store(&self) -> Option<io::Result<Socket>> {
        let may_store = self.owns_unit && *lock(&self.is_main_process);
        self.socket.as_ref().filter(|_| may_store).map(NotifySocket::connect)
    }

    /// Sends what only the unit's own process may say.
    pub fn command(&self, lines: &str) {
        if self.owns_unit {
            self.send(lines);
        }
    }

    fn send(&self, lines: &str) {
        let Some(socket) = &self.socket else { return };
        let sent = match *lock(&self.is_main_process) {
            true => socket.send(lines),
            false => Ok(()),
        };
        if let Err(error) = sent {
            warn!("can't notify systemd at NOTIFY_SOCKET: {error}");
        }
    }
}
