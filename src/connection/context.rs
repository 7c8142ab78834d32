//! All that a protocol can do in its connection's turn.

use std::fmt::Display;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::budget::Charge;
use super::client::Client;
use super::closing::Closing;
use super::connection::{Connection, Speaking};
use super::http1::{Http1, Idle};
use super::job::{Continuation, Job, JobId};
use super::output::Output;
use super::protocol::{CLOSE, CONTINUE, Leftover, Protocol, Step, WAIT};
use super::schedule::Schedule;
use super::site::Site;
use super::spares::Spares;
use super::summary::Summary;
use super::timers::{Timer, Timers};
use crate::app::{Peer, Rejection};
use crate::lifecycle::{ArrivalFilter, WorkKind};
use crate::os::Transport;
use crate::runtime::{Class, ConcurrencyLimit, Place, Ticket, Turn};

/// The most that is read from a socket at once.
const READ_SIZE: usize = 64 << 10;

pub(crate) struct Context<'a, 'turn> {
    pub site: &'a Site,
    pub(super) link: &'a mut Link,
    scratch: &'a mut Scratch,
    turn: &'a mut Turn<'turn, Connection>,
    /// The protocol that takes over when this step has ended.
    successor: Option<Speaking>,
}

/// The part of a connection that stays the same from one protocol to the next.
pub(crate) struct Link {
    pub(super) transport: Transport,
    pub(super) client: Arc<Client>,
    pub(super) timers: Timers,
    pub(super) charge: Charge,
    pub(super) leftovers: Vec<Box<dyn Leftover>>,
    /// When the connection was accepted.
    opened: Instant,
    /// Its place in `0.0..1.0` among those that were opened with it, so that they don't retire as one.
    position: f32,
    last_job_id: JobId,
    /// If the connection was let in over the limit: how many connections there was room for.
    surplus_over: Option<usize>,
    /// Set once all that the client has yet to take belongs to a subscription.
    subscription: Option<Schedule>,
    /// What the client had acknowledged at the last [`Timer::PeerCheck`], if more was waiting then.
    stuck_at: Option<u64>,
}

/// What the connections of one event loop share, under that loop's lock.
pub(crate) struct Workspace {
    site: Arc<Site>,
    scratch: Scratch,
}

struct Scratch {
    /// Connections borrow this to read into, and so hold no buffer while they wait.
    read_buffer: Box<[u8]>,
    date: DateCache,
    spares: Spares,
    arrivals: ArrivalFilter,
}

/// The value of the `Date` header, which is formatted once a second.
#[derive(Default)]
struct DateCache {
    text: String,
    expires: Option<Instant>,
}

impl DateCache {
    #[cold]
    fn renew(&mut self, now: Instant) {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.text = httpdate::fmt_http_date(UNIX_EPOCH + since_epoch);
        let into_second = Duration::from_nanos(since_epoch.subsec_nanos().into());
        self.expires = Some(now + (Duration::from_secs(1) - into_second));
    }
}

impl Workspace {
    pub fn new(site: Arc<Site>) -> Self {
        let read_buffer = vec![0; READ_SIZE].into();
        Self {
            site,
            scratch: Scratch {
                read_buffer,
                date: DateCache::default(),
                spares: Spares::default(),
                arrivals: ArrivalFilter::default(),
            },
        }
    }
}

impl Link {
    pub(super) fn new(
        transport: Transport,
        client: Arc<Client>,
        position: f32,
        surplus_over: Option<usize>,
        now: Instant,
    ) -> Self {
        Self {
            transport,
            client,
            timers: Timers::default(),
            charge: Charge::default(),
            leftovers: Vec::new(),
            opened: now,
            position,
            last_job_id: JobId::default(),
            surplus_over,
            subscription: None,
            stuck_at: None,
        }
    }

    pub fn opened(&self) -> Instant {
        self.opened
    }

    /// What the connection holds apart from its protocol.
    pub(super) fn memory(&self) -> usize {
        self.transport.memory() + self.leftovers.iter().map(|it| it.memory()).sum::<usize>()
    }

