//! One connection, from its first byte to its close. Nothing here blocks or reads a clock: an event
//! loop gives the connection *turns*, and whatever may block is a *job*.
//!
//! | Type | What it is |
//! |---|---|
//! | [`Connection`] | What an event loop serves. It speaks HTTP/1, or a [`Protocol`] of a feature. |
//! | [`Context`] | All that a protocol can do in a turn: read, write, time, reserve and start jobs |
//! | [`Site`] | What the connections of one kind of listener share: the routes and the limits |
//! | [`Exchange`] | A request that has to wait for something, from its head to its last byte |
//! | [`Pipe`] | Carries a body between a connection and a job, in either direction |
//!
//! To follow a request, read `connection.rs`, `http1.rs`, `arrival.rs` and `job.rs`. One that can't
//! be answered at once goes on in `exchange.rs`.

mod arrival;
mod budget;
mod client;
mod closing;
#[expect(clippy::module_inception, reason = "the file is named after its type")]
mod connection;
mod context;
mod count;
mod exchange;
mod http1;
mod job;
mod limit;
mod output;
mod pipe;
mod protocol;
mod refusal;
pub(crate) mod rejections;
mod remains;
mod schedule;
mod site;
mod source;
mod spares;
pub(crate) mod spread;
mod subscribers;
mod summary;
mod timers;
mod warnings;

pub(crate) use budget::ALLOWANCE;
pub(crate) use client::Client;
pub(crate) use closing::{LINGER_AFTER_ANSWER, LINGER_AFTER_REFUSAL};
pub(crate) use connection::Connection;
pub(crate) use context::{Context, Link, Workspace};
pub(crate) use count::OpenListener;
pub(crate) use exchange::{Exchange, Need};
pub(crate) use http1::TIME_FOR_HEAD;
pub(crate) use job::{Continuation, Job, JobId, Outcome, SMALL_BODY};
pub(crate) use output::Output;
pub(crate) use pipe::Pipe;
pub(crate) use protocol::{
    CLOSE, CONTINUE, Leftover, Protocol, Protocols, Step, Upgraded, WAIT, YIELD, upgrade_body,
};
pub(crate) use remains::Remains;
pub(crate) use schedule::Schedule;
pub(crate) use site::{Builtin, Site, SiteSetup};
pub(crate) use source::Part;
pub(crate) use summary::Summary;
pub(crate) use timers::{Pace, Timer};
pub(crate) use warnings::Warnings;
