//! Decides how many workers a class may have, so that some are always left for the others.
//!
//! A thread can't be taken back from a job that hangs, so fairness has to come before a job starts.
//! Up to a number of busy workers, any class may have another. Beyond that lies a *reserve*, of which
//! a class gets more only while it holds little compared to what is left. Each class that hangs thus
//! leaves most of the reserve to the next.
//!
//! The jobs that clients pace are held to the same rule a second time, within a part of the workers.

/// A class may draw on a reserve while this many workers are left for each one that it holds.
const LEFT_FOR_EACH_HELD: usize = 4;

pub(super) struct Shares {
    all: Workers,
    paced_by_clients: Workers,
}

struct Workers {
    /// Until this many are busy, any class may have one.
    open: usize,
    total: usize,
    busy: usize,
}

impl Workers {
    fn free(&self) -> usize {
        self.total.saturating_sub(self.busy)
    }

    fn room(&self, held: usize) -> usize {
        // Each worker that the class takes is one more held, and one fewer left.
        let spare = self.free().saturating_sub(held * LEFT_FOR_EACH_HELD);
        self.open.saturating_sub(self.busy).max(spare.div_ceil(LEFT_FOR_EACH_HELD + 1))
    }
}

impl Shares {
    pub fn new(workers: usize, reserve: usize) -> Self {
        let total = workers.saturating_add(reserve);
        let paced_total = (total - total.div_ceil(4)).max(1);
        Self {
            all: Workers { open: workers, total, busy: 0 },
            paced_by_clients: Workers { open: total.div_ceil(2), total: paced_total, busy: 0 },
        }
    }

    pub fn free(&self) -> usize {
        self.all.free()
    }

    /// How many more workers a class could have now, if it has `held` already.
    pub fn room(&self, held: usize, is_paced_by_client: bool) -> usize {
        let room = self.all.room(held);
        if is_paced_by_client { room.min(self.paced_by_clients.room(held)) } else { room }
    }

    pub fn take(&mut self, is_paced_by_client: bool) {
        self.all.busy += 1;
        self.paced_by_clients.busy += usize::from(is_paced_by_client);
    }

    pub fn give_back(&mut self, is_paced_by_client: bool) {
        self.all.busy -= 1;
        self.paced_by_clients.busy -= usize::from(is_paced_by_client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets one more class take all that it can, and returns how many that is.
    fn hang(shares: &mut Shares, is_paced: bool) -> usize {
        let (foretold, mut held) = (shares.room(0, is_paced), 0);
        while shares.room(held, is_paced) > 0 {
            shares.take(is_paced);
            held += 1;
        }
        assert_eq!(held, foretold);
        held
    }

    #[test]
    fn twenty_classes_that_hang_one_after_another_leave_a_worker_for_the_next() {
        let mut shares = Shares::new(256, 256);
        let held = [(); 21].map(|()| hang(&mut shares, false));
        assert_eq!(held[..3], [256, 52, 41]);
        assert!(held[20] > 0, "{held:?}");
    }

    #[test]
    fn without_a_reserve_one_class_can_have_every_worker() {
        let mut shares = Shares::new(16, 0);
        assert_eq!([(); 2].map(|()| hang(&mut shares, false)), [16, 0]);
    }

    #[test]
    fn clients_pace_at_most_three_quarters_of_the_workers_in_any_number_of_classes() {
        for (workers, reserve, first, all) in [(256, 256, 256, 384), (8, 0, 4, 6), (2, 0, 1, 1)] {
            let mut shares = Shares::new(workers, reserve);
            let held = [(); 100].map(|()| hang(&mut shares, true));
            assert_eq!((held[0], held.iter().sum()), (first, all));
            assert!(shares.room(0, false) > 0);
        }
        assert_eq!(hang(&mut Shares::new(1, 0), true), 1);
    }
}
