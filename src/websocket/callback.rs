//! The user's function for the events of one socket.

use std::io;

use super::sender::Sender;
use super::{burst, code};
use crate::app::{Error, Feed, Result};
use crate::logging;
use crate::sync::catch_panic;

/// What has happened on a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The client has sent a text message.
    Text(&'a str),
    /// The client has sent a binary message.
    Binary(&'a [u8]),
    /// A drain or a reload has begun. Messages still flow until the socket closes with code 1012.
    Draining,
    /// The socket has closed, or never opened. This is always the last event.
    ///
    /// The code is that of the client's Close frame, or 1005 if that had none. Without such a frame
    /// it is the code with which the server refused the client's input, or else 1006.
    Closed(u16),
}

type Function = Box<dyn FnMut(&Sender, Event<'_>) -> Result<()> + Send>;

/// It never panics, but calling or dropping it may block, so the server does both in a job.
pub(crate) struct Callback {
    function: Option<Function>,
    sender: Sender,
    /// What the function is told when this is dropped.
    pub close_code: u16,
}

impl Callback {
    /// Returns it with the feed of what its sender sends.
    pub fn new(function: Function) -> (Self, Feed) {
        let (sender, feed) = Sender::new();
        (Self { function: Some(function), sender, close_code: code::LOST }, feed)
    }

    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Passes an event on, unless the app has closed the socket: a client that it has turned away
    /// must not get further messages handled by sending them early.
    pub fn call(&mut self, event: Event<'_>) {
        if self.sender.requested_close().is_none() {
            self.call_function(event);
        }
    }

    fn call_function(&mut self, event: Event<'_>) {
        let Self { function: Some(function), sender, .. } = self else { return };
        // Showing and dropping the error run the user's code too, so they happen in here.
        let outcome = burst::during(|| {
            catch_panic(|| match function(sender, event) {
                Err(error) if is_closed_socket(&error) && !sender.is_open() => {}
                Err(error) => close_after(&error, sender),
                Ok(()) => {}
            })
        });
        if let Err(panic) = outcome {
            close_after(&panic.into(), sender);
        }
    }
}

/// A reply that comes too late is no fault of the app's.
fn is_closed_socket(error: &Error) -> bool {
    let mut causes = error.causes().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// As with a response, the client is told only what the app has meant for it.
fn close_after(error: &Error, sender: &Sender) {
    if error.is_worth_logging() {
        logging::error!("a WebSocket's callback failed: {}", error.to_string().escape_debug());
    }
    let (status, message) = error.for_client();
    let is_client_error = status.is_client_error();
    sender.close(
        if is_client_error { code::POLICY_VIOLATION } else { code::INTERNAL_ERROR },
        message,
    );
}

impl Drop for Callback {
    fn drop(&mut self) {
        self.sender.close(code::INTERNAL_ERROR, "");
        self.call_function(Event::Closed(self.close_code));
        if let Err(panic) = catch_panic(|| drop(self.function.take())) {
            logging::error!("dropping a WebSocket's callback {}", panic.escape_debug());
        }
    }
}
