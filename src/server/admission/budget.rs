//! `MAX_BUFFERED`: the memory that clients can make the server hold for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::os::sys;

/// This much of each charge is free, so that probes and small requests are served while slow clients
/// have used up the rest.
const ALLOWANCE: usize = 4 << 10;

/// A charge over this can't have the last eighth, so large bodies never shut out ordinary ones.
const LARGE: usize = 256 << 10;

/// While memory is short, the heap is trimmed each time that so much has been freed.
const TRIM_AFTER: usize = 8 << 20;

/// The counters guard no other data, so `Relaxed` is enough for all of them.
pub(in crate::server) struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// Something did not fit, and the budget has not been nearly empty since.
    is_short: AtomicBool,
    freed_since_trim: AtomicUsize,
}

/// The part of a budget that one connection or response holds. Dropping it gives that back.
#[derive(Default)]
pub(in crate::server) struct Charge {
    bytes: usize,
    /// Set by the first charge over the allowance, so a small request touches no shared count.
    budget: Option<Arc<Budget>>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0),
            is_short: AtomicBool::new(false),
            freed_since_trim: AtomicUsize::new(0),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Sets a charge to `bytes`. If they don't fit, it returns false and leaves the charge as it was.
    pub fn try_charge(self: &Arc<Self>, charge: &mut Charge, bytes: usize) -> bool {
        let new = bytes.saturating_sub(ALLOWANCE);
        if new <= charge.bytes {
            self.set(charge, new);
            return true;
        }
        let ceiling = if new > LARGE { self.limit - self.limit / 8 } else { self.limit };
        let raise = |used: usize| {
            // `MAX_BODY` may be all of the budget, and such a body fits while it is alone.
            let others = used - charge.bytes;
            others.checked_add(new).filter(|&sum| sum <= ceiling || others == 0)
        };
        let fits = self.used.fetch_update(Relaxed, Relaxed, raise).is_ok();
        if fits {
            charge.bytes = new;
            charge.budget.get_or_insert_with(|| self.clone());
        } else {
            self.is_short.store(true, Relaxed);
        }
        fits
    }

    /// Like [`Self::try_charge`], for a response that may still be withheld.
    pub fn try_charge_response(self: &Arc<Self>, charge: &mut Charge, bytes: usize) -> bool {
        self.try_charge(charge, self.capped(bytes))
    }

    /// Sets a charge to `bytes` that the server has to hold, whether or not they fit.
    pub fn force_charge(self: &Arc<Self>, charge: &mut Charge, bytes: usize) {
        self.set(charge, self.capped(bytes).saturating_sub(ALLOWANCE));
    }

    /// One response counts for a quarter of the budget at most, or it alone could shut out everyone.
    fn capped(&self, bytes: usize) -> usize {
        bytes.min(self.limit / 4 + ALLOWANCE)
    }

    fn set(self: &Arc<Self>, charge: &mut Charge, new: usize) {
        let old = std::mem::replace(&mut charge.bytes, new);
        if new > old {
            self.add(new - old);
            charge.budget.get_or_insert_with(|| self.clone());
        } else if new < old {
            self.subtract(old - new);
        }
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

    /// Whether forced charges have taken the budget over its limit, not counting `own_bytes`.
    pub fn is_overdrawn(&self, own_bytes: usize) -> bool {
        self.used.load(Relaxed).saturating_sub(own_bytes) > self.limit
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(budget) = self.budget.as_ref().filter(|_| self.bytes > 0) {
            budget.subtract(self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Takes as many charges of `bytes` as fit, up to 1,000.
    fn fill(budget: &Arc<Budget>, bytes: usize) -> Vec<Charge> {
        let take = |_| {
            let mut charge = Charge::default();
            budget.try_charge(&mut charge, bytes + ALLOWANCE).then_some(charge)
        };
        (0..1000).map_while(take).collect()
    }

    #[test]
    fn large_bodies_leave_room_for_small_ones_and_those_for_probes() {
        let budget = Arc::new(Budget::new(8 * MIB));
        let charges = [MIB, MIB / 16, 0].map(|bytes| fill(&budget, bytes));
        assert_eq!(charges.each_ref().map(Vec::len), [7, 16, 1000]);
        assert!(!budget.is_overdrawn(0));
    }

    #[test]
    fn a_body_as_large_as_the_budget_fits_alone_and_gives_it_all_back() {
        let (budget, mut charge) = (Arc::new(Budget::new(MIB)), Charge::default());
        assert!(
            budget.try_charge(&mut charge, MIB / 2) && budget.try_charge(&mut charge, MIB + 9000)
        );
        assert_eq!(fill(&budget, 1).len(), 0);
        drop(charge);
        assert_eq!(fill(&budget, MIB / 16).len(), 16);
    }

    #[test]
    fn one_huge_response_shuts_nobody_out() {
        let (budget, mut huge) = (Arc::new(Budget::new(8 * MIB)), Charge::default());
        budget.force_charge(&mut huge, 100 * MIB);
        assert_eq!(fill(&budget, MIB).len(), 5);
    }
}
