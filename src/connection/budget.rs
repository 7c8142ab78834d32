//! `MAX_BUFFERED`: the memory that clients can make the server hold for them.
//!
//! Each connection has one charge. It reserves before it grows, and reports what it really holds at
//! the end of each turn. The other holders are a handler that decodes a body, and `subscribers.rs`,
//! whose events connections share.
//!
//! One thing can't be reserved ahead: the response to a request with an effect, which has to be sent
//! whatever its size. Such responses can *overdraw* the budget. The routes that did so then start no
//! more such requests until there is room, and all other routes go on.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::rejections::NO_MEMORY;
use crate::app::{EndpointId, Rejection, Reservation};
use crate::os::sys;
use crate::sync::lock;

/// This much of each charge is free, so that probes and small requests are served while slow clients
/// have used up the rest. It also spares a small request the count that all threads share.
pub(crate) const ALLOWANCE: usize = 4 << 10;

/// A charge over this can't have the last eighth, so large bodies never shut out ordinary ones.
const LARGE: usize = 256 << 10;

/// While memory is short, the heap is trimmed each time that so much has been freed.
const TRIM_AFTER: usize = 8 << 20;

/// The atomics guard no other data, so `Relaxed` is enough for them.
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// Something did not fit, and the budget has not been nearly empty since.
    is_short: AtomicBool,
    freed_since_trim: AtomicUsize,
    /// The routes whose responses have overdrawn it. No other lock is taken under this one.
    overdrawn_by: Mutex<BTreeSet<usize>>,
}

/// What one connection holds. It must be set to zero before it is dropped.
#[derive(Default)]
pub(super) struct Charge {
    held: usize,
}

impl Charge {
    pub fn held(&self) -> usize {
        self.held
    }
}

/// What a request has come to hold in its handler, where its connection can't see it.
pub(super) struct HandlersCharge {
    budget: Arc<Budget>,
    charge: Charge,
}

impl HandlersCharge {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, charge: Charge::default() }
    }
}

impl Reservation for HandlersCharge {
    fn resize(&mut self, bytes: usize) -> Result<(), Rejection> {
        let fits = self.budget.reserve(&mut self.charge, bytes);
        fits.then(|| self.budget.report(&mut self.charge, bytes)).ok_or(NO_MEMORY)
    }
}

impl Drop for HandlersCharge {
    fn drop(&mut self) {
        self.budget.report(&mut self.charge, 0);
    }
}

fn counted(held: usize) -> usize {
    held.saturating_sub(ALLOWANCE)
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0),
            is_short: AtomicBool::new(false),
            freed_since_trim: AtomicUsize::new(0),
            overdrawn_by: Mutex::default(),
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Raises a charge to `held`. If that does not fit, it returns false and leaves the charge as it was.
    #[inline]
    pub(super) fn reserve(&self, charge: &mut Charge, held: usize) -> bool {
        let (old, new) = (counted(charge.held), counted(held));
        let raise = |used: usize| {
            let others = used - old;
            let ceiling = match new {
                // `MAX_BODY` may be all of the budget. Such a body fits, with its head, while it is alone.
                _ if others == 0 => self.limit.saturating_add(LARGE),
                ..=LARGE => self.limit,
                _ => self.without_last_eighth(),
            };
            others.checked_add(new).filter(|&sum| sum <= ceiling)
        };
        let fits = new <= old || self.used.fetch_update(Relaxed, Relaxed, raise).is_ok();
        if fits {
            charge.held = charge.held.max(held);
        } else {
            self.is_short.store(true, Relaxed);
        }
        fits
    }

    /// Sets a charge to what is `held`, whether or not that fits.
    #[inline]
    pub(super) fn report(&self, charge: &mut Charge, held: usize) {
        let (old, new) = (counted(std::mem::replace(&mut charge.held, held)), counted(held));
        if new > old {
            self.add(new - old);
        } else if new < old {
            self.subtract(old - new);
        }
    }

    /// What a response of this size counts for. It is a quarter of the budget at most, or one response
    /// could shut out everyone.
    pub(super) fn weigh_response(&self, bytes: usize) -> usize {
        bytes.min(self.limit / 4 + ALLOWANCE)
    }

    pub(super) fn add(&self, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
    }

    /// Bodies that are dropped half-way leave holes in the heap, which would take the process past the
    /// limit and keep it there. Trimming takes milliseconds, so it is done only while memory is short.
    pub(super) fn subtract(&self, bytes: usize) {
        let used = self.used.fetch_sub(bytes, Relaxed) - bytes;
        if self.is_short.load(Relaxed) {
            self.is_short.store(used > self.limit / 64, Relaxed);
            if self.freed_since_trim.fetch_add(bytes, Relaxed) + bytes >= TRIM_AFTER {
                self.freed_since_trim.store(0, Relaxed);
                sys::trim_heap();
            }
        }
    }

    /// Whether only the last eighth is left, if that.
    pub(super) fn is_tight(&self) -> bool {
        self.used() > self.without_last_eighth()
    }

    fn without_last_eighth(&self) -> usize {
        self.limit - self.limit / 8
    }

    /// Whether what had to be held has taken the budget over its limit, apart from the caller's `own_bytes`.
    pub fn is_overdrawn(&self, own_bytes: usize) -> bool {
        self.used().saturating_sub(own_bytes) > self.limit
    }

    /// Learns that a response of this route is about to be held, although it does not fit.
    pub(super) fn record_overdraft(&self, endpoint: EndpointId) {
        let mut routes = lock(&self.overdrawn_by);
        if !self.is_overdrawn(0) {
            routes.clear();
        }
        routes.insert(endpoint.index());
    }

    /// Whether it [is overdrawn](Self::is_overdrawn), and this route has had a part in that.
    pub(super) fn is_overdrawn_by(&self, endpoint: EndpointId, own_bytes: usize) -> bool {
        self.is_overdrawn(own_bytes) && lock(&self.overdrawn_by).contains(&endpoint.index())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// How many further charges of `bytes` fit, up to 1,000.
    fn fill(budget: &Budget, bytes: usize) -> usize {
        (0..1000).take_while(|_| budget.reserve(&mut Charge::default(), bytes + ALLOWANCE)).count()
    }

    #[test]
    fn large_bodies_leave_room_for_small_ones_and_those_for_probes() {
        let budget = Budget::new(8 * MIB);
        assert_eq!([MIB, MIB / 16, 0].map(|bytes| fill(&budget, bytes)), [7, 16, 1000]);
        assert!(!budget.is_overdrawn(0));
    }

    #[test]
    fn a_body_as_large_as_the_budget_fits_alone_and_gives_it_all_back() {
        let (budget, mut charge) = (Budget::new(MIB), Charge::default());
        assert!(budget.reserve(&mut charge, MIB / 2) && budget.reserve(&mut charge, MIB + 9000));
        assert!(!budget.reserve(&mut charge, 2 * MIB));
        assert_eq!(fill(&budget, 1), 0);
        budget.report(&mut charge, 0);
        assert_eq!(fill(&budget, MIB / 16), 16);
    }

    #[test]
    fn one_huge_response_shuts_nobody_out() {
        let budget = Budget::new(8 * MIB);
        budget.report(&mut Charge::default(), budget.weigh_response(100 * MIB));
        assert_eq!(fill(&budget, MIB), 5);
    }
}
