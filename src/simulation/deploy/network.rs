//! TCP between the clients and the instances: delays, split writes, full buffers, closes and resets.
//! It also notes when each byte of a call passes the server's socket.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::Wake;

use super::Time;
use super::app::Route;
use super::reader::AnswerReader;
use super::record::Outcome;
use super::scenario::{Client, Reading, Sending};
use super::world::{Event, World};
use crate::os::memory::Remote;
use crate::sync::lock;

/// What a client that has stopped reading still takes.
const LAST_READ: usize = 300;

/// What a connection may hold without a charge, as `docs/limits.md` says.
const ALLOWANCE: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Network {
    connections: Vec<Connection>,
    /// The connections that a server has used since they were last looked at.
    used: Arc<Mutex<Vec<usize>>>,
}

struct Connection {
    instance: usize,
    client: Client,
    /// `None` until the server's kernel has the connection.
    remote: Option<Remote>,
    /// The calls that have no outcome yet.
    pending: VecDeque<Span>,
    last_call: Option<usize>,
    reader: AnswerReader,
    /// How many bytes the client has sent, how many of those have arrived, and how many it has taken.
    sent: usize,
    arrived: usize,
    taken: usize,
    next_read: Time,
    client_closed: Option<Time>,
    server_closed: Option<Time>,
    is_end_on_its_way: bool,
}

/// Where a call's request lies among the bytes that its client has sent.
struct Span {
    call: usize,
    start: usize,
    head_end: usize,
    end: usize,
    /// How much the client had taken when it sent this.
    taken_before: usize,
}

pub(super) enum Packet {
    Connect(SocketAddr),
    Request(Vec<u8>),
    Acknowledge(usize),
    ClientClose,
    ClientReset,
    Refusal,
    Answer(Vec<u8>),
    /// The server's close or its reset.
    End,
    /// This is no packet: a slow client is ready for more.
    ReadAgain,
}

struct UseWaker {
    connection: usize,
    used: Arc<Mutex<Vec<usize>>>,
}

impl Wake for UseWaker {
    fn wake(self: Arc<Self>) {
        let mut used = lock(&self.used);
        if used.last() != Some(&self.connection) {
            used.push(self.connection);
        }
    }
}

impl Network {
    /// Whether it is open as far as its client knows.
    pub fn is_open(&self, connection: usize) -> bool {
        self.connections[connection].client_closed.is_none()
    }

    pub fn instance(&self, connection: usize) -> usize {
        self.connections[connection].instance
    }

    pub fn last_call(&self, connection: usize) -> Option<usize> {
        self.connections[connection].last_call
    }
}

