//! Lets only so many in at once, such as the requests of a route with a concurrency limit. The others
//! wait here, where they hold no worker and take no place in the pool's queue.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

use crate::runtime::{Arrival, WaitQueue};
use crate::sync::lock;

pub(crate) struct Limit {
    max_admitted: usize,
    max_waiting: usize,
    /// Taken under a loop's lock. Only a mailbox is taken under it.
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    admitted: usize,
    waiting: WaitQueue<Arc<Waiter>>,
}

struct Waiter {
    /// Set under the limit's lock, as the waiter leaves the queue. It guards no other data, so
    /// `Relaxed` is enough.
    is_admitted: AtomicBool,
    waker: Waker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PlaceStatus {
    Admitted,
    Waiting,
    /// Too many others are waiting.
    Refused,
}

/// One request's place. Dropping it leaves the queue, or passes the place on.
pub(crate) struct Place {
    limit: Arc<Limit>,
    entry: Entry,
}

enum Entry {
    Decided(PlaceStatus),
    Queued { arrival: Arrival, waiter: Arc<Waiter> },
}

impl Limit {
    pub fn new(max_admitted: usize, max_waiting: usize) -> Arc<Self> {
        Arc::new(Self { max_admitted, max_waiting, places: Mutex::default() })
    }

    /// Asks for a place. If the request has to wait, its waker is woken when its status changes.
    pub fn enter(self: &Arc<Self>, waker: impl FnOnce() -> Waker, now: Instant) -> Place {
        let mut places = lock(&self.places);
        let entry = if places.admitted < self.max_admitted {
            places.admitted += 1;
            Entry::Decided(PlaceStatus::Admitted)
        } else if places.waiting.len() < self.max_waiting {
            let waiter = Arc::new(Waiter { is_admitted: AtomicBool::new(false), waker: waker() });
            Entry::Queued { arrival: places.waiting.push(waiter.clone(), now), waiter }
        } else {
            Entry::Decided(PlaceStatus::Refused)
        };
        Place { limit: self.clone(), entry }
    }
}

impl Place {
    pub fn status(&self) -> PlaceStatus {
        match &self.entry {
            Entry::Decided(status) => *status,
            Entry::Queued { waiter, .. } if waiter.is_admitted.load(Relaxed) => {
                PlaceStatus::Admitted
            }
            Entry::Queued { .. } => PlaceStatus::Waiting,
        }
    }

    /// Tells the queue that the client gave up, while it waited or afterwards. Call it at most once.
    pub fn record_give_up(&self, now: Instant) {
        if let Entry::Queued { arrival, .. } = self.entry {
            let waiting = &mut lock(&self.limit.places).waiting;
            waiting.remove(arrival);
            waiting.record_give_up(arrival, now);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = lock(&self.limit.places);
        if self.status() == PlaceStatus::Admitted {
            match places.waiting.pop() {
                Some((_, next)) => {
                    next.is_admitted.store(true, Relaxed);
                    next.waker.wake_by_ref();
                }
                None => places.admitted -= 1,
            }
        } else if let Entry::Queued { arrival, .. } = self.entry {
            places.waiting.remove(arrival);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PlaceStatus::{Admitted, Refused, Waiting};
    use super::*;

    #[test]
    fn a_place_is_passed_on_and_never_lost() {
        let now = Instant::now();
        let limit = Limit::new(1, 2);
        let enter = || limit.enter(|| Waker::noop().clone(), now);
        let [first, second, third, fourth] = [(); 4].map(|()| enter());
        let statuses = [&first, &second, &third, &fourth].map(Place::status);
        assert_eq!(statuses, [Admitted, Waiting, Waiting, Refused]);

        drop((second, fourth, first));
        assert_eq!(third.status(), Admitted);
        drop(third);
        assert_eq!([enter(), enter()].each_ref().map(Place::status), [Admitted, Waiting]);
    }
}
