//! Real processes of `worker`, against a Redis that each test starts for itself.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use redis::streams::StreamPendingReply;
use redis::{Commands, Connection, RedisResult};
use support::{Process, Signal, Testbed, eventually, get, ms};
use tempfile::TempDir;

/// The worker's watchdog. An outage has to last longer to prove anything.
const STALL: Duration = Duration::from_secs(6);

struct Redis {
    process: Option<Process>,
    folder: TempDir,
    port: u16,
}

impl Redis {
    fn start() -> Self {
        // Below the ports that the kernel hands out, so that it stays free during an outage.
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = std::iter::repeat_with(|| fastrand::u16(20_100..30_000)).find(is_free).unwrap();
        let mut redis = Self { process: None, folder: TempDir::new().unwrap(), port };
        redis.run();
        redis
    }

    fn run(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string()]);
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        self.process =
            Some(Process::spawn(command.current_dir(&self.folder).stdout(Stdio::null())));
        let answers = || self.connect().and_then(|mut redis| redis.exists::<_, bool>("jobs"));
        eventually("Redis answers", || answers().is_ok());
    }

    fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    fn connect(&self) -> RedisResult<Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    fn worker(&self, stall: Duration) -> Testbed {
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command.env("REDIS_URL", self.url());
        Testbed::start_as(command.env("WORKER_STALL_SECONDS", stall.as_secs().to_string()), &[])
    }

    /// Adds a job for each of these users.
    fn add(&self, users: Range<u32>, pages: u32) {
        let mut redis = self.connect().unwrap();
        for user in users {
            let () = redis.xadd("jobs", "*", &[("user", user), ("pages", pages)]).unwrap();
        }
    }

    fn bills(&self) -> BTreeMap<u32, u32> {
        self.connect().unwrap().hgetall("bills").unwrap()
    }

    fn unacknowledged(&self) -> usize {
        let pending: StreamPendingReply =
            self.connect().unwrap().xpending("jobs", "printers").unwrap();
        pending.count()
    }

    #[track_caller]
    fn await_bills(&self, users: Range<u32>, pages: u32) {
        eventually("every job is billed", || self.bills().len() == users.len());
        assert_eq!(self.bills(), users.map(|user| (user, pages)).collect());
        assert_eq!(self.unacknowledged(), 0);
    }
}

fn survives(stop: impl FnOnce(&mut Redis), resume: impl FnOnce(&mut Redis)) {
    let mut redis = Redis::start();
    let mut worker = redis.worker(STALL);
    redis.add(0..30, 10);
    worker.await_log("printing");

    stop(&mut redis);
    worker.await_log("Redis failed");
    let outage = Instant::now();
    while outage.elapsed() < STALL + ms(1000) {
        assert_eq!(["/livez", "/readyz"].map(|path| get(worker.addr, path).status), [200, 200]);
        thread::sleep(ms(50));
    }

    resume(&mut redis);
    redis.add(30..35, 10);
    redis.await_bills(0..35, 10);
    assert!(worker.is_running());
    worker.signal(Signal::TERM);
    assert!(worker.wait().success());
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_that_is_killed_fails_no_probe_and_the_worker_carries_on() {
    survives(|redis| redis.process = None, Redis::run);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_that_hangs_fails_no_probe_and_the_worker_carries_on() {
    survives(|redis| redis.signal(Signal::STOP), |redis| redis.signal(Signal::CONT));
}

#[test]
#[ignore = "needs redis-server"]
fn a_loop_that_stalls_does_fail_liveness() {
    let redis = Redis::start();
    redis.add(0..10, 200);
    let worker = redis.worker(Duration::from_secs(1));
    eventually("liveness fails", || get(worker.addr, "/livez").text().contains("[-]consumer"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_drain_acknowledges_the_job_under_way_and_gives_back_the_rest() {
    let redis = Redis::start();
    redis.add(0..1, 200);
    redis.add(1..5, 1);
    let mut first = redis.worker(STALL);
    first.await_log("printing");
    first.signal(Signal::TERM);
    assert!(first.wait().success());
    first.await_log("gave 4 jobs back");
    assert_eq!(redis.bills(), [(0, 200)].into());

    // The next worker's very first claim finds them, so they come before a job that is new.
    let new: String =
        redis.connect().unwrap().xadd("jobs", "*", &[("user", 5), ("pages", 1)]).unwrap();
    let second = redis.worker(STALL);
    assert_ne!(second.await_log("printing "), new);
    eventually("every job is billed", || redis.bills().len() == 6);
    assert_eq!(redis.bills().values().sum::<u32>(), 205);
    assert_eq!(redis.unacknowledged(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn an_entry_that_is_no_job_holds_up_nothing() {
    let redis = Redis::start();
    let () = redis.connect().unwrap().xadd("jobs", "*", &[("pages", "many")]).unwrap();
    redis.add(0..1, 1);
    let worker = redis.worker(STALL);
    redis.await_bills(0..1, 1);
    worker.await_log("skipping");
}

#[test]
#[ignore = "needs redis-server"]
fn a_signal_is_not_taken_for_a_failure_of_redis() {
    let redis = Redis::start();
    let mut worker = redis.worker(STALL);
    for signal in [Signal::USR1, Signal::TERM] {
        eventually("the worker waits for a job", || {
            let clients = redis::cmd("INFO").arg("clients").query(&mut redis.connect().unwrap());
            clients.is_ok_and(|it: String| it.contains("blocked_clients:1"))
        });
        worker.signal(signal);
    }
    assert!(worker.wait().success());
    worker.await_log("gave 0 jobs back");
    assert!(!worker.log().contains("Redis failed"), "{}", worker.log());
}

#[test]
fn with_no_redis_it_starts_keeps_its_own_signals_and_stops_cleanly() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());
    let mut worker =
        Testbed::start_as(Command::new(env!("CARGO_BIN_EXE_worker")).env("REDIS_URL", url), &[]);
    worker.signal(Signal::USR1);
    assert_eq!(worker.await_log("status: "), "Ready");
    worker.signal(Signal::TERM);
    assert!(worker.wait().success());
}