    /// Describes something on this connection that is no request, or not yet a whole head.
    pub fn summary(&self, kind: WorkKind, since: Instant) -> Summary {
        Summary::new(kind, since, self.client.addr())
    }

    /// Describes a connection that has no request. A small response ends its request as soon as it is
    /// buffered, and may then stay in the buffer or in the kernel.
    pub fn summary_between_requests(&self, has_output: bool, since: Instant) -> Summary {
        match self.subscription {
            Some(schedule) => self.summary(schedule.work_kind(), since),
            None if has_output => self.summary(WorkKind::Sending, since),
            None => Summary {
                delivery: Some(self.transport.delivery_check()),
                ..self.summary(WorkKind::Idle, since)
            },
        }
    }
}

/// The turn, and the client.
impl<'a, 'turn> Context<'a, 'turn> {
    pub(super) fn new(
        link: &'a mut Link,
        Workspace { site, scratch }: &'a mut Workspace,
        turn: &'a mut Turn<'turn, Connection>,
    ) -> Self {
        Self { site, link, scratch, turn, successor: None }
    }

    pub fn now(&self) -> Instant {
        self.turn.now()
    }

    pub(super) fn loop_index(&self) -> usize {
        self.turn.loop_index()
    }

    /// Returns a waker that gives this connection a turn. It allocates, so keep it.
    pub fn waker(&self) -> Waker {
        self.turn.waker()
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.link.client
    }

    pub fn link(&self) -> &Link {
        self.link
    }

    /// Tells the lifecycle that a request has come on this connection.
    #[inline]
    pub(super) fn count_as_traffic(&mut self) {
        let peer = self.link.client.addr().map(|addr| addr.ip());
        self.site.shutdown.request_arrived(peer, self.now(), &mut self.scratch.arrivals);
    }

    pub(super) fn spares(&mut self) -> &mut Spares {
        &mut self.scratch.spares
    }

    #[inline]
    pub fn date(&mut self) -> &str {
        let (now, date) = (self.now(), &mut self.scratch.date);
        if date.expires.is_none_or(|expires| now >= expires) {
            date.renew(now);
        }
        &date.text
    }

    /// Logs something that this client has caused, unless that cause was logged lately. The line ends
    /// with `before_client`, such as `"400 to "`, and the client's address.
    pub fn warn(&self, cause: &'static str, before_client: impl Display) {
        self.site.warnings.warn(
            cause,
            format_args!("{before_client}{}", self.link.client),
            self.now(),
        );
    }

    /// Whether the connection was let in over the limit. It serves one request at most.
    pub fn is_surplus(&self) -> bool {
        self.link.surplus_over.is_some()
    }

    /// Whether the connection is still over the limit, so that only a probe may be answered on it.
    pub(super) fn is_only_for_probes(&self) -> bool {
        self.link.surplus_over.is_some_and(|room| self.site.connections.open() > room)
    }

    /// Whether the client should be told to open a new connection for its next request.
    #[inline]
    pub fn is_retiring(&self) -> bool {
        self.site.shutdown.must_close_after_response() || self.is_too_old()
    }

    #[inline]
    pub(super) fn is_too_old(&self) -> bool {
        let link = &self.link;
        let is_old =
            |age: Duration| self.now() >= link.opened + age.mul_f32(0.9 + 0.2 * link.position);
        self.site.limits.connection_age.is_some_and(is_old)
    }
}

/// Reading and writing.
impl Context<'_, '_> {
    pub fn transport(&mut self) -> &mut Transport {
        &mut self.link.transport
    }

    /// Reads what has come, or returns `None` if nothing has. An empty slice is the end of the input.
    #[inline]
    pub fn read(&mut self) -> Option<&[u8]> {
        self.read_at_most(READ_SIZE)
    }

    #[inline]
    pub fn read_at_most(&mut self, most: usize) -> Option<&[u8]> {
        self.link.transport.read(&mut self.scratch.read_buffer[..most.min(READ_SIZE)])
    }

