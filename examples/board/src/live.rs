//! Live updates, over a WebSocket. `static/live.js` is the other end.
//!
//! Each message is one ticket, with the version of its last change. A page that reconnects, as it
//! does when this process is replaced, names the last version that it saw, and gets all that it has
//! missed. An empty message is a heartbeat.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use lameduck::websocket::{Sender, Upgrade};
use lameduck::{Request, Response, Result};

use crate::store::{Store, StoreError};
use crate::{pages, session};

/// Other processes change tickets too, so the database is the only place to learn of it.
const POLL: Duration = Duration::from_millis(100);

/// A script can't see pings, so only messages tell a page that its connection still works.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// The close code for a page with no session. A script can't see why a handshake was refused, so
/// such a page's socket is accepted and then closed.
const SIGNED_OUT: u16 = 4001;

/// Hands new subscribers to the thread that serves them all.
pub struct Subscribers(mpsc::Sender<Subscriber>);

struct Subscriber {
    socket: Sender,
    session: String,
    version: i64,
    last_heartbeat: Instant,
}

pub fn subscribe(req: &mut Request) -> Result<Response> {
    let (version, session) = (req.query("since")?, session::current(req)?);
    // The page changes tickets with its forms, and sends nothing here.
    let (socket, response) = Upgrade::new(req).accept(|_, _| Ok(()))?;
    match session {
        Some(session) => {
            let (session, last_heartbeat) = (session.id, Instant::now());
            let subscriber = Subscriber { socket, session, version, last_heartbeat };
            req.state::<Subscribers>()?.0.send(subscriber)?;
        }
        None => socket.close(SIGNED_OUT, "signed out"),
    }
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
    // The tickets are read first, so none that is newer than a sign-out can reach its session.
    let (tickets, sessions) = (store.changed_since(oldest)?, store.sessions()?);
    for ended in subscribers.extract_if(.., |it| !sessions.contains(&it.session)) {
        ended.socket.close(SIGNED_OUT, "signed out");
    }
    // A send fails only if the socket is closing, and the page then reconnects.
    for ticket in tickets {
        let html = pages::ticket(&ticket).into_string();
        for subscriber in subscribers.iter_mut().filter(|it| it.version < ticket.version) {
            let _ = subscriber.socket.send(&html);
            subscriber.version = ticket.version;
        }
    }
    for subscriber in subscribers.iter_mut().filter(|it| it.last_heartbeat.elapsed() > HEARTBEAT) {
        let _ = subscriber.socket.send("");
        subscriber.last_heartbeat = Instant::now();
    }
    Ok(())
}
