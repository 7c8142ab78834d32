//! The real server on one thread, in virtual time. Only the sockets, the clock, the threads and the
//! handlers' time are simulated. No normal build has this module.
//!
//! | Part | What it is |
//! |---|---|
//! | [`Process`] | A server and its lifecycle. `machine.rs` plays its threads. |
//! | [`Dialogue`] | One client of a process, for the fuzzers and for `timeouts.rs` |
//! | `deploy/` | One seed's deploy: its clients, network, load balancers and platform |
//! | `checkers/` | Judge what those saw, one checker for each guarantee of `docs/guarantees.md` |
//! | `traffic/` | Tests of the drain's rule, on traffic that is written out |
//! | `tests.rs` | Runs the seeds, and says how to replay one |

#![cfg_attr(fuzzing, allow(dead_code))]

#[cfg(test)]
mod checkers;
#[cfg(test)]
mod deploy;
mod dialogue;
mod machine;
mod process;
#[cfg(test)]
mod summary;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod timeouts;
#[cfg(test)]
mod traffic;

pub(crate) use dialogue::Dialogue;
#[cfg(test)]
pub(crate) use {
    machine::{Cost, spend},
    process::Process,
};