    /// Writes what the transport takes. Returns whether nothing is left.
    #[inline]
    pub fn try_flush(&mut self, output: &mut Output) -> bool {
        if output.is_empty() {
            // A buffer that was taken and not used goes back, or an idle connection would keep it.
            return output.capacity() == 0 || output.flush(&mut self.link.transport);
        }
        let is_flushed = output.flush(&mut self.link.transport);
        if is_flushed {
            self.stop_timer(Timer::Delivery);
        }
        is_flushed
    }

    /// Empties `output`, or ends the turn until the client has read.
    #[inline]
    pub fn flush(&mut self, output: &mut Output) -> Step {
        if self.try_flush(output) { CONTINUE } else { self.await_delivery() }
    }

    /// Waits for a client that has bytes to take, and gives up on one that has stopped taking them.
    pub fn await_delivery(&mut self) -> Step {
        let delivered = self.link.transport.delivered();
        if self.has_stalled(Timer::Delivery, delivered, self.site.limits.timeouts.stall) {
            self.give_up_on_client();
        }
        if self.link.transport.is_broken() { CLOSE } else { WAIT }
    }

    /// Finds the dead client of an event stream. Events and heartbeats are small, so the kernel would
    /// take them for hours without complaint. A dead client shows only in that it acknowledges none.
    pub(super) fn check_peer(&mut self) {
        let timeout = self.site.limits.timeouts.stall;
        if self.has_expired(Timer::PeerCheck, timeout) {
            let transport = &self.link.transport;
            let stuck_at = (transport.undelivered() > 0).then(|| transport.delivered());
            if std::mem::replace(&mut self.link.stuck_at, stuck_at) == stuck_at
                && stuck_at.is_some()
            {
                self.give_up_on_client();
            }
            self.has_expired(Timer::PeerCheck, timeout);
        }
    }

    fn give_up_on_client(&mut self) {
        self.warn("a client has stopped reading its response", "");
        self.link.transport.abort();
    }
}

/// Timers. `timers.rs` says when they start and stop.
impl Context<'_, '_> {
    /// Whether `timer` has run for `timeout`.
    #[inline]
    pub fn has_expired(&mut self, timer: Timer, timeout: Duration) -> bool {
        self.has_stalled(timer, 0, timeout)
    }

    /// Like [`Self::has_expired`], for a timer that progress renews. `moved` is a running total of bytes.
    #[inline]
    pub fn has_stalled(&mut self, timer: Timer, moved: u64, timeout: Duration) -> bool {
        let now = self.now();
        self.link.timers.has_stalled(timer, moved, timeout, now)
    }

    /// Whether `deadline` has come. If not, the connection gets a turn then.
    #[inline]
    pub fn is_past(&mut self, timer: Timer, deadline: Instant) -> bool {
        let now = self.now();
        if now < deadline {
            self.link.timers.wake_at(timer, deadline, now);
        } else {
            timer.mark_expired();
        }
        now >= deadline
    }

    pub fn stop_timer(&mut self, timer: Timer) {
        self.link.timers.stop(timer);
    }

    /// Says whether all that the client has yet to take belongs to a subscription. If so, the
    /// connection ends by that one's schedule: it holds up no drain, and is no loss.
    pub fn set_subscription(&mut self, schedule: Option<Schedule>) {
        self.link.subscription = schedule;
    }

    /// Whether the client of that subscription has had its time to take the end.
    pub(super) fn is_subscription_overdue(&mut self) -> bool {
        let Some(mut schedule) = self.link.subscription else { return false };
        let is_overdue = schedule.is_overdue(self);
        self.link.subscription = Some(schedule);
        is_overdue
    }
}

/// Memory. Whatever was reserved, the connection is charged what it holds at the end of its turn.
impl Context<'_, '_> {
    /// Whether the budget lets the protocol hold `bytes` in all.
    #[inline]
    pub fn may_hold(&mut self, bytes: usize) -> bool {
        let held = bytes + self.link.memory();
        self.site.budget.reserve(&mut self.link.charge, held)
    }

