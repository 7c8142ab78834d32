//! The Redis side: one consumer in a stream's consumer group. Nothing here knows lameduck.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::streams::{
    StreamAutoClaimOptions, StreamAutoClaimReply, StreamId, StreamReadOptions, StreamReadReply,
};
use redis::{Client, Commands, Connection, RedisError, RedisResult};

const STREAM: &str = "jobs";
const GROUP: &str = "printers";
const BILLS: &str = "bills";

const BATCH: usize = 10;
const MOST_PAGES: u32 = 200;

/// When another consumer may take a job over. It is longer than the longest batch.
const LEASE_MS: u64 = 30_000;

/// The longest wait for a new job, and so for the loop to notice a drain.
const BLOCK_MS: usize = 250;

/// Without it, a Redis that hangs would hang the loop, and that would fail liveness.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Only the first acknowledgement of a job counts, so a job that ran twice is billed once.
const ACKNOWLEDGE: &str = "
    local group, id, user, pages = unpack(ARGV)
    if redis.call('XACK', KEYS[1], group, id) == 1 then
        redis.call('HINCRBY', KEYS[2], user, pages)
    end";

/// Redis can't put a job back, so this ages it by a whole lease. Deleting a consumer drops its
/// jobs, so they move to another name first.
const LEAVE: &str = "
    local group, consumer, lease = unpack(ARGV)
    local jobs = redis.call('XPENDING', KEYS[1], group, '-', '+', 1e9, consumer)
    for _, job in ipairs(jobs) do
        redis.call('XCLAIM', KEYS[1], group, 'nobody', 0, job[1], 'IDLE', lease, 'JUSTID')
    end
    redis.call('XGROUP', 'DELCONSUMER', KEYS[1], group, consumer)
    return #jobs";

pub struct Queue {
    client: Client,
    consumer: String,
    /// Made on demand, and dropped after any error.
    connection: Option<Connection>,
}

pub struct Job {
    pub id: String,
    pub pages: u32,
    user: String,
}

impl Queue {
    /// Does not connect, so the program starts whether or not Redis is up.
    pub fn new(url: &str) -> RedisResult<Self> {
        // In a container, every replica has the same process id.
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let consumer = format!("printer-{}", started.as_nanos());
        Ok(Self { client: Client::open(url)?, consumer, connection: None })
    }

    /// The next jobs, if any come soon. An entry that is no job is acknowledged, or it would come
    /// back for ever.
    pub fn claim(&mut self) -> RedisResult<Vec<Job>> {
        self.with(|redis, consumer| {
            let mut jobs = Vec::new();
            for entry in next_entries(redis, consumer)? {
                if let Some(job) = Job::parse(&entry) {
                    jobs.push(job);
                } else {
                    log::warn!(
                        "skipping {}: it needs a user and 1 to {MOST_PAGES} pages",
                        entry.id
                    );
                    let () = redis.xack(STREAM, GROUP, &[&entry.id])?;
                }
            }
            Ok(jobs)
        })
    }

    /// Ends the job and bills its user, both or neither.
    pub fn acknowledge(&mut self, job: &Job) -> RedisResult<()> {
        self.with(|redis, _| {
            let arguments = (GROUP, &job.id, &job.user, job.pages);
            script(ACKNOWLEDGE, &[STREAM, BILLS]).arg(arguments).query(redis)
        })
    }

    /// Leaves the group, and gives back the jobs that are not acknowledged. Returns their number.
    pub fn leave(&mut self) -> RedisResult<usize> {
        self.with(|redis, consumer| {
            script(LEAVE, &[STREAM]).arg((GROUP, consumer, LEASE_MS)).query(redis)
        })
    }

    fn with<T>(
        &mut self,
        commands: impl FnOnce(&mut Connection, &str) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut redis = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let answer = commands(&mut redis, &self.consumer)?;
        self.connection = Some(redis);
        Ok(answer)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let mut redis = self.client.get_connection_with_timeout(TIMEOUT)?;
        redis.set_read_timeout(Some(TIMEOUT))?;
        redis.set_write_timeout(Some(TIMEOUT))?;
        match redis.xgroup_create_mkstream(STREAM, GROUP, "0") {
            Err(error) if error.code() != Some("BUSYGROUP") => return Err(error),
            Ok(()) | Err(_) => log::info!("connected to Redis as {}", self.consumer),
        }
        Ok(redis)
    }
}

/// Whether a signal cut a call short. Linux restarts no read that has a timeout.
pub fn is_interruption(error: &RedisError) -> bool {
    let cause = error.source().and_then(|it| it.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let cause = cause.and_then(|it| it.downcast_ref::<io::Error>());
    cause.is_some_and(|it| it.kind() == io::ErrorKind::Interrupted)
}

/// First what an outage interrupted, then what other consumers left, and then what is new.
fn next_entries(redis: &mut Connection, consumer: &str) -> RedisResult<Vec<StreamId>> {
    let interrupted = read(redis, consumer, "0")?;
    if !interrupted.is_empty() {
        return Ok(interrupted);
    }
    let options = StreamAutoClaimOptions::default().count(BATCH);
    let left: StreamAutoClaimReply =
        redis.xautoclaim_options(STREAM, GROUP, consumer, LEASE_MS, "0", options)?;
    if left.claimed.is_empty() { read(redis, consumer, ">") } else { Ok(left.claimed) }
}

fn read(redis: &mut Connection, consumer: &str, from: &str) -> RedisResult<Vec<StreamId>> {
    let options = StreamReadOptions::default().group(GROUP, consumer).count(BATCH).block(BLOCK_MS);
    let reply: Option<StreamReadReply> = redis.xread_options(&[STREAM], &[from], &options)?;
    Ok(reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids).collect())
}

fn script(source: &str, keys: &[&str]) -> redis::Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(source).arg(keys.len()).arg(keys);
    command
}

impl Job {
    fn parse(entry: &StreamId) -> Option<Self> {
        let pages = entry.get("pages").filter(|pages| (1..=MOST_PAGES).contains(pages))?;
        Some(Self { id: entry.id.clone(), pages, user: entry.get("user")? })
    }
}
