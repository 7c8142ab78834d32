//! Each job is a letter. A capital is a continuation, and the place in the alphabet is the route.

use super::*;

struct Rig {
    queue: JobQueue<char>,
    now: Instant,
}

impl Rig {
    fn new(limits: PoolLimits) -> Self {
        Self { queue: JobQueue::new(limits), now: Instant::now() }
    }

    fn submit(&mut self, job: char, limits: &[ConcurrencyLimit]) -> (Option<Ticket>, Option<char>) {
        let route = job.to_ascii_lowercase() as usize - 'a' as usize;
        let class = Class { is_continuation: job.is_uppercase(), ..Class::new(route) };
        self.queue.submit(job, class, limits, || 0, self.now)
    }

    /// Returns the jobs that are refused.
    fn submit_all(&mut self, jobs: &str) -> String {
        jobs.chars().filter_map(|job| self.submit(job, &[]).1).collect()
    }

    /// Starts jobs, and finishes none, until no more can start.
    fn start_all(&mut self) -> String {
        std::iter::from_fn(|| self.queue.start(None, self.now)).map(|it| it.job).collect()
    }

    /// Runs jobs one after another, until no more can start.
    fn run_all(&mut self) -> String {
        let run = || {
            let Started { job, id, .. } = self.queue.start(None, self.now)?;
            self.queue.finish(id, self.now);
            Some(job)
        };
        std::iter::from_fn(run).collect()
    }
}

#[test]
fn routes_take_turns_and_so_do_their_bodies() {
    let mut rig = Rig::new(PoolLimits::fixed(1, 100, 1));
    rig.submit_all("aaaabbcAAAB");
    assert_eq!(rig.run_all(), "ABAAabcabaa");
}

#[test]
fn work_that_has_begun_goes_first_but_does_not_shut_out_new_work() {
    let mut rig = Rig::new(PoolLimits::fixed(100, 100, 100));
    rig.submit_all(&format!("a{}", "A".repeat(LONGEST_STREAK + 2)));
    assert_eq!(rig.start_all(), "A".repeat(LONGEST_STREAK) + "aAA");
}

#[test]
fn a_class_that_has_its_fill_of_the_cpu_holds_back_no_other_class() {
    let mut rig = Rig::new(PoolLimits::fixed(100, 100, 1));
    rig.submit_all("AABaab");
    assert_eq!(rig.start_all(), "ABab");
    assert!(rig.queue.holds_jobs_back());
}

#[test]
fn a_full_queue_evicts_from_the_class_with_the_most_waiting_and_never_a_continuation() {
    let mut rig = Rig::new(PoolLimits::fixed(1, 3, 1));
    assert_eq!(rig.submit_all("CCCCCbaaa"), "");
    assert_eq!(rig.submit_all("abb"), "aab");
    assert_eq!(rig.queue.waiting(), 4);
}

#[test]
fn a_queue_of_length_zero_refuses_no_job_for_which_the_reserve_has_a_worker() {
    let mut rig = Rig::new(PoolLimits { reserve: 4, ..PoolLimits::fixed(4, 0, 100) });
    assert_eq!(rig.submit_all("aaaaa"), "a");
    assert_eq!(rig.start_all(), "aaaa");
    assert_eq!(rig.submit_all("ab"), "a");
    assert_eq!(rig.start_all(), "b");
}

#[test]
fn a_long_queue_takes_a_burst_for_a_short_wait_and_nothing_once_it_stands() {
    let mut rig = Rig::new(PoolLimits { long_queue: 2, ..PoolLimits::fixed(1, 100, 1) });
    let expiries = [(); 3].map(|()| rig.submit('a', &[]).0.unwrap().expires());
    assert_eq!(expiries, [None, None, Some(rig.now + BURST_WAIT)]);
    rig.now += 2 * BURST_WAIT;
    assert_eq!(rig.submit_all("ab"), "a");
}

#[test]
fn a_place_outlasts_its_job_and_a_job_that_waits_for_one_limit_holds_no_place_in_another() {
    let mut rig = Rig::new(PoolLimits::fixed(100, 100, 100));
    let [inner, outer] = [(0, 1), (1, 2)].map(|(id, places)| ConcurrencyLimit { id, places });
    let tickets = [(); 3].map(|()| rig.submit('a', &[inner, outer]).0.unwrap());
    assert_eq!(rig.run_all(), "a");
    (0..2).for_each(|_| _ = rig.submit('b', &[outer]));
    assert_eq!(rig.run_all(), "b");
    assert!(!rig.queue.holds_jobs_back());

    assert_eq!(rig.queue.free_places(tickets[2]), Some('a'));
    assert_eq!(rig.run_all(), "");
    assert_eq!(rig.queue.free_places(tickets[0]), None);
    assert_eq!(rig.run_all(), "a");
    rig.queue.free_places(tickets[1]);
    assert_eq!(rig.run_all(), "b");
}

#[test]
fn a_class_is_backed_up_once_one_of_its_jobs_has_waited_for_a_while() {
    let mut rig = Rig::new(PoolLimits::fixed(1, 100, 1));
    rig.submit_all("a");
    let backed_up = |now| [0, 1].map(|it| rig.queue.backed_up(now).may_contain(Class::new(it)));
    assert_eq!(backed_up(rig.now + PASSED_FOR), [false, false]);
    assert_eq!(backed_up(rig.now + 2 * PASSED_FOR), [true, false]);
}

#[test]
fn a_job_that_began_inline_counts_against_the_share_of_its_class() {
    let mut rig = Rig::new(PoolLimits { reserve: 2, ..PoolLimits::fixed(2, 100, 100) });
    let adopted = rig.queue.adopt(Class::new(0), rig.now);
    rig.submit_all("aaa");
    assert_eq!(rig.start_all(), "a");
    rig.queue.finish(adopted, rig.now);
    assert_eq!(rig.start_all(), "a");
}
