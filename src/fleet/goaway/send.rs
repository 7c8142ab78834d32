//! The provider's side: remember consumers, and tell them when the drain starts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::consumers::{Consumer, Consumers, is_proxied};
use super::headers::{KEY, PORT, TRACEPARENT};
use crate::app::{Request, Router};
use crate::fleet::agent::direct_agent;
use crate::lifecycle::Lifecycle;
use crate::logging::warn;
use crate::sync::lock;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
/// Few, because a consumer that has gone for good holds up the drain for all of them.
const RETRY_PAUSES: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_millis(200),
    Duration::from_millis(400),
    Duration::from_millis(800),
];

#[derive(Clone)]
pub(in crate::fleet) struct Notifier {
    /// No other lock is taken while this one is held.
    consumers: Arc<Mutex<Consumers>>,
    /// The address that notices name. Without it, each names the address that its consumer reached.
    advertised: Option<SocketAddr>,
}

impl Notifier {
    pub fn new(advertised: Option<SocketAddr>) -> Self {
        Self { consumers: Arc::default(), advertised }
    }

    /// Adds a middleware that runs after those of `app` itself, so a caller that they turn away is
    /// not remembered. It runs before the middleware of nested routers.
    pub fn remember_callers_of(&self, app: Router) -> Router {
        let (consumers, advertised) = (self.consumers.clone(), self.advertised);
        app.wrap(move |req, next| {
            if let Some(consumer) = consumer_of(req, advertised) {
                lock(&consumers).remember(consumer, Instant::now());
            }
            Ok(next.run(req))
        })
    }

    pub fn notify_on_drain(&self, life: &Lifecycle) {
        life.on_drain("goaway", {
            let (notifier, life) = (self.clone(), life.clone());
            move |deadline| {
                life.note(notifier.notify_all(&life, deadline));
                Ok(())
            }
        });
    }

    /// Sends GoAway to every remembered consumer, and returns a line that says who was told.
    /// A consumer that calls after this learns from the `ReadOnly` header of its response.
    pub fn notify_all(&self, life: &Lifecycle, deadline: Instant) -> String {
        let now = Instant::now();
        let consumers = lock(&self.consumers).take(now);
        // The last third of the time is kept back, so that a starved host can still report.
        tell_all(life, consumers, now + (deadline - now) * 2 / 3)
    }
}

fn consumer_of(req: &Request, advertised: Option<SocketAddr>) -> Option<Consumer> {
    // Most requests end here, before the system call that gets the local address.
    req.headers().get(PORT)?;
    let peer = req.peer_addr()?.ip();
    if is_proxied(req.headers(), peer) {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            warn!(
                "GoAway can't reach consumers that call through the proxy at {peer}; they learn of \
                 a drain from the channel or the ReadOnly header"
            );
        });
    }
    let provider = advertised.or_else(|| req.local_addr())?;
    Consumer::of_request(req.headers(), peer, provider)
}

/// Tells each consumer on a thread of its own, so that none waits for another. Returns the line
/// for the report.
fn tell_all(life: &Lifecycle, consumers: Vec<Consumer>, deadline: Instant) -> String {
    let total = consumers.len();
    let (report, outcomes) = crossbeam_channel::unbounded();
    let mut untold = BTreeMap::new();
    for consumer in consumers {
        let (addr, report) = (consumer.addr, report.clone());
        let (task, life) = (life.trace().begin_notice(addr, consumer.provider), life.clone());
        let spawned = thread::Builder::new().name("lameduck-goaway".into()).spawn(move || {
            let outcome = tell(&consumer, life.trace().traceparent(task), deadline);
            let fault = outcome.err().map(|error| error.into_io().to_string());
            life.trace().end_task(task, fault.as_deref());
            report.send((addr, fault))
        });
        let reason = spawned.map_or_else(|error| error.to_string(), |_| "no answer".to_owned());
        untold.insert(addr, reason);
    }
    drop(report);
    while let Ok((addr, fault)) = outcomes.recv_deadline(deadline) {
        match fault {
            None => untold.remove(&addr),
            Some(reason) => untold.insert(addr, reason),
        };
    }
    #[cfg(feature = "metrics")]
    life.metrics().count_notices(total - untold.len(), untold.len());
    summary(total, &untold)
}

fn summary(total: usize, untold: &BTreeMap<SocketAddr, String>) -> String {
    let told = format!("GoAway told {} of {total} consumers", total - untold.len());
    if untold.is_empty() {
        return told;
    }
    let untold: Vec<_> = untold.iter().map(|(addr, reason)| format!("{addr} ({reason})")).collect();
    format!("{told}; not told: {}", untold.join(", "))
}

fn tell(
    consumer: &Consumer,
    traceparent: Option<String>,
    deadline: Instant,
) -> Result<(), ureq::Error> {
    // Each consumer has its own agent, so that no cookie can pass from one to another.
    let agent = notice_agent();
    let send = || send_notice(&agent, consumer, traceparent.as_deref());
    for pause in RETRY_PAUSES {
        match send() {
            Err(error) if is_worth_retrying(&error) && Instant::now() + pause < deadline => {
                thread::sleep(pause);
            }
            outcome => return outcome,
        }
    }
    send()
}

fn send_notice(
    agent: &ureq::Agent,
    consumer: &Consumer,
    traceparent: Option<&str>,
) -> Result<(), ureq::Error> {
    // Of an address's characters, only the brackets of IPv6 may not stand in a query.
    let provider = consumer.provider.to_string();
    let provider = provider.replace('[', "%5B").replace(']', "%5D");
    let mut notice = agent.post(format!("http://{}/goaway?addr={provider}", consumer.addr));
    if let Some(key) = &consumer.key {
        notice = notice.header(KEY, key);
    }
    if let Some(traceparent) = traceparent {
        notice = notice.header(TRACEPARENT, traceparent);
    }
    match notice.send_empty()?.status() {
        status if status.is_success() => Ok(()),
        status => Err(ureq::Error::StatusCode(status.as_u16())),
    }
}

fn is_worth_retrying(error: &ureq::Error) -> bool {
    match *error {
        ureq::Error::StatusCode(status) => status >= 500 || status == StatusCode::TOO_MANY_REQUESTS,
        _ => true,
    }
}

/// It has a timeout for each phase, because a global one costs ureq a second thread for each call.
fn notice_agent() -> ureq::Agent {
    direct_agent()
        .timeout_connect(Some(ATTEMPT_TIMEOUT))
        .timeout_recv_response(Some(ATTEMPT_TIMEOUT))
        .max_idle_connections(0)
        // The usual 256 KiB for each call would be 256 MiB for a full table.
        .input_buffer_size(16 * 1024)
        .output_buffer_size(1024)
        .build()
        .into()
}
