//! From the first byte of a request to the call of its handler.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{CROWDED, Call, Next, Scratch, Session, Stage, Step};
use crate::lifecycle::State;
use crate::message::{Peer, Rejection, Request, RouteInfo};
use crate::proto::Wait;
use crate::router::Table;
use crate::server::builtin::Answer;
use crate::server::link::Link;
use crate::server::shared::Shared;

const STARTING: Rejection = Rejection::unavailable("the server is starting");
const MANY_WATCHERS: Rejection =
    Rejection::unavailable("half of the connections are watching readiness already");

struct LinkPeer(Arc<Link>, Arc<OnceLock<Table>>, usize);

impl Peer for LinkPeer {
    fn addr(&self) -> Option<SocketAddr> {
        Some(self.0.addr())
    }
    fn local_addr(&self) -> Option<SocketAddr> {
        self.0.local_addr()
    }
    fn left(&self) -> bool {
        self.0.left()
    }
    fn deadline(&self) -> Option<Instant> {
        self.0.deadline()
    }
    fn is_trusted_proxy(&self, _: Option<IpAddr>) -> bool {
        false
    }
    fn body_limit(&self) -> u64 {
        self.2 as u64
    }
    fn route(&self, index: usize) -> &RouteInfo {
        self.1.get().expect("it was routed").route(index)
    }
}

impl Session {
    pub(super) fn await_head(&mut self, server: &Shared, scratch: &mut Scratch) -> Step {
        match self.http.head() {
            Ok(Some(head)) => self.route(
                Request::new(
                    head,
                    Some(Arc::new(LinkPeer(
                        self.link.clone(),
                        server.routes.clone(),
                        server.limits.body,
                    ))),
                ),
                server,
            ),
            Ok(None) => self.await_input(server, scratch),
            Err(rejection) => self.reject(rejection, server),
        }
    }

    fn route(&mut self, mut request: Request, server: &Shared) -> Step {
        let door = self.link.door;
        let crowded = self.surplus.is_some_and(|room| server.open(door) > room);
        if self.surplus.is_some() {
            self.http.close_after_response();
        }
        if !self.cover_input(server) {
            return self.reject_for_memory(server);
        }
        match server.builtins.answer(&request, door, server) {
            Some(Answer::Now(response)) => return self.answer(response),
            Some(Answer::WithReport) => return self.proceed(Stage::AwaitingReport),
            Some(Answer::Watch) if crowded => return self.reject(CROWDED, server),
            Some(Answer::Watch) => return self.watch(server),
            None => {}
        }

        let state = server.life.state();
        server.view.request_arrived(Instant::now());
        let Some(routes) = server.routes.get().filter(|_| state > State::Starting) else {
            return self.reject(STARTING, server);
        };
        if crowded {
            return self.reject(CROWDED, server);
        }
        let endpoint = routes.find(&mut request);
        server.meter.start(&mut self.stopwatch, endpoint);
        let upload = routes.limits(endpoint).upload;
        if let Err(rejection) = self.http.expect_body(upload.unwrap_or(server.limits.body as u64)) {
            return self.reject(rejection, server);
        }
        let call = Box::new(Call { request, endpoint, streamed: upload.is_some() });
        if call.streamed || self.http.has_whole_request() {
            self.pause(Stage::Called(call), Next::Work)
        } else {
            self.proceed(Stage::Gathering(call))
        }
    }

    fn watch(&mut self, server: &Shared) -> Step {
        self.watching = server.place_for_watcher(self.link.door);
        if self.watching.is_none() {
            self.http.close_after_response();
            return self.reject(MANY_WATCHERS, server);
        }
        self.answer(server.builtins.watch(server))
    }

    pub(super) fn gather(
        &mut self,
        mut call: Box<Call>,
        server: &Shared,
        scratch: &mut Scratch,
    ) -> Step {
        match self.http.gather() {
            Ok(Some(body)) if self.cover_input(server) => {
                call.request.set_body(body);
                self.pause(Stage::Called(call), Next::Work)
            }
            Ok(Some(_)) => self.reject_for_memory(server),
            Ok(None) => {
                if let Some(invitation) = self.http.invitation() {
                    self.link.outbox().bytes.extend_from_slice(invitation);
                }
                self.stage = Stage::Gathering(call);
                self.await_input(server, scratch)
            }
            Err(rejection) => self.reject(rejection, server),
        }
    }

    /// Reads more, or decides how long to wait for it.
    fn await_input(&mut self, server: &Shared, scratch: &mut Scratch) -> Step {
        // A client that reads nothing is not read from either.
        self.flush(server)?;
        if !self.cover_input(server) {
            return self.reject_for_memory(server);
        }
        if self.link.is_readable() && self.read_request(scratch) {
            return Step::Continue(());
        }
        let (door, now) = (self.link.door, Instant::now());
        let window = |since| server.idle_deadline(door, since);
        match self.http.wait(&server.limits.timeouts, Some(&window), now) {
            // That was a buffer full of blank lines.
            Wait::Until(_) if self.link.is_readable() => Step::Continue(()),
            Wait::Until(deadline) => Step::Break(Next::Wait(Some(deadline))),
            // A request may have come since the last event.
            Wait::Close if !self.link.is_read_closed() && self.read_request(scratch) => {
                Step::Continue(())
            }
            Wait::Close => self.begin_closing(None, now),
            Wait::Reject(rejection) => self.reject(rejection, server),
        }
    }

    fn cover_input(&mut self, server: &Shared) -> bool {
        server.budget.cover(&mut self.charge, self.http.buffered())
    }

    /// Reads once. Returns whether that brought bytes of a request.
    pub(super) fn read_request(&mut self, scratch: &mut Scratch) -> bool {
        let Some(bytes) = self.link.read(&mut scratch.buffer) else { return false };
        self.http.receive(bytes);
        let begun = !bytes.is_empty() && !self.http.is_idle();
        if begun {
            // A drain may be cut before this turn has ended, and must count the request as lost.
            self.link.under_way.store(true, Relaxed);
        }
        begun
    }
}
