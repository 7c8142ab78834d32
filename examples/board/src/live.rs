//! Live updates, over a WebSocket. `static/live.js` is the other end.
//!
//! Each message is one ticket, with the version of its last change. A page that reconnects, as it
//! does when this process is replaced, names the last version that it saw, and gets all that it has
//! missed.

use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use lameduck::websocket::{Sender, Upgrade};
use lameduck::{Request, Response, Result};

use crate::pages;
use crate::store::{Store, StoreError};

/// Other processes change tickets too, so the database is the only place to learn of it.
const POLL: Duration = Duration::from_millis(100);

/// Hands new subscribers to the thread that serves them all.
pub struct Subscribers(mpsc::Sender<Subscriber>);

struct Subscriber {
    socket: Sender,
    version: i64,
}

pub fn subscribe(req: &mut Request) -> Result<Response> {
    let version = req.query("since")?;
    // The page changes tickets with its forms, and sends nothing here.
    let (socket, response) = Upgrade::new(req).accept(|_, _| Ok(()))?;
    req.state::<Subscribers>()?.0.send(Subscriber { socket, version })?;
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
    subscribers.retain(|subscriber| subscriber.socket.is_open());
    let Some(oldest) = subscribers.iter().map(|it| it.version).min() else { return Ok(()) };
    for ticket in store.changed_since(oldest)? {
        let html = pages::ticket(&ticket).into_string();
        for subscriber in subscribers.iter_mut().filter(|it| it.version < ticket.version) {
            // This fails only if the socket is closing, and the page then reconnects.
            let _ = subscriber.socket.send(&html);
            subscriber.version = ticket.version;
        }
    }
    Ok(())
}
