//! Checks the runtime's hand-over, parking and permits under a model checker, which chooses the order of
//! the threads' steps. A lost wake-up shows as a deadlock, which the checker reports.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler};
use shuttle::sync::mpsc;
use shuttle::{Config, FailurePersistence, Runner};

use super::alarm::Alarm;
use super::connection::{Connection, TurnEnd};
use super::event_loop::EventLoop;
use super::inline_slot::InlineSlot;
use super::job::{Job, JobKind};
use super::mailbox::Mailbox;
use super::pool::{Pool, PoolLimits, Task};
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::atomic::{AtomicBool, AtomicUsize};
use super::primitives::{Mutex, lock, thread};
use super::scheduler::Scheduler;
use super::turn::Turn;
use crate::os::Readiness;

const SCHEDULES: usize = 1000;

fn config() -> Config {
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::Print;
    config.silence_warnings = true;
    config
}

/// Tries every order of the steps.
fn check_all(model: fn()) {
    Runner::new(DfsScheduler::new(None, false), config()).run(model);
}

/// For a model with too many orders to try all: seeded random ones, and ones with few preemptions.
fn check_many(model: fn()) {
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config()).run(model);
    Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES), config()).run(model);
}

type TestJob = Box<dyn FnOnce() + Send>;

/// A pool with one loop, whose threads tell `roles` when they are given the polling role.
struct TestPool {
    pool: Arc<Pool<TestJob>>,
    roles: mpsc::Receiver<()>,
}

impl TestPool {
    fn start(workers: usize) -> Self {
        let pool =
            Arc::new(Pool::<TestJob>::new(PoolLimits { loops: 1, workers, queued: 9, cpus: 9 }));
        let (role_taken, roles) = mpsc::channel();
        let (weak, role_taken) = (Arc::downgrade(&pool), std::sync::Mutex::new(role_taken));
        let start_thread = move || {
            let (pool, role_taken) = (weak.upgrade().unwrap(), role_taken.lock().unwrap().clone());
            thread::spawn(move || {
                let mut is_first_call = true;
                while let Some(task) = pool.next_task(None, std::mem::take(&mut is_first_call)) {
                    match task {
                        // The test's own thread acts as the polling one from here on.
                        Task::Poll(_) => return role_taken.send(()).unwrap(),
                        Task::Run(started) => {
                            (started.job)();
                            pool.finish(started.id, Instant::now());
                        }
                    }
                }
            });
            Ok(())
        };
        pool.start(Box::new(start_thread)).unwrap();
        roles.recv().unwrap();
        Self { pool, roles }
    }

    fn submit(&self, job: impl FnOnce() + Send + 'static) {
        let kind = JobKind::New { class: 0, may_run_inline: false };
        assert!(self.pool.submit(Box::new(job), kind, 0, Instant::now()).refused.is_none());
    }

    /// The checker fails the test unless every thread ends.
    fn stop(self) {
        self.pool.tell_threads_to_end();
    }
}

/// Counts the jobs that run at once, and fails if they are too many.
#[derive(Clone)]
struct Occupancy(Arc<AtomicUsize>, usize);

impl Occupancy {
    fn run_job(&self) {
        assert!(self.0.fetch_add(1, SeqCst) < self.1, "more jobs run than there are permits");
        self.0.fetch_sub(1, SeqCst);
    }
}

#[test]
fn every_job_runs_and_never_without_a_permit() {
    check_many(|| {
        let (test, occupancy) = (TestPool::start(2), Occupancy(Arc::default(), 2));
        let (done, dones) = mpsc::channel();
        for _batch in 0..2 {
            let has_permit = test.pool.acquire_permit(Instant::now());
            for _ in 0..2 {
                let (done, occupancy) = (done.clone(), occupancy.clone());
                test.submit(move || {
                    occupancy.run_job();
                    done.send(()).unwrap();
                });
            }
            if has_permit {
                occupancy.run_job();
                test.pool.release_permit();
            } else {
                test.pool.wake_worker();
            }
        }
        (0..4).for_each(|_| dones.recv().unwrap());
        test.stop();
    });
}

#[test]
fn one_wake_up_gets_a_thread_for_each_job_that_blocks() {
    check_many(|| {
        let (test, all_running) = (TestPool::start(3), Arc::new(shuttle::sync::Barrier::new(4)));
        for _ in 0..3 {
            let all_running = all_running.clone();
            test.submit(move || _ = all_running.wait());
        }
        test.pool.wake_worker();
        all_running.wait();
        test.stop();
    });
}

