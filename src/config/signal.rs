//! The signals that can start a reload.

use std::fmt;

/// A signal that hands the listeners to a new process. See [`Config::reload_signal`].
///
/// [`Config::reload_signal`]: crate::Config::reload_signal
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReloadSignal {
    /// `SIGHUP`.
    Sighup,
    /// `SIGUSR2`.
    Sigusr2,
}

impl ReloadSignal {
    pub(crate) fn number(self) -> libc::c_int {
        match self {
            Self::Sighup => libc::SIGHUP,
            Self::Sigusr2 => libc::SIGUSR2,
        }
    }
}

impl fmt::Display for ReloadSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sighup => "SIGHUP",
            Self::Sigusr2 => "SIGUSR2",
        })
    }
}
