//! The settings.
//!
//! `settings` holds them as the user gave them, `env` reads them from variables, and `checks`
//! refuses those that can't work. `timing` and `limits` fill in the defaults.

mod address;
mod checks;
mod env;
mod error;
mod limits;
mod parse;
mod platform;
mod proxies;
mod settings;
mod signal;
mod summary;
mod timing;

pub(crate) use address::Address;
pub(crate) use env::HANDOVER_VARIABLE;
#[cfg(any(test, fuzzing))]
pub(crate) use env::read as read_variables;
pub(crate) use error::{invalid, readable_error};
pub(crate) use limits::Limits;
pub(crate) use parse::{address as parse_address, duration as parse_duration};
pub use platform::Platform;
pub(crate) use proxies::TrustedProxies;
pub(crate) use settings::Secret;
pub use settings::{Config, Probe};
pub(crate) use settings::{PemSource, TlsFiles};
pub use signal::ReloadSignal;
pub(crate) use timing::Timing;
