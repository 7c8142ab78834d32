//! `/readyz?watch`: an event stream that tells a consumer when this provider is ready, when a gate makes
//! it unready, and when it leaves.

use std::sync::Mutex;

use crate::app::{EventSender, Response};
use crate::lifecycle::{Lifecycle, ShutdownView, State};
use crate::sync::lock;

pub(super) struct Watchers {
    life: Lifecycle,
    shutdown: ShutdownView,
    /// Taken under a loop's lock, and before the lifecycle's. The event is worked out while it is held,
    /// so that changes which race end on the true value.
    list: Mutex<Vec<Watcher>>,
}

struct Watcher {
    sender: EventSender,
    last_told: Option<&'static str>,
}

impl Watchers {
    pub fn new(life: Lifecycle, shutdown: ShutdownView) -> Self {
        Self { life, shutdown, list: Mutex::default() }
    }

    pub fn add(&self) -> Response {
        let (sender, response) = Response::events();
        let mut list = lock(&self.list);
        // Clearing out only when the list is full costs a constant time for each watcher.
        if list.len() == list.capacity() {
            list.retain(|watcher| watcher.sender.is_open());
            let open = list.len();
            list.reserve(open);
        }
        let mut watcher = Watcher { sender, last_told: None };
        watcher.tell(self.current_event());
        list.push(watcher);
        response
    }

    pub fn tell_all(&self) {
        let mut list = lock(&self.list);
        let event = self.current_event();
        list.iter_mut().for_each(|watcher| watcher.tell(event));
    }

    /// Consumers ignore an event that they do not know, so older ones tolerate `unready`.
    fn current_event(&self) -> Option<&'static str> {
        if self.shutdown.is_leaving() {
            Some("readonly")
        } else if self.shutdown.state() == State::Starting {
            None
        } else if self.life.gates_are_open() {
            Some("ready")
        } else {
            Some("unready")
        }
    }
}

impl Watcher {
    fn tell(&mut self, event: Option<&'static str>) {
        if let Some(name) = event.filter(|_| event != self.last_told) {
            self.last_told = event;
            let _ = self.sender.send_named(name, name);
        }
    }
}
