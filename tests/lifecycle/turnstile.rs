//! Holds a handler or a hook until the test lets it go.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use lameduck::{Response, Router};

use support::PATIENCE;

#[derive(Clone, Default)]
pub struct Turnstile(Arc<(Mutex<Count>, Condvar)>);

#[derive(Default)]
struct Count {
    arrived: usize,
    open: bool,
}

impl Turnstile {
    /// `/` answers at once, and `/held` passes through here first.
    pub fn routes(&self) -> Router {
        let turnstile = self.clone();
        Router::new().get("/", |_| Ok(Response::text("quick"))).get("/held", move |_| {
            turnstile.pass();
            Ok(Response::text("held"))
        })
    }

    /// A hook that passes through here.
    pub fn hook(&self) -> impl FnOnce(Instant) -> lameduck::Result<()> + use<> {
        let turnstile = self.clone();
        move |_| {
            turnstile.pass();
            Ok(())
        }
    }

    pub fn pass(&self) {
        self.change(|count| count.arrived += 1);
        self.wait(|count| count.open);
    }

    pub fn open(&self) {
        self.change(|count| count.open = true);
    }

    pub fn await_arrivals(&self, arrivals: usize) {
        self.wait(|count| count.arrived >= arrivals);
    }

    pub fn arrivals(&self) -> usize {
        self.0.0.lock().unwrap().arrived
    }

    fn change(&self, change: impl FnOnce(&mut Count)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }

    fn wait(&self, until: impl Fn(&Count) -> bool) {
        let (count, changed) = &*self.0;
        let waited =
            changed.wait_timeout_while(count.lock().unwrap(), PATIENCE, |count| !until(count));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "the turnstile waited in vain");
    }
}