/// The client's end.
impl World<'_> {
    pub fn connect(&mut self, instance: usize, client: Client, peer: SocketAddr) -> usize {
        self.network.connections.push(Connection {
            instance,
            client,
            remote: None,
            pending: VecDeque::new(),
            last_call: None,
            reader: AnswerReader::default(),
            sent: 0,
            arrived: 0,
            taken: 0,
            next_read: Time::ZERO,
            client_closed: None,
            server_closed: None,
            is_end_on_its_way: false,
        });
        let id = self.network.connections.len() - 1;
        self.transmit(id, Packet::Connect(peer));
        id
    }

    pub fn send_request(&mut self, id: usize, call: usize, head: String, body: usize) {
        let connection = &mut self.network.connections[id];
        let (start, Client { sending, delay, .. }) = (connection.sent, connection.client);
        let (head_end, taken_before) = (start + head.len(), connection.taken);
        connection.sent = head_end + body;
        connection.pending.push_back(Span {
            call,
            start,
            head_end,
            end: head_end + body,
            taken_before,
        });
        connection.last_call = Some(call);

        let mut request = [head.into_bytes(), vec![0; body]].concat();
        match sending {
            Sending::AtOnce => self.transmit(id, Packet::Request(request)),
            Sending::Stalls { tenths: 0 } => {}
            Sending::Stalls { tenths } => {
                request.truncate(request.len() * tenths / 10);
                self.transmit(id, Packet::Request(request));
            }
            Sending::Split { pieces, pause } => {
                for (piece, before) in request.chunks(request.len().div_ceil(pieces)).zip(0..) {
                    let packet = Packet::Request(piece.into());
                    self.after(delay + pause * before, Event::Network(id, packet));
                }
            }
        }
    }

    /// The client closes, and its calls that have no outcome yet get this one.
    pub fn hang_up(&mut self, id: usize, outcome: fn() -> Outcome) {
        let connection = &mut self.network.connections[id];
        if connection.client_closed.is_some() {
            return;
        }
        connection.client_closed = Some(self.now);
        let (pending, closed) = (std::mem::take(&mut connection.pending), connection.server_closed);
        let has_unread = connection.client.reading != Reading::AtOnce;
        let resets = !pending.is_empty() && (connection.client.resets || has_unread);
        self.transmit(id, if resets { Packet::ClientReset } else { Packet::ClientClose });
        for Span { call, .. } in pending {
            self.calls[call].closed = closed;
            self.call_ended(call, outcome());
        }
    }

    fn receive(&mut self, id: usize, mut bytes: &[u8]) {
        if !self.network.is_open(id) {
            return self.transmit(id, Packet::ClientReset);
        }
        self.transmit(id, Packet::Acknowledge(bytes.len()));
        while !bytes.is_empty() {
            let connection = &mut self.network.connections[id];
            let call = connection.pending.front().expect("an answer has a request").call;
            self.calls[call].answered.get_or_insert(self.now - connection.client.delay);
            let Some(answer) = connection.reader.read(&mut bytes) else { return };
            let span = connection.pending.pop_front();
            // A client that is answered before it has sent everything can't use the connection again.
            let was_whole = span.is_some_and(|span| span.end <= connection.arrived);
            let (is_idle, closes) = (connection.pending.is_empty(), answer.closes || !was_whole);
            self.call_ended(call, Outcome::Answered(answer));
            if closes {
                assert!(bytes.is_empty(), "something follows the last answer");
                self.hang_up(id, || Outcome::Cut);
            } else if is_idle {
                self.keep_connection(id, call);
            }
        }
    }
}