#[test]
fn a_role_finds_a_thread_while_every_worker_is_blocked() {
    check_many(|| {
        let test = TestPool::start(2);
        assert!(test.pool.acquire_permit(Instant::now()));
        let mut releases = Vec::new();
        for _ in 0..3 {
            let (release, released) = mpsc::channel::<()>();
            releases.push(release);
            test.submit(move || _ = released.recv());
        }
        test.pool.wake_worker();
        // The polling thread is stuck in an inline job, and the monitor gives its role away.
        test.pool.hand_over(0);
        test.roles.recv().unwrap();
        drop(releases);
        test.stop();
    });
}

#[test]
fn exactly_one_thread_has_the_role_after_an_inline_job() {
    check_all(|| {
        let parts = Arc::new((InlineSlot::default(), Mutex::new(())));
        let for_monitor = parts.clone();
        let monitor = thread::spawn(move || {
            let (slot, mutex) = &*for_monitor;
            slot.take_role(mutex, slot.sequence())
        });
        let ((slot, mutex), alarm) = (&*parts, Alarm::default());
        let kept_role = (0..2).all(|_| slot.run(mutex, lock(mutex), &alarm, || ()).kept_role);
        assert_ne!(kept_role, monitor.join().unwrap());
        assert_eq!(slot.running_jobs(), 0);
    });
}

#[test]
fn the_monitor_never_sleeps_through_a_job_that_blocks_inline() {
    check_all(|| {
        let parts = Arc::new((InlineSlot::default(), Alarm::default()));
        let for_monitor = parts.clone();
        let monitor = thread::spawn(move || {
            let (slot, alarm) = &*for_monitor;
            alarm.sleep_unless(|| slot.sequence() != 0);
        });
        let ((slot, alarm), mutex) = (&*parts, Mutex::new(()));
        slot.run(&mutex, lock(&mutex), alarm, || monitor.join().unwrap());
    });
}

/// Stands in for a poll that only its waker can interrupt.
struct FakePoll {
    is_woken: AtomicBool,
    thread: thread::Thread,
}

impl Wake for FakePoll {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// A connection and a job for a loop that has none.
enum Never {}

impl Connection for Never {
    type Job = Self;
    type Context = ();

    fn descriptor(&self) -> Option<RawFd> {
        match *self {}
    }

    fn record(&mut self, _: Readiness) {}

    fn deliver(&mut self, (): ()) {}

    fn advance(&mut self, (): &mut (), _: &mut Turn<'_, Self>) -> TurnEnd {
        match *self {}
    }
}

impl Job for Never {
    type Output = ();
    type Environment = ();

    fn run(self, (): &(), _: Duration) {}

    fn refuse(self) {}
}

#[test]
fn the_acceptors_see_every_change_that_their_loop_is_woken_for() {
    check_many(|| {
        let poll =
            Arc::new(FakePoll { is_woken: AtomicBool::new(false), thread: thread::current() });
        let scheduler = Scheduler::<Never> {
            pool: Pool::new(PoolLimits { loops: 1, workers: 1, queued: 1, cpus: 1 }),
            inline_slots: Vec::new(),
            mailboxes: vec![Arc::new(Mailbox::new(Waker::from(poll.clone())))],
        };
        let event_loop = EventLoop::<Never>::new(0, (), &scheduler);
        let (must_stop, waker) = (Arc::new(AtomicBool::new(false)), scheduler.acceptor_waker());
        let flag = must_stop.clone();
        thread::spawn(move || {
            flag.store(true, SeqCst);
            waker.wake();
        });
        loop {
            let mut has_stopped = false;
            drop(event_loop.wake_up(|| has_stopped = must_stop.load(SeqCst)));
            if has_stopped {
                break;
            }
            if event_loop.mailbox.prepare_to_sleep() {
                while !poll.is_woken.swap(false, SeqCst) {
                    thread::park();
                }
            }
        }
    });
}

#[test]
fn a_loop_never_sleeps_through_a_message() {
    check_many(|| {
        let poll =
            Arc::new(FakePoll { is_woken: AtomicBool::new(false), thread: thread::current() });
        let mailbox = Arc::new(Mailbox::new(Waker::from(poll.clone())));
        for message in 0..3 {
            let mailbox = mailbox.clone();
            thread::spawn(move || mailbox.send(message));
        }
        let mut count = 0;
        while count < 3 {
            if mailbox.prepare_to_sleep() {
                while !poll.is_woken.swap(false, SeqCst) {
                    thread::park();
                }
            }
            let mut received = Vec::new();
            mailbox.wake_up();
            mailbox.receive(&mut received);
            count += received.len();
        }
    });
}
