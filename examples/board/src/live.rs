//! Live updates, as server-sent events. `static/live.js` is the other end.
//!
//! An event's id is the version of the change. A browser that reconnects, as it does when this
//! process is replaced, sends the last id that it saw, and gets all that it has missed.

use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{io, thread};

use lameduck::{EventSender, Request, Response, Result};

use crate::pages;
use crate::store::{Store, StoreError};

/// Other processes change tickets too, so the database is the only place to learn of it.
const POLL: Duration = Duration::from_millis(100);

/// Hands new subscribers to the thread that serves them all.
pub struct Subscribers(Sender<Subscriber>);

struct Subscriber {
    events: EventSender,
    version: i64,
}

pub fn subscribe(req: &mut Request) -> Result<Response> {
    let resumed = req.header("last-event-id").and_then(|id| id.parse().ok());
    let version = resumed.map_or_else(|| req.query("since"), Ok)?;
    let (events, response) = Response::events();
    req.state::<Subscribers>()?.0.send(Subscriber { events, version })?;
    Ok(response)
}

impl Subscribers {
    pub fn start(store: Store) -> io::Result<Self> {
        let (sender, arrivals) = mpsc::channel();
        let mut subscribers = Vec::new();
        thread::Builder::new().name("live".into()).spawn(move || {
            loop {
                thread::sleep(POLL);
                subscribers.extend(arrivals.try_iter());
                if let Err(error) = publish(&store, &mut subscribers) {
                    log::error!("live updates are delayed: {error}");
                }
            }
        })?;
        Ok(Self(sender))
    }
}

fn publish(store: &Store, subscribers: &mut Vec<Subscriber>) -> Result<(), StoreError> {
    subscribers.retain(|subscriber| subscriber.events.is_open());
    let Some(oldest) = subscribers.iter().map(|it| it.version).min() else { return Ok(()) };
    for ticket in store.changed_since(oldest)? {
        let (id, html) = (ticket.version.to_string(), pages::ticket(&ticket).into_string());
        for subscriber in subscribers.iter_mut().filter(|it| it.version < ticket.version) {
            // This fails only if the stream has ended, and the browser then resumes it.
            let _ = subscriber.events.send_with_id(&id, "ticket", &html);
            subscriber.version = ticket.version;
        }
    }
    Ok(())
}
