//! A daemon with a main loop, a pool of threads and a line protocol. A drain or a reload loses the
//! work of none of them.

mod lines;
mod status;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, thread};

use lameduck::http::StatusCode;
use lameduck::{
    BlockingListener, Config, Lifecycle, QueueSender, Report, Response, Result, Router, Server,
};
use status::Status;

const WORKERS: usize = 8;

/// Stands for the real work.
const TIME_PER_JOB: Duration = Duration::from_millis(20);

/// The workers finish a full queue in 2.5 s, which is well within a drain.
const WAITING_JOBS: usize = 1000;

/// A queue keeps each body in memory until its job is done.
const LARGEST_JOB: u64 = 16 << 10;

const WAITING_CALLS: usize = 100;
const TICK: Duration = Duration::from_secs(1);

static JOBS_DONE: AtomicU64 = AtomicU64::new(0);

fn main() -> Result<Report> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let lines_addr = env::var("DAEMON_LINES_ADDR").ok().filter(|addr| !addr.trim().is_empty());
    let lines_addr = lines_addr.as_deref().unwrap_or("127.0.0.1:7070");

    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    life.drain_on_signals()?;
    let listener = BlockingListener::bind("lines", lines_addr, &config, &life)
        .map_err(|error| format!("DAEMON_LINES_ADDR: {error}"))?;
    let server = Server::bind(&config, &life)?;
    let (jobs, backlog) = life.queue("jobs", WAITING_JOBS);
    let (calls, inbox) = life.queue("status", WAITING_CALLS);

    for backlog in vec![backlog; WORKERS] {
        thread::spawn(move || backlog.process(run_job));
    }
    thread::spawn(move || lines::serve(&listener));
    server.serve(routes(jobs, calls))?;

    let status = Status::default();
    while inbox.process_for(TICK, |()| status.describe()) {
        status.sample(JOBS_DONE.load(Ordering::Relaxed));
    }
    let report = life.wait();
    println!("{} jobs done", JOBS_DONE.load(Ordering::Relaxed));
    Ok(report)
}

fn routes(jobs: QueueSender<Vec<u8>>, calls: QueueSender<(), String>) -> Router {
    Router::new()
        .post("/jobs", move |req| {
            jobs.send(req.bytes()?.to_vec())?;
            Ok(Response::new(StatusCode::ACCEPTED))
        })
        .with(|route| route.body_limit(LARGEST_JOB))
        .get("/status", move |req| Ok(Response::text(calls.call((), req.deadline())?)))
        .with(|route| route.timeout(Duration::from_secs(5)))
}

fn run_job(body: Vec<u8>) {
    thread::sleep(TIME_PER_JOB);
    log::debug!("did a job of {} bytes", body.len());
    // The report is made after the last job has returned, so relaxed ordering is enough.
    JOBS_DONE.fetch_add(1, Ordering::Relaxed);
}
