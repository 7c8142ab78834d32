//! One event loop: its connections behind a lock, and the ways to reach them.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::Sender;
use mio::Token;

use super::connection::{Connection, TurnEnd};
use super::connection_table::ConnectionTable;
use super::job::Job;
use super::mailbox::Mailbox;
use super::primitives::{Mutex, MutexGuard, lock};
use super::scheduler::{Envelope, Message, Scheduler};
use super::turn::{Batch, Turn};

pub(super) type OutputOf<C> = <<C as Connection>::Job as Job>::Output;

/// Aligned so that two loops share no cache line.
#[repr(align(128))]
pub(crate) struct EventLoop<C: Connection> {
    index: usize,
    /// Taken after the loop's poller and before the pool. It is never held while a job runs or while
    /// the loop polls, so any thread can have it soon.
    pub(super) state: Mutex<LoopState<C>>,
    /// Connections that have been accepted for this loop, or `None` once it has closed. This lock of
    /// their own spares the acceptor a wait for the loop's batch. Nothing is taken while it is held.
    incoming: Mutex<Option<Vec<Box<C>>>>,
    pub(super) mailbox: Arc<Mailbox<Message<OutputOf<C>>>>,
}

pub(super) struct LoopState<C: Connection> {
    index: usize,
    pub connections: ConnectionTable<C>,
    context: C::Context,
    /// Jobs that the polling thread is about to run itself.
    pub inline_jobs: VecDeque<Envelope<C::Job>>,
    /// The connection whose job was the last to run inline.
    pub inline_token: Option<Token>,
    /// New connections. They are registered just before the next poll, so one that is served and
    /// closed in its first turn costs no registration.
    pub unregistered: Vec<Token>,
    /// Those who wait in [`Scheduler::catch_up`], each with the number of polls that it still needs.
    pub catching_up: Vec<(Sender<()>, u8)>,
    /// Kept for its capacity.
    received: Vec<Message<OutputOf<C>>>,
}

impl<C: Connection> EventLoop<C> {
    pub(super) fn new(index: usize, context: C::Context, scheduler: &Scheduler<C::Job>) -> Self {
        let state = LoopState {
            index,
            connections: ConnectionTable::default(),
            context,
            inline_jobs: VecDeque::new(),
            inline_token: None,
            unregistered: Vec::new(),
            catching_up: Vec::new(),
            received: Vec::new(),
        };
        Self {
            index,
            state: Mutex::new(state),
            incoming: Mutex::new(Some(Vec::new())),
            mailbox: scheduler.mailboxes[index].clone(),
        }
    }

    /// Gives this loop a connection from an acceptor. It is dropped if the loop has closed.
    pub fn add(&self, connection: C) {
        let connection = Box::new(connection);
        if let Some(incoming) = &mut *lock(&self.incoming) {
            incoming.push(connection);
        }
        // The first loop is the one that accepts, and it looks for new connections right afterwards.
        if self.index != 0 {
            self.mailbox.wake_loop();
        }
    }

    /// Shows each connection to `visit`. The loop stands still meanwhile.
    pub fn for_each_connection(&self, mut visit: impl FnMut(Token, &C)) {
        lock(&self.state)
            .connections
            .iter()
            .for_each(|(token, connection)| visit(token, connection));
    }

    /// Lends the loop's context to `visit`. The loop stands still meanwhile.
    #[cfg(feature = "metrics")]
    pub fn with_context<T>(&self, visit: impl FnOnce(&mut C::Context) -> T) -> T {
        visit(&mut lock(&self.state).context)
    }

    /// Closes a connection if it is still open and passes `test`. Returns whether it did.
    pub fn close_if(&self, token: Token, test: impl FnOnce(&C) -> bool) -> bool {
        let connections = &mut lock(&self.state).connections;
        connections.get(token).is_some_and(|connection| test(connection))
            && connections.remove(token).is_some()
    }

    /// Follows each poll: runs the acceptors with the loop unlocked, and then takes in what is new.
    pub(super) fn wake_up(&self, run_acceptors: impl FnOnce()) -> MutexGuard<'_, LoopState<C>> {
        self.mailbox.wake_up();
        run_acceptors();
        let mut state = lock(&self.state);
        self.receive(&mut state);
        state
    }

    /// Takes in the new connections and the messages, and makes their connections due.
    fn receive(&self, state: &mut LoopState<C>) {
        let LoopState { connections, received, unregistered, catching_up, .. } = state;
        self.mailbox.receive(received);
        for message in received.drain(..) {
            match message {
                Message::WakeConnection(token) => _ = connections.schedule(token),
                Message::WakeAllConnections => connections.schedule_all(),
                Message::Output(token, output) => {
                    if let Some(connection) = connections.schedule(token) {
                        connection.deliver(output);
                    }
                }
                // The poll that has just returned began before the message was sent. The next one
                // accepts, and the one after it reads what the new connections have sent.
                Message::CatchUp(sender) => catching_up.push((sender, 2)),
            }
        }
        if let Some(incoming) = &mut *lock(&self.incoming) {
            unregistered
                .extend(incoming.drain(..).map(|connection| connections.insert(connection)));
        }
    }

    /// Closes every connection, and takes no more.
    pub(super) fn close(&self) {
        let incoming = lock(&self.incoming).take();
        let messages = self.mailbox.close();
        let mut state = lock(&self.state);
        state.catching_up.clear();
        let connections = std::mem::take(&mut state.connections);
        let inline_jobs = std::mem::take(&mut state.inline_jobs);
        drop(state);
        drop((incoming, connections, messages, inline_jobs));
    }
}

impl<C: Connection> LoopState<C> {
    /// Gives one connection a turn, and carries out what it asks for at the end.
    pub fn give_turn(&mut self, token: Token, scheduler: &Scheduler<C::Job>, batch: &mut Batch) {
        let Some(connection) = self.connections.get(token) else { return };
        let inline_jobs = &mut self.inline_jobs;
        let mut turn = Turn { scheduler, loop_index: self.index, token, batch, inline_jobs };
        let end = connection.advance(&mut self.context, &mut turn);
        let turn_follows = turn.has_inline_job();
        match end {
            TurnEnd::Wait(Some(deadline)) if !turn_follows => {
                self.connections.set_timer(token, deadline, batch.now);
            }
            TurnEnd::Wait(_) => {}
            TurnEnd::Yield => _ = self.connections.schedule(token),
            TurnEnd::Close => drop(self.connections.remove(token)),
        }
    }

    /// Hands a job's output to its connection. Only a loop that has closed lacks that connection.
    pub fn deliver(&mut self, token: Token, output: OutputOf<C>) {
        if let Some(connection) = self.connections.get(token) {
            connection.deliver(output);
        }
    }
}