/// The way between, and the server's end.
impl World<'_> {
    fn transmit(&mut self, id: usize, packet: Packet) {
        self.after(self.network.connections[id].client.delay, Event::Network(id, packet));
    }

    pub fn deliver(&mut self, id: usize, packet: Packet) {
        let connection = &mut self.network.connections[id];
        match (packet, &connection.remote) {
            (Packet::Connect(peer), _) => return self.reach_listener(id, peer),
            (Packet::Refusal, _) => return self.hang_up(id, || Outcome::ConnectionRefused),
            (Packet::Answer(bytes), _) => return self.receive(id, &bytes),
            (Packet::End, _) => return self.hang_up(id, || Outcome::Cut),
            (_, None) | (Packet::ReadAgain, _) => {}
            (Packet::Acknowledge(bytes), Some(remote)) => remote.acknowledge(bytes),
            (Packet::ClientClose, Some(remote)) => remote.close_write(),
            (Packet::ClientReset, Some(remote)) => remote.reset(),
            (Packet::Request(bytes), Some(remote)) => {
                let sent_at = self.now - connection.client.delay;
                if connection.client_closed.is_some_and(|closed| closed <= sent_at) {
                    return;
                }
                remote.send(&bytes);
                connection.arrived += bytes.len();
                for span in &connection.pending {
                    let call = &mut self.calls[span.call];
                    let when_past = |offset| (connection.arrived >= offset).then_some(self.now);
                    call.first_arrived = call.first_arrived.or(when_past(span.start + 1));
                    call.head_arrived = call.head_arrived.or(when_past(span.head_end));
                    call.arrived = call.arrived.or(when_past(span.end));
                }
            }
        }
        let (instance, Some(remote)) = (connection.instance, &connection.remote) else { return };
        if self.instances[instance].process.as_mut().is_some_and(|it| it.notice(remote)) {
            self.wake(instance);
        }
        self.look_at(id);
    }

    fn reach_listener(&mut self, id: usize, peer: SocketAddr) {
        let waker = Arc::new(UseWaker { connection: id, used: self.network.used.clone() }).into();
        let Connection { instance, client, remote, .. } = &mut self.network.connections[id];
        let (instance, process) = (*instance, self.instances[*instance].process.as_mut());
        *remote = process.and_then(|process| process.connect(peer, client.send_buffer, waker));
        if remote.is_some() { self.wake(instance) } else { self.transmit(id, Packet::Refusal) }
    }

    /// Looks at each connection that a server has used.
    pub fn notice_servers(&mut self) {
        let used = std::mem::take(&mut *lock(&self.network.used));
        used.into_iter().for_each(|id| self.look_at(id));
    }

    /// Notes what the server has read, and sends on as much of its output as the client takes.
    fn look_at(&mut self, id: usize) {
        let (now, connection) = (self.now, &mut self.network.connections[id]);
        let Some(remote) = connection.remote.as_ref().filter(|_| !connection.is_end_on_its_way)
        else {
            return;
        };
        let progress = remote.progress();
        for span in &connection.pending {
            let is_upload = connection.client.route == Route::Upload;
            if progress.read >= if is_upload { span.head_end } else { span.end } {
                self.calls[span.call].read.get_or_insert(now);
            }
        }
        if let Some(span) = connection.pending.front()
            && progress.written > span.taken_before
            && !self.calls[span.call].is_pipelined
        {
            self.calls[span.call].answered.get_or_insert(now);
        }
        if progress.has_output_ended {
            connection.server_closed.get_or_insert(now);
        }

        let (most, pause) = match connection.client.reading {
            Reading::AtOnce => (usize::MAX, None),
            Reading::Slowly { .. } if now < connection.next_read => (0, None),
            Reading::Slowly { bytes, pause } => (bytes, Some(pause)),
            Reading::Stalls => (LAST_READ - connection.taken, None),
        };
        let bytes = remote.take(most);
        connection.taken += bytes.len();
        let has_ended = progress.is_reset
            || (progress.has_output_ended && connection.taken == progress.written);
        connection.is_end_on_its_way = has_ended;
        if !bytes.is_empty() {
            if let Some(pause) = pause {
                connection.next_read = now + pause;
                self.after(pause, Event::Network(id, Packet::ReadAgain));
            }
            self.transmit(id, Packet::Answer(bytes));
        }
        if has_ended {
            self.transmit(id, Packet::End);
        }
    }

    /// An instance's host has gone, with all that its kernel had yet to send.
    pub fn disconnect(&mut self, instance: usize) {
        for connection in self.network.connections.iter().filter(|it| it.instance == instance) {
            connection.remote.iter().for_each(Remote::reset);
        }
        (0..self.network.connections.len()).for_each(|id| self.look_at(id));
    }

    /// Adds up the bodies that an instance must be holding: those that it has read and not passed to
    /// a handler, and those that it has begun to write and not finished.
    pub fn measure_memory(&mut self, instance: usize) {
        let largest = self.scenario.settings.budget() / 4;
        let held = |connection: &Connection| {
            let (span, progress) =
                (connection.pending.front()?, connection.remote.as_ref()?.progress());
            let (call, written) = (&self.calls[span.call], progress.written - span.taken_before);
            let bytes = match call.client.route {
                _ if progress.has_output_ended || progress.is_reset => 0,
                Route::Post if written == 0 && call.began.is_none() => {
                    progress.read.saturating_sub(span.head_end)
                }
                // A refusal is shorter than this.
                Route::Download if written > ALLOWANCE => {
                    call.client.bytes.saturating_sub(written).min(largest)
                }
                _ => 0,
            };
            Some(bytes.saturating_sub(ALLOWANCE))
        };
        let connections = self.network.connections.iter().filter(|it| it.instance == instance);
        let total = connections.filter_map(held).sum();
        let most_held = &mut self.instances[instance].history.most_held;
        *most_held = (total, self.now).max(*most_held);
    }
}
