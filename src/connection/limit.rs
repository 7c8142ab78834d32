//! Counts requests of a kind of which there may be only so many, such as watchers of readiness.
//! Nothing waits here.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::runtime::Place;

pub(super) struct Limit {
    places: usize,
    /// It guards no other data, so `Relaxed` is enough.
    taken: AtomicUsize,
}

struct Taken(Arc<Limit>);

impl Limit {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places, taken: AtomicUsize::new(0) })
    }

    /// Returns `None` if every place is taken.
    pub fn enter(self: &Arc<Self>) -> Option<Place> {
        let take = |taken| (taken < self.places).then_some(taken + 1);
        self.taken.fetch_update(Relaxed, Relaxed, take).ok()?;
        Some(Box::new(Taken(self.clone())))
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
