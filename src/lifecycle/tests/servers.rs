//! What a server sees of a drain, with a stand-in for the server.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::lifecycle::{
    Cause, Lifecycle, Observer, Service, ShutdownView, State, Transition, WorkItem,
};

const HOUR: Duration = Duration::from_secs(3600);

/// A server with no connections.
struct StandIn {
    view: ShutdownView,
    shares_listeners: bool,
    panics: bool,
    refreshes: AtomicUsize,
    gate_changes: AtomicUsize,
}

#[derive(Default)]
struct Transitions(Mutex<Vec<Transition>>);

impl Observer for Transitions {
    fn transition(&self, transition: Transition) {
        self.0.lock().unwrap().push(transition);
    }
}

impl StandIn {
    /// A Ready lifecycle with this one server.
    fn start(config: &Config, shares_listeners: bool, panics: bool) -> (Lifecycle, Arc<Self>) {
        Self::start_at(config, shares_listeners, panics, Instant::now())
    }

    fn start_at(
        config: &Config,
        shares_listeners: bool,
        panics: bool,
        now: Instant,
    ) -> (Lifecycle, Arc<Self>) {
        let life = Lifecycle::new_at(config, vec![Box::new(Transitions::default())], now);
        let (view, refreshes, gate_changes) = (life.new_view(), 0.into(), 0.into());
        let server = Arc::new(Self { view, shares_listeners, panics, refreshes, gate_changes });
        assert!(life.attach(&server.view, Arc::downgrade(&server) as Weak<dyn Service>));
        life.warmed_up(&server.view);
        life.ready_at(now);
        (life, server)
    }

    fn panic_if_asked(&self) {
        if self.panics {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
    }
}

impl Service for StandIn {
    fn refresh(&self) {
        self.refreshes.fetch_add(1, SeqCst);
    }

    fn gate_changed(&self) {
        self.gate_changes.fetch_add(1, SeqCst);
    }

    fn take_turn(&self, _: Instant) -> bool {
        self.panic_if_asked();
        true
    }

    fn is_live(&self, _: Instant) -> bool {
        true
    }

    fn shares_listeners(&self) -> bool {
        self.shares_listeners
    }

    fn is_accepting(&self) -> bool {
        !self.view.must_stop_accepting()
    }

    fn has_connections(&self) -> bool {
        false
    }

    fn work(&self) -> Vec<WorkItem> {
        self.panic_if_asked();
        Vec::new()
    }

    fn refuse_waiting(&self, _: Instant) {}

    fn close(&self, _: Instant) {
        self.panic_if_asked();
    }
}

/// Registers a hook of each kind. The receiver gets their names as they run.
fn hooks(life: &Lifecycle) -> mpsc::Receiver<&'static str> {
    let (ran, names) = mpsc::channel();
    let also_ran = ran.clone();
    life.on_drain("announce", move |_| {
        // A drain that did not wait for this would have cleaned up by now.
        std::thread::sleep(Duration::from_millis(50));
        Ok(ran.send("announce")?)
    });
    life.on_stop("clean up", move |_| Ok(also_ran.send("clean up")?));
    names
}

fn patient() -> Config {
    Config::default().grace(HOUR * 10).drain_quiet(HOUR)
}

#[test]
fn a_failed_server_still_announces_and_cleans_up() {
    let (life, _server) = StandIn::start(&patient(), false, false);
    let hooks = hooks(&life);
    life.fail("an event loop".into());
    assert_eq!(Vec::from_iter(life.wait().abandoned()), ["an event loop"]);
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["announce", "clean up"]);
}

#[test]
fn a_drain_in_which_the_server_panics_still_cleans_up_and_stops() {
    let config = Config::default().drain_min(Duration::ZERO).drain_quiet(Duration::from_millis(1));
    let (life, server) = StandIn::start(&config, false, true);
    let hooks = hooks(&life);
    life.drain();
    let report = life.wait();
    assert!(report.abandoned().any(|lost| lost.ends_with("panicked: on purpose")), "{report}");
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["announce", "clean up"]);
    assert!(!server.view.may_start_handler());
}

#[test]
fn a_reload_announces_nothing_and_stays_ready_even_if_it_is_then_signalled() {
    let (life, server) = StandIn::start(&patient(), false, false);
    let hooks = hooks(&life);
    assert!(life.hand_over());
    life.drain();
    assert!(life.claim("job").is_none() && server.view.must_close_after_response());

    assert!(life.wait().is_clean());
    assert_eq!((server.view.state(), server.view.is_leaving()), (State::Ready, false));
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["clean up"]);
    let expected = [Transition::Ready, Transition::Draining(Cause::Reload), Transition::Stopped];
    assert_eq!(*life.observer::<Transitions>().0.lock().unwrap(), expected);
}

#[test]
fn a_stop_on_shared_listeners_announces_and_waits_for_no_load_balancer() {
    let (life, server) = StandIn::start(&patient(), true, false);
    let hooks = hooks(&life);
    life.drain();
    assert!(server.view.is_leaving() && !life.hand_over());
    assert!(server.view.has_been_ready(), "a listener that looks only now must still accept");
    assert!(life.wait().is_clean());
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["announce", "clean up"]);
}

#[test]
fn a_gate_that_changes_wakes_no_connection() {
    let (life, server) = StandIn::start(&Config::default(), false, false);
    let (gate, refreshes) = (life.gate("cache"), server.refreshes.load(SeqCst));
    gate.shut("reloading");
    gate.open();
    gate.shut("reloading");
    drop(gate);
    assert_eq!((server.gate_changes.load(SeqCst), server.refreshes.load(SeqCst)), (4, refreshes));
}

#[test]
fn a_caller_can_step_a_drain_in_virtual_time() {
    let start = Instant::now() + HOUR;
    let (life, server) = StandIn::start_at(&Config::default(), false, false, start);
    let mut drain = life.begin_drain(Cause::Signal("SIGTERM"), start).unwrap();
    assert!(life.begin_drain(Cause::Call, start).is_none());
    let mut requests = (0..=800).map(|n| start + Duration::from_millis(n * 10)).peekable();
    let mut now = start;
    while let Some(again) = drain.advance(now) {
        now = again;
        while let Some(at) = requests.next_if(|at| *at <= now) {
            assert!(!server.view.must_stop_accepting());
            server.view.request_arrived(None, at, &mut Default::default());
        }
    }
    assert_eq!((life.state(), now - start), (State::Stopped, Duration::from_secs(12)));
    assert_eq!(life.wait().last_request(), Some(Duration::from_secs(8)));
}
