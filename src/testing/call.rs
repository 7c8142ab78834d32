//! One request of a test client, on a connection in memory and an event loop of its own.
//!
//! The test's thread drives the loop, and runs handlers too, so that they see its thread-locals. A job
//! gets another thread only if the loop must go on meanwhile: to time it out, or to move its body.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use http::Extensions;

use super::wire;
use crate::config::Limits;
use crate::connection::{Connection, Job, Site};
use crate::lifecycle::WorkKind;
use crate::os::Accepted;
use crate::os::memory::{Port, Remote};
use crate::runtime::threadless::{Begun, Run, Threadless};
use crate::runtime::{PoolLimits, Runtime, Scheduler, Task};
use crate::server::Frontend;

/// How often the loop looks for news while it waits for another thread.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

type Finished = (Run, <Connection as Task>::Output);

pub(super) struct Call {
    site: Arc<Site>,
    runtime: Arc<Runtime<Connection>>,
    driver: Threadless<Connection>,
    client: Remote,
    /// They can't travel as bytes, so the request gets them just before its handler runs.
    extensions: Extensions,
    /// How many jobs run on other threads.
    jobs_away: usize,
    /// Whether the handler is one of them. If so, it is the only one.
    is_handler_away: bool,
    finished: (Sender<Finished>, Receiver<Finished>),
}

impl Call {
    /// Returns the response, unless it was cut. Of a subscription it has what had been sent when the
    /// server had nothing more to do.
    pub fn make(
        site: &Arc<Site>,
        peer: Option<SocketAddr>,
        request: http::Request<Vec<u8>>,
    ) -> Option<http::Response<Vec<u8>>> {
        let (mut head, body) = request.into_parts();
        let mut call = Self::connect(site, peer, std::mem::take(&mut head.extensions));
        call.client.send(&wire::encode(&mut head, &body));

        let mut received = Vec::new();
        let (response, is_unfinished) = loop {
            call.run_until_idle(&mut received);
            // Once there is a response, a handler that still runs has timed out.
            if call.jobs_away == usize::from(call.is_handler_away)
                && !received.is_empty()
                && let Some((response, is_unfinished)) = wire::decode(&received, &head.method)
                && !(is_unfinished && call.is_sending())
            {
                break (response, is_unfinished);
            }
            assert!(call.jobs_away > 0 || call.is_open(), "the server closed without a response");
            call.await_news();
        };
        let progress = call.client.progress();
        let is_cut = progress.is_reset || (is_unfinished && progress.has_output_ended);
        if call.is_handler_away {
            thread::spawn(|| call.close());
        } else {
            call.close();
        }
        (!is_cut).then_some(response)
    }

    fn connect(site: &Arc<Site>, peer: Option<SocketAddr>, extensions: Extensions) -> Self {
        let (now, Limits { workers, reserve, queued, long_queue, .. }) =
            (Instant::now(), site.limits);
        let pool = PoolLimits { loops: 1, workers, reserve, queued, long_queue, cpus: 2 };
        let (listener, port) = Port::open();
        let Frontend { site, runtime } =
            Frontend::new(vec![listener], site.clone(), Scheduler::new(pool, now))
                .expect("a listener in memory can be served");
        let mut driver = Threadless::new(runtime.clone(), now);
        let (socket, client) =
            Remote::pair(Port::DESCRIPTOR + 1, usize::MAX, Waker::noop().clone());
        let event =
            port.connect(Accepted { socket, peer, past: None }).expect("the listener is open");
        driver.report(Port::DESCRIPTOR, event);
        let finished = unbounded();
        Self {
            site,
            runtime,
            driver,
            client,
            extensions,
            jobs_away: 0,
            is_handler_away: false,
            finished,
        }
    }

    fn is_open(&self) -> bool {
        !self.client.progress().is_closed
    }

    /// Whether the server has a response under way that is to end by itself, as a finite event stream is.
    fn is_sending(&self) -> bool {
        let mut work = Vec::new();
        self.runtime.loops()[0]
            .for_each_connection(|_, connection| connection.list_work(&mut work));
        work.iter().any(|summary| summary.kind == WorkKind::Sending)
    }

    /// Does all that can be done now, and appends what the server writes to `received`.
    fn run_until_idle(&mut self, received: &mut Vec<u8>) {
        loop {
            let output = self.client.take(usize::MAX);
            self.client.acknowledge(output.len());
            received.extend(output);
            if let Some(event) = self.client.take_event() {
                self.driver.report(self.client.descriptor(), event);
            }
            let now = Instant::now();
            let begun = if self.driver.next_round(0, now) == Some(now) {
                self.driver.round(0, now)
            } else if let Some(begun) = self.driver.start_job(now) {
                Some(begun)
            } else {
                return;
            };
            self.run_jobs(begun);
        }
    }

    /// Runs or starts a job, and each inline job that its round goes on to.
    fn run_jobs(&mut self, mut next: Option<Begun<Connection>>) {
        while let Some(Begun { job: (id, mut job), waited, run }) = next {
            let needs_the_loop = match &mut job {
                Job::Handle { call, endpoint, .. } => {
                    call.request.extensions_mut().extend(std::mem::take(&mut self.extensions));
                    let limits = self.site.routes().expect("it was routed").limits(*endpoint);
                    self.is_handler_away = limits.timeout.is_some() || limits.upload.is_some();
                    self.is_handler_away
                }
                Job::Continue(work) => !work.may_run_inline(),
            };
            if needs_the_loop {
                next = self.driver.take_role(&run, Instant::now());
                let (runtime, finished) = (self.runtime.clone(), self.finished.0.clone());
                thread::spawn(move || _ = finished.send((run, runtime.run((id, job), waited))));
                self.jobs_away += 1;
            } else {
                let output = self.runtime.run((id, job), waited);
                next = self.driver.finish(run, output, Instant::now());
            }
        }
    }

    fn await_news(&mut self) {
        if let Ok((run, output)) = self.finished.1.recv_timeout(POLL_INTERVAL) {
            self.jobs_away -= 1;
            self.is_handler_away = false;
            let next = self.driver.finish(run, output, Instant::now());
            self.run_jobs(next);
        }
    }

    /// Leaves, and waits until the server has dropped the app's values and told its callbacks.
    fn close(mut self) {
        self.client.reset();
        self.run_until_idle(&mut Vec::new());
        while self.is_open() {
            self.await_news();
            self.run_until_idle(&mut Vec::new());
        }
        self.driver.stop();
    }
}
