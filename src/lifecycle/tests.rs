//! What a server sees of a drain, with a stand-in for the server.

use std::sync::mpsc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::handle::Lifecycle;
use super::service::{Service, WorkItem};
use super::state::{State, Transition};
use super::view::ShutdownView;
use crate::config::Config;

const HOUR: Duration = Duration::from_secs(3600);

/// A server with no connections.
struct StandIn {
    view: ShutdownView,
    shares_listeners: bool,
    panics: bool,
}

impl StandIn {
    /// A Ready lifecycle with this one server.
    fn start(config: &Config, shares_listeners: bool, panics: bool) -> (Lifecycle, Arc<Self>) {
        let life = Lifecycle::new(config);
        let server = Arc::new(Self { view: life.new_view(), shares_listeners, panics });
        assert!(life.attach(&server.view, Arc::downgrade(&server) as Weak<dyn Service>));
        life.warmed_up(&server.view);
        life.ready();
        (life, server)
    }

    fn panic_if_asked(&self) {
        if self.panics {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
    }
}

impl Service for StandIn {
    fn refresh(&self) {}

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
    let (hooks, (told, transitions)) = (hooks(&life), mpsc::channel());
    life.observe(move |transition| told.send(transition).unwrap());
    assert!(life.hand_over());
    life.drain();
    assert!(life.claim("job").is_none() && server.view.must_close_after_response());

    assert!(life.wait().is_clean());
    assert_eq!((server.view.state(), server.view.is_leaving()), (State::Ready, false));
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["clean up"]);
    let expected = [Transition::Ready, Transition::HandingOver, Transition::Stopped];
    assert_eq!(Vec::from_iter(transitions.try_iter()), expected);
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
