//! The routes that the event loops answer themselves, with no worker and no user code: the probes, the
//! readiness watch and `/offline`.

mod answer;
pub(super) mod caller;
mod offline;
mod probes;
mod routes;
mod watch;

pub(super) use answer::BuiltinAnswer;
pub(super) use routes::Builtins;
