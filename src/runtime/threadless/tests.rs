//! The rules of rounds, timers and the pool, in virtual time.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::*;
use crate::runtime::{
    AcceptOutcome, Acceptor, Class, EventLoop, Next, PoolLimits, Scheduler, Turn,
};
use crate::sync::lock;

const LISTENER: RawFd = 0;
const READABLE: Readiness =
    Readiness { readable: true, writable: false, read_closed: false, failed: false };
const TIMEOUT: Duration = Duration::from_secs(10);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The sockets of all tasks, and what happened to those tasks.
#[derive(Default)]
struct World {
    backlog: Vec<RawFd>,
    input: BTreeMap<RawFd, VecDeque<char>>,
    log: Vec<String>,
}

/// Starts a job for each letter that it reads, and closes after a silence. Only a capital may run
/// inline.
struct Echo {
    descriptor: RawFd,
    is_readable: bool,
    deadline: Instant,
}

impl Task for Echo {
    type Job = char;
    type Output = char;
    type Shared = ();
    type Local = Arc<Mutex<World>>;

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.descriptor)
    }

    fn record(&mut self, readiness: Readiness) {
        self.is_readable |= readiness.readable;
    }

    fn advance(
        &mut self,
        output: Option<char>,
        world: &mut Self::Local,
        turn: &mut Turn<'_, Self>,
    ) -> Next {
        let World { input, log, .. } = &mut *lock(world);
        log.push(format!("{}{}", self.descriptor, output.unwrap_or('-')));
        while self.is_readable && !turn.has_inline_job() {
            let Some(letter) = input.entry(self.descriptor).or_default().pop_front() else {
                self.is_readable = false;
                break;
            };
            self.deadline = turn.now() + TIMEOUT;
            if letter.is_uppercase() && turn.may_run_inline(Class::new(0)) {
                turn.run_inline(letter, Class::new(0));
            } else {
                turn.submit(letter, Class::new(0), &[]);
            }
        }
        if turn.now() >= self.deadline { Next::Close } else { Next::Wait }
    }

    fn deadline(&self) -> Option<Instant> {
        Some(self.deadline)
    }

    fn run(letter: char, (): &(), _: Duration) -> char {
        letter
    }

    fn refuse(_: char) -> char {
        '!'
    }
}

struct Listener(Arc<Mutex<World>>);

impl Acceptor<Echo> for Listener {
    fn descriptor(&self) -> RawFd {
        LISTENER
    }

    fn accept(
        &mut self,
        is_readable: bool,
        loops: &[EventLoop<Echo>],
        now: Instant,
    ) -> AcceptOutcome {
        if is_readable {
            for descriptor in lock(&self.0).backlog.drain(..) {
                loops[0].add(Echo { descriptor, is_readable: true, deadline: now + TIMEOUT });
            }
        }
        AcceptOutcome::Wait(None)
    }
}

/// One loop with the idle tasks 1 and 2, on one CPU, with four workers and room for two more jobs.
struct Rig {
    driver: Threadless<Echo>,
    runtime: Arc<Runtime<Echo>>,
    world: Arc<Mutex<World>>,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        let now = Instant::now();
        let world = Arc::new(Mutex::new(World { backlog: vec![1, 2], ..World::default() }));
        let scheduler = Scheduler::new(PoolLimits::fixed(4, 2, 1), now);
        let acceptors: Vec<Box<dyn Acceptor<Echo>>> = vec![Box::new(Listener(world.clone()))];
        let runtime = Runtime::new(scheduler, Arc::default(), |_| world.clone(), acceptors);
        let mut rig = Self { driver: Threadless::new(runtime.clone(), now), runtime, world, now };
        rig.driver.report(LISTENER, READABLE);
        assert!(rig.round().is_none());
        assert_eq!(rig.turns(), "1- 2-");
        rig.runtime.loops()[0].assume_quick(Class::new(0));
        rig
    }

    /// Puts input in a socket, without the event.
    fn arrive(&self, descriptor: RawFd, letters: &str) {
        lock(&self.world).input.entry(descriptor).or_default().extend(letters.chars());
    }

    fn send(&mut self, descriptor: RawFd, letters: &str) {
        self.arrive(descriptor, letters);
        self.driver.report(descriptor, READABLE);
    }

    fn round(&mut self) -> Option<Begun<Echo>> {
        assert_eq!(self.next_round(), Some(self.now));
        self.driver.round(0, self.now)
    }

    fn next_round(&self) -> Option<Instant> {
        self.driver.next_round(0, self.now)
    }

    fn finish(&mut self, Begun { job, waited, run }: Begun<Echo>) -> Option<Begun<Echo>> {
        self.driver.finish(run, self.runtime.run(job, waited), self.now)
    }

    fn start_jobs(&mut self) -> Vec<Begun<Echo>> {
        std::iter::from_fn(|| self.driver.start_job(self.now)).collect()
    }

    /// The turns since the last call, each as its task and its output.
    fn turns(&self) -> String {
        std::mem::take(&mut lock(&self.world).log).join(" ")
    }

    fn open_tasks(&self) -> Vec<RawFd> {
        let mut open = Vec::new();
        self.runtime.loops()[0].for_each_connection(|_, task| open.push(task.descriptor));
        open
    }
}