    /// Whether the budget lets the connection hold `bytes` more than it does.
    pub fn may_grow(&mut self, bytes: usize) -> bool {
        let held = bytes + self.link.charge.held();
        self.site.budget.reserve(&mut self.link.charge, held)
    }
}

/// Jobs.
impl Context<'_, '_> {
    /// An id under which one part of the connection starts its jobs, one at a time.
    pub(super) fn new_job_id(&mut self) -> JobId {
        self.link.last_job_id = self.link.last_job_id.next();
        self.link.last_job_id
    }

    /// Has a job run inline if it may, and otherwise queues it. Returns a ticket if it waits in the queue.
    #[inline(always)]
    pub(super) fn start_job(&mut self, id: JobId, job: Job, class: Class) -> Option<Ticket> {
        if self.turn.may_run_inline(class) {
            self.turn.run_inline((id, job), class);
            return None;
        }
        self.turn.submit((id, job), class, &[])
    }

    /// Whether a job runs as soon as this step has ended. Another turn follows within a few
    /// milliseconds, even if the job blocks, so output may be held back to share a write.
    pub fn has_inline_job(&self) -> bool {
        self.turn.has_inline_job()
    }

    /// Queues a job, and returns its ticket unless it is refused. Under concurrency `limits` it has a
    /// place too, which is to be kept for as long as its request counts.
    pub(super) fn submit(
        &mut self,
        id: JobId,
        job: Job,
        class: Class,
        limits: &[ConcurrencyLimit],
    ) -> (Option<Ticket>, Option<Place>) {
        let ticket = self.turn.submit((id, job), class, limits);
        (ticket, ticket.filter(|_| !limits.is_empty()).map(|ticket| self.turn.place(ticket)))
    }

    /// Starts the next part of work that has begun. It comes back as the job's outcome. Returns a ticket
    /// if it waits in the queue.
    pub fn continue_with(&mut self, id: JobId, work: Box<dyn Continuation>) -> Option<Ticket> {
        let is_paced_by_client = work.is_paced_by_client();
        let class = Class { route: id.route, is_continuation: true, is_paced_by_client };
        if work.may_run_inline() {
            return self.start_job(id, Job::Continue(work), class);
        }
        self.turn.submit((id, Job::Continue(work)), class, &[])
    }

    /// Takes a job out of the queue, unless it has begun.
    pub(super) fn withdraw(&mut self, ticket: Ticket, client_gave_up: bool) -> Option<Job> {
        self.turn.withdraw(ticket, client_gave_up).map(|(_, job)| job)
    }

    /// Keeps the connection until `leftover` is done, unless it is done at once.
    pub fn finish_later(&mut self, leftover: Box<dyn Leftover>) {
        let unfinished = leftover.advance(None, self);
        self.link.leftovers.extend(unfinished);
    }

    pub fn leftovers(&self) -> usize {
        self.link.leftovers.len()
    }
}

/// Changes of protocol. Each takes effect when the step has ended.
impl Context<'_, '_> {
    pub fn switch_to(&mut self, protocol: Box<dyn Protocol>) -> Step {
        self.successor = Some(Speaking::Other(protocol));
        CONTINUE
    }

    pub fn switch_to_http1(&mut self) -> Step {
        self.successor = Some(Speaking::Idle(Idle::default()));
        CONTINUE
    }

    /// Refuses, in HTTP/1, the request that begins with `received`, and then closes.
    pub fn refuse_in_http1(&mut self, rejection: Rejection, received: &[u8]) -> Step {
        self.successor = Some(Speaking::Http1(Http1::refusing(rejection, received, self)));
        CONTINUE
    }

    /// Closes without destroying what was written. The client counts as having stopped sending after
    /// a silence of `timeout`.
    pub fn linger(&mut self, timeout: Duration) -> Step {
        match Closing::begin(timeout, self) {
            Some(closing) => self.switch_to(Box::new(closing)),
            None => CLOSE,
        }
    }

    pub(super) fn take_successor(&mut self) -> Option<Speaking> {
        self.successor.take()
    }
}
