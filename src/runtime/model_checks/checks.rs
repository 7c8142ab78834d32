//! The models. The first ones check the pool alone, and the rest the threads of a whole runtime.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler};
use shuttle::sync::mpsc;
use shuttle::{Config, FailurePersistence, Runner};

use super::alarm::Alarm;
use super::class::Class;
use super::dispatch::Dispatcher;
use super::event_loop::EventLoop;
use super::inline_slot::InlineSlot;
use super::job_queue::PoolLimits;
use super::poller::Poller;
use super::pool::{Duty, Pool};
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::atomic::{AtomicBool, AtomicUsize};
use super::primitives::{Mutex, lock, thread};
use super::runtime::{AcceptOutcome, Acceptor, Runtime};
use super::scheduler::Scheduler;
use super::task::{Next, Task, Turn};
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
        let pool = Arc::new(Pool::<TestJob>::new(PoolLimits::fixed(workers, 9, 9), Instant::now()));
        let (role_taken, roles) = mpsc::channel();
        let (weak, role_taken) = (Arc::downgrade(&pool), std::sync::Mutex::new(role_taken));
        let start_thread = move || {
            let (pool, role_taken) = (weak.upgrade().unwrap(), role_taken.lock().unwrap().clone());
            thread::spawn(move || {
                let mut is_first_call = true;
                while let Some(duty) =
                    pool.await_duty(None, std::mem::take(&mut is_first_call), Instant::now)
                {
                    match duty {
                        // The test's own thread acts as the polling one from here on.
                        Duty::Poll(_) => return role_taken.send(()).unwrap(),
                        Duty::Run(started) => {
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
        assert!(
            self.pool.submit(Box::new(job), Class::new(0), &[], || 0, Instant::now()).1.is_none()
        );
    }

    /// The checker fails the test unless every thread ends.
    fn stop(self) {
        self.pool.stop();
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
            let has_permit = test.pool.acquire_permit(Instant::now()).is_some();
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
        assert!(test.pool.acquire_permit(Instant::now()).is_some());
        let mut releases = Vec::new();
        for _ in 0..3 {
            let (release, released) = mpsc::channel::<()>();
            releases.push(release);
            test.submit(move || _ = released.recv());
        }
        test.pool.wake_worker();
        // The polling thread is stuck in an inline job, and the monitor gives its role away.
        test.pool.hand_over(0, Class::new(0), Instant::now());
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
            let sequence = slot.sequence();
            let _guard = lock(mutex);
            slot.take_role(sequence)
        });
        let (slot, mutex) = &*parts;
        let mut guard = Some(lock(mutex));
        let kept_role = (0..2).all(|_| {
            let sequence = slot.begin_job();
            guard = None;
            guard = Some(lock(mutex));
            slot.end_job(sequence)
        });
        drop(guard);
        assert_ne!(kept_role, monitor.join().unwrap());
        assert!(!InlineSlot::is_running(slot.sequence()));
    });
}

/// A task that starts its jobs one after another, inline where it may, and reports each output.
struct Jobs {
    left: Vec<TestJob>,
    is_busy: bool,
    outputs: mpsc::Sender<()>,
}

impl Task for Jobs {
    type Job = TestJob;
    type Output = ();
    type Shared = ();
    type Local = ();

    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    fn record(&mut self, _: Readiness) {}

    fn advance(&mut self, output: Option<()>, (): &mut (), turn: &mut Turn<'_, Self>) -> Next {
        if output.is_some() {
            assert!(std::mem::take(&mut self.is_busy), "an output has come twice");
            self.outputs.send(()).unwrap();
        }
        if !self.is_busy {
            let Some(job) = self.left.pop() else { return Next::Close };
            self.is_busy = true;
            if turn.may_run_inline(Class::new(0)) {
                turn.run_inline(job, Class::new(0));
            } else {
                turn.submit(job, Class::new(0), &[]);
            }
        }
        Next::Wait
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn run(job: TestJob, (): &(), _: Duration) {
        job();
    }

    fn refuse(_: TestJob) {
        panic!("the queue has room");
    }
}

/// One loop and its threads, with no monitor.
struct TestRuntime {
    dispatcher: Arc<Dispatcher<Jobs>>,
    runtime: Arc<Runtime<Jobs>>,
    loop_closed: mpsc::Receiver<()>,
}

impl TestRuntime {
    fn start(acceptors: Vec<Box<dyn Acceptor<Jobs>>>) -> Self {
        let limits = PoolLimits::fixed(2, 9, 9);
        let scheduler = Scheduler::new(limits, Instant::now());
        let runtime = Runtime::new(scheduler, Arc::default(), |_| (), acceptors);
        runtime.loops()[0].assume_quick(Class::new(0));
        let (is_open, loop_closed) = mpsc::channel();
        let on_failure = Box::new(|failure| panic!("a thread {failure}"));
        let dispatcher = Dispatcher::new(runtime.clone(), vec![Poller::new(is_open)], on_failure);
        let for_threads = dispatcher.clone();
        let start_thread = move || {
            let dispatcher = for_threads.clone();
            thread::spawn(move || dispatcher.run_thread(None));
            Ok(())
        };
        runtime.scheduler().pool.start(Box::new(start_thread)).unwrap();
        Self { dispatcher, runtime, loop_closed }
    }

    /// Adds a task, and returns where its outputs are reported.
    fn add(&self, jobs: Vec<TestJob>) -> mpsc::Receiver<()> {
        let (outputs, reported) = mpsc::channel();
        self.runtime.loops()[0].add(Jobs { left: jobs, is_busy: false, outputs });
        reported
    }

    fn slot(&self) -> &InlineSlot {
        &self.runtime.scheduler().inline_slots[0]
    }

    fn alarm(&self) -> &Alarm {
        &self.runtime.scheduler().pool.monitor_alarm
    }

    /// The checker fails the test unless the loop closes and every thread ends.
    fn stop(self) {
        self.dispatcher.begin_stop();
        self.loop_closed.recv().unwrap_err();
        self.runtime.scheduler().pool.stop();
    }
}

fn quick_jobs(count: usize) -> Vec<TestJob> {
    (0..count).map(|_| Box::new(|| ()) as TestJob).collect()
}

#[test]
fn a_loop_never_sleeps_through_a_message() {
    check_many(|| {
        let test = TestRuntime::start(Vec::new());
        let tasks = [1, 1, 1].map(|count| test.add(quick_jobs(count)));
        tasks.iter().for_each(|outputs| outputs.recv().unwrap());
        test.stop();
    });
}

#[test]
fn each_output_comes_once_whenever_the_role_is_taken_over() {
    check_many(|| {
        let test = TestRuntime::start(Vec::new());
        let tasks = [2, 2].map(|count| test.add(quick_jobs(count)));
        test.alarm().sleep_unless(|| test.slot().sequence() != 0);
        for _ in 0..2 {
            test.runtime.loops()[0].give_role_away(test.slot().sequence(), Instant::now());
        }
        tasks.iter().for_each(|outputs| assert_eq!(outputs.iter().count(), 2));
        assert_eq!(test.runtime.scheduler().load().running, 0);
        test.stop();
    });
}

#[test]
fn the_monitor_never_sleeps_through_a_job_that_blocks_inline() {
    check_many(|| {
        let (test, (release, released)) = (TestRuntime::start(Vec::new()), mpsc::channel::<()>());
        let blocked = test.add(vec![Box::new(move || _ = released.recv())]);
        let other = test.add(quick_jobs(1));
        test.alarm().sleep_unless(|| test.slot().sequence() != 0);
        assert!(test.runtime.loops()[0].give_role_away(test.slot().sequence(), Instant::now()));
        other.recv().unwrap();
        drop(release);
        blocked.recv().unwrap();
        test.stop();
    });
}

/// An acceptor that closes when it finds its flag set.
struct Stoppable {
    must_stop: Arc<AtomicBool>,
    _is_open: mpsc::Sender<()>,
}

impl Acceptor<Jobs> for Stoppable {
    fn descriptor(&self) -> RawFd {
        0
    }

    fn accept(&mut self, _: bool, _: &[EventLoop<Jobs>], _: Instant) -> AcceptOutcome {
        if self.must_stop.load(SeqCst) { AcceptOutcome::Close } else { AcceptOutcome::Wait(None) }
    }
}

fn check_acceptor_is_woken_by(wake: fn(&Scheduler<Jobs>)) {
    let (must_stop, (is_open, closed)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let acceptor = Stoppable { must_stop: must_stop.clone(), _is_open: is_open };
    let test = TestRuntime::start(vec![Box::new(acceptor)]);
    // The second wake-up may come at any point of the round that the first one causes.
    wake(test.runtime.scheduler());
    must_stop.store(true, SeqCst);
    wake(test.runtime.scheduler());
    closed.recv().unwrap_err();
    test.stop();
}

#[test]
fn the_acceptors_see_every_change_that_their_loop_is_woken_for() {
    check_many(|| check_acceptor_is_woken_by(Scheduler::wake_all_connections));
    check_many(|| check_acceptor_is_woken_by(|scheduler| scheduler.acceptor_waker().wake()));
}