#[test]
fn an_inline_jobs_output_comes_with_the_next_turn() {
    let mut rig = Rig::new();
    rig.send(1, "AB");
    rig.send(2, "C");
    let mut inline = rig.round();
    while let Some(begun) = inline {
        assert_eq!(rig.next_round(), None);
        inline = rig.finish(begun);
    }
    assert_eq!(rig.turns(), "1- 1A 1B 2- 2C");
    assert_eq!(rig.next_round(), Some(rig.now + TIMEOUT));
}

#[test]
fn a_task_with_endless_inline_jobs_lets_the_others_have_their_turns() {
    let mut rig = Rig::new();
    rig.send(1, &"A".repeat(100));
    rig.send(2, "");
    while rig.next_round() == Some(rig.now) {
        let mut inline = rig.round();
        while let Some(begun) = inline {
            inline = rig.finish(begun);
        }
    }
    let turns = rig.turns();
    assert_eq!(turns.matches("1A").count(), 100);
    assert!(turns.find("2-") < turns.rfind("1A"), "{turns}");
}

#[test]
fn a_take_over_gives_the_task_a_turn_and_its_output_comes_later() {
    let mut rig = Rig::new();
    rig.send(1, "A");
    rig.send(2, "");
    let slow = rig.round().unwrap();
    rig.now += ms(1);
    assert!(rig.driver.take_role(&slow.run, rig.now).is_none());
    assert_eq!(rig.turns(), "1- 2- 1-");
    assert_eq!(rig.runtime.scheduler().load().running, 1);

    rig.now += ms(500);
    assert!(rig.finish(slow).is_none());
    assert_eq!((rig.turns().as_str(), rig.runtime.scheduler().load().running), ("1A", 0));
}

#[test]
fn input_that_came_in_time_is_read_before_the_timer_fires_even_if_its_event_is_late() {
    let mut rig = Rig::new();
    rig.arrive(1, "a");
    rig.now += 2 * TIMEOUT;
    rig.round();
    assert_eq!(rig.open_tasks(), [1]);
}

#[test]
fn input_that_came_in_time_is_read_in_a_turn_that_a_worker_gives_after_a_pause() {
    let mut rig = Rig::new();
    rig.send(1, "a");
    rig.round();
    let job = rig.start_jobs().remove(0);
    rig.send(1, "b");
    rig.now += 2 * TIMEOUT;
    rig.finish(job);
    assert_eq!(rig.open_tasks(), [1, 2]);
}

#[test]
fn jobs_get_more_workers_than_cpus_only_while_they_block() {
    for (is_computing, further_jobs) in [(true, 0), (false, 3)] {
        let mut rig = Rig::new();
        rig.send(1, "abcdef");
        rig.round();
        let first = rig.start_jobs();
        assert!(first.len() == 1 && rig.driver.needs_sampling());
        rig.driver.sample(|number| is_computing && number == first[0].run.number, rig.now + ms(1));
        assert_eq!(rig.start_jobs().len(), further_jobs);
    }
}

#[test]
fn a_job_that_a_full_queue_refuses_gets_its_output_in_the_next_round() {
    let mut rig = Rig::new();
    rig.send(1, "abcdefg");
    rig.round();
    rig.round();
    assert_eq!(rig.turns(), "1- 1!");
}

#[test]
fn a_stop_closes_every_task_and_drops_the_jobs_that_wait() {
    let mut rig = Rig::new();
    rig.send(1, "ab");
    rig.round();
    let Rig { driver, runtime, .. } = rig;
    driver.stop();
    runtime.loops()[0].for_each_connection(|_, _| panic!("a task is left"));
    assert_eq!(runtime.scheduler().load().waiting, 0);
}
