//! The job that passes a WebSocket's events to its callback.

use std::collections::VecDeque;
use std::time::Instant;

use super::app::App;
use crate::app::websocket::{Callback, Event};
use crate::proto::websocket::Message;

/// An event that waits for the callback.
pub(super) enum Notice {
    Message(Message),
    Draining,
    Closed(u16),
}

/// It comes back as the job's outcome, with the notices that are left.
pub(super) struct CallbackJob {
    /// `None` once it has been told of the close.
    pub callback: Option<Box<Callback>>,
    pub notices: VecDeque<Notice>,
}

impl Notice {
    pub fn memory(&self) -> usize {
        match self {
            Self::Message(message) => message.memory(),
            Self::Draining | Self::Closed(_) => 0,
        }
    }
}

impl CallbackJob {
    /// Handles at least one notice, and stops once the replies have put the client behind.
    pub fn run(mut self, app: &App) -> Self {
        while let Some(callback) = &mut self.callback
            && let Some(notice) = self.notices.pop_front()
        {
            match notice {
                Notice::Closed(code) => {
                    callback.close_code = code;
                    self.callback = None;
                    break;
                }
                // After the drain is cut, the clean-up hooks may be closing what the callback needs.
                _ if !app.may_start_handler() => {
                    let cause = "a WebSocket event was not handled";
                    app.warnings.warn(cause, "the drain ran out of time", Instant::now());
                }
                Notice::Draining => callback.call(Event::Draining),
                Notice::Message(message) => callback.call(message.event()),
            }
            if !self.notices.is_empty() && callback.sender().is_behind() {
                break;
            }
        }
        self
    }
}
