//! The concurrency limit of a route or a nested router. Requests wait for it here, where they hold no
//! worker and take no place in the pool's queue.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Instant;

use crate::runtime::WaitQueue;
use crate::sync::lock;

pub(in crate::server) struct RouteLimit {
    max_admitted: usize,
    /// `None` if the queue has no limit. Its waiters never time out, so they are served in order.
    max_waiting: Option<usize>,
    /// Taken under a loop's lock. Only a mailbox is taken under it.
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    admitted: usize,
    waiting: WaitQueue<Arc<Waiter>>,
}

struct Waiter {
    /// Set under the limit's lock, as the waiter leaves the queue.
    verdict: OnceLock<PlaceStatus>,
    waker: Waker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::server) enum PlaceStatus {
    Admitted,
    Waiting,
    /// Too many others are waiting.
    Refused,
}

/// One request's place. Dropping it leaves the queue, or passes the place on.
pub(in crate::server) struct RoutePlace {
    limit: Arc<RouteLimit>,
    entry: Entry,
}

enum Entry {
    Decided(PlaceStatus),
    Queued { number: u64, waiter: Arc<Waiter> },
}

impl RouteLimit {
    pub fn new(max_admitted: usize, max_waiting: usize) -> Self {
        Self { max_admitted, max_waiting: Some(max_waiting), places: Mutex::default() }
    }

    #[cfg(feature = "websocket")]
    pub fn refusing_none(max_admitted: usize) -> Self {
        Self { max_admitted, max_waiting: None, places: Mutex::default() }
    }

    /// Asks for a place. If the request has to wait, its waker is woken when its status changes.
    pub fn enter(self: &Arc<Self>, waker: impl FnOnce() -> Waker, now: Instant) -> RoutePlace {
        let mut places = lock(&self.places);
        let entry = if places.admitted < self.max_admitted {
            places.admitted += 1;
            Entry::Decided(PlaceStatus::Admitted)
        } else if self.make_room_to_wait(&mut places, now) {
            let waiter = Arc::new(Waiter { verdict: OnceLock::new(), waker: waker() });
            Entry::Queued { number: places.waiting.push(waiter.clone(), now), waiter }
        } else {
            Entry::Decided(PlaceStatus::Refused)
        };
        RoutePlace { limit: self.clone(), entry }
    }

    fn make_room_to_wait(&self, places: &mut Places, now: Instant) -> bool {
        let Some(max_waiting) = self.max_waiting else { return true };
        if places.waiting.len() >= max_waiting
            && let Some(oldest) = places.waiting.evict(now)
        {
            oldest.decide(PlaceStatus::Refused);
        }
        places.waiting.len() < max_waiting
    }
}

impl Waiter {
    fn decide(&self, verdict: PlaceStatus) {
        self.verdict.get_or_init(|| verdict);
        self.waker.wake_by_ref();
    }
}

impl RoutePlace {
    pub fn status(&self) -> PlaceStatus {
        match &self.entry {
            Entry::Decided(status) => *status,
            Entry::Queued { waiter, .. } => *waiter.verdict.get().unwrap_or(&PlaceStatus::Waiting),
        }
    }
}

impl Drop for RoutePlace {
    fn drop(&mut self) {
        let mut places = lock(&self.limit.places);
        if self.status() == PlaceStatus::Admitted {
            let next = match self.limit.max_waiting {
                _ if places.waiting.is_empty() => None,
                Some(_) => places.waiting.pop(Instant::now()),
                None => places.waiting.pop_oldest(Instant::now()),
            };
            match next {
                Some((next, _)) => next.decide(PlaceStatus::Admitted),
                None => places.admitted -= 1,
            }
        } else if let Entry::Queued { number, .. } = self.entry {
            places.waiting.remove(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PlaceStatus::{Admitted, Refused, Waiting};
    use super::*;

    #[test]
    fn a_place_is_passed_on_and_never_lost() {
        // No queue counts as standing before it has begun.
        let now = Instant::now() + std::time::Duration::from_secs(3600);
        let limit = Arc::new(RouteLimit::new(1, 2));
        let enter = || limit.enter(|| Waker::noop().clone(), now);
        let [first, second, third, fourth] = [(); 4].map(|()| enter());
        let statuses = [&first, &second, &third, &fourth].map(RoutePlace::status);
        assert_eq!(statuses, [Admitted, Waiting, Waiting, Refused]);

        drop((second, fourth, first));
        assert_eq!(third.status(), Admitted);
        drop(third);
        assert_eq!([enter(), enter()].each_ref().map(RoutePlace::status), [Admitted, Waiting]);
    }
}
