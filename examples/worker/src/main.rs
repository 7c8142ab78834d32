//! Prints the jobs of a Redis stream. The program has its own loop, on the main thread, and its own
//! signal handling. lameduck adds the probes and the drain.

mod queue;

use std::time::Duration;
use std::{env, io, thread};

use lameduck::{Config, Lifecycle, Report, Result, Router, Server, State, Watchdog};
use queue::{Queue, is_interruption};
use redis::RedisResult;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

/// Stands for the real work, which must be safe to repeat: only the bill is written once.
const TIME_PER_PAGE: Duration = Duration::from_millis(10);

const RETRY_PAUSE: Duration = Duration::from_millis(500);

fn main() -> Result<Report> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let mut queue = Queue::new(&setting("REDIS_URL", "redis://127.0.0.1"))
        .map_err(|why| format!("REDIS_URL is not valid: {why}"))?;
    let stalled_after = (setting("WORKER_STALL_SECONDS", "60").parse().map(Duration::from_secs))
        .map_err(|why| format!("WORKER_STALL_SECONDS is not a whole number: {why}"))?;

    // No router sends requests here, so the drain has none to wait for.
    let config = Config::from_env()?.drain_min(Duration::ZERO).drain_quiet(Duration::ZERO);
    let life = Lifecycle::new(&config);
    handle_signals(life.clone())?;
    let probes = Server::bind(&config, &life)?;
    probes.serve(Router::new())?;

    consume(&mut queue, &life, &life.watchdog("consumer", stalled_after));
    Ok(life.wait())
}

fn setting(name: &str, default: &str) -> String {
    let value = env::var(name).unwrap_or_default();
    if value.trim().is_empty() { default } else { value.trim() }.into()
}

fn handle_signals(life: Lifecycle) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGUSR1])?;
    thread::spawn(move || {
        for signal in &mut signals {
            match signal {
                SIGUSR1 => log::info!("status: {:?}", life.state()),
                _ => life.drain(),
            }
        }
    });
    Ok(())
}

/// Runs until a drain begins. The drain in turn waits for this to return.
fn consume(queue: &mut Queue, life: &Lifecycle, watchdog: &Watchdog) {
    let Some(_hold) = life.claim("consumer") else { return };
    while life.state() < State::Draining {
        // The beat says that the loop turns, not that Redis answers: no restart would mend Redis.
        watchdog.beat();
        if let Err(error) = print_batch(queue, life, watchdog)
            && !is_interruption(&error)
        {
            log::warn!("Redis failed, and will be tried again: {error}");
            life.sleep(RETRY_PAUSE);
        }
    }
    life.note(match queue.leave() {
        Ok(jobs) => format!("gave {jobs} jobs back"),
        Err(error) => format!("any claimed jobs must wait for their lease to end: {error}"),
    });
}

fn print_batch(queue: &mut Queue, life: &Lifecycle, watchdog: &Watchdog) -> RedisResult<()> {
    for job in queue.claim()? {
        if life.state() >= State::Draining {
            break;
        }
        log::info!("printing {}", job.id);
        thread::sleep(TIME_PER_PAGE * job.pages);
        queue.acknowledge(&job)?;
        watchdog.beat();
    }
    Ok(())
}
