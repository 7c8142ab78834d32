//! Where the parts of a response's body come from, if it is not in memory.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::client::Client;
use super::context::Context;
use super::job::{Continuation, JobId, Outcome, SMALL_BODY};
use super::pipe::{self, BlockingPipe, Pipe};
use super::remains::CleanUp;
use super::schedule::Schedule;
use super::site::Site;
use super::timers::Timer;
use crate::app::{Body, Feed, FeedOutput, FileBody, Peer, Reader, Writer};
use crate::logging;
use crate::os::Socket;

/// The most that is taken from a reader at once.
const READ_SIZE: usize = 64 << 10;

/// What a reader is always charged, and so the most that is taken from it while memory is tight.
const SMALL_READ: usize = 16 << 10;

/// The most of a file that one job sends, so that other jobs get their turn.
const FILE_BYTES_PER_JOB: u64 = 4 << 20;

/// A quiet event stream sends a comment this often, which keeps proxies from closing it.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A continuation in it is `None` while it is away as a job.
pub(super) enum Source {
    /// The protocol has been given all of the body.
    Exhausted,
    Reader(Option<Box<ReadPart>>),
    File(Option<Box<SendFile>>),
    Writer(Pipe, Option<Box<WriteAll>>),
    Events(Events),
}

pub(crate) enum Part {
    Data(Vec<u8>),
    /// Poll again at the connection's next turn.
    Pending,
    /// A file is being sent straight to the socket, which is full.
    SocketFull,
    End,
    /// The body is incomplete. Cut the response in a way that the client can tell.
    Failed,
}

impl Source {
    /// The memory that a body holds for as long as its client is slow. A small one is copied to the
    /// protocol's buffer, and is charged there. For a reader, this is the least.
    pub fn weight(body: &Body, owns_socket: bool, context: &mut Context) -> usize {
        match body {
            Body::Whole(Cow::Owned(body)) if body.len() > SMALL_BODY => body.capacity(),
            Body::Shared(body) if body.is_unique() => body.len(),
            Body::File(_) if owns_socket && context.transport().can_send_files() => 0,
            Body::Reader(..) | Body::File(_) => SMALL_READ,
            Body::Writer(_) => 2 * pipe::CAPACITY,
            Body::Whole(_) | Body::Shared(_) | Body::Events(_) | Body::Upgrade(_) => 0,
        }
    }

    /// What a reader holds once it has given `part`. The weight of any other body does not change.
    pub fn weight_with(&self, part: &Part) -> Option<usize> {
        let length = if let Part::Data(data) = part { data.len() } else { 0 };
        matches!(self, Self::Reader(_)).then_some(length.max(SMALL_READ))
    }

    pub fn new(body: Body, owns_socket: bool, id: JobId, context: &mut Context) -> Self {
        let reading =
            |reader, left| Self::Reader(Some(Box::new(ReadPart { reader, left, part: None })));
        match body {
            Body::Reader(reader, left) => reading(Some(reader), left),
            Body::File(file) if owns_socket && context.transport().can_send_files() => {
                let socket = context.transport().socket().clone();
                Self::File(Some(Box::new(SendFile { file, socket, sent: 0, result: Ok(false) })))
            }
            Body::File(file) => {
                let left = Some(file.length);
                reading(Some(Reader::new(file)), left)
            }
            Body::Writer(writer) => {
                let (pipe, writers_end) = Pipe::new(context.waker());
                let work = WriteAll { writer: Some(writer), pipe: writers_end, result: Ok(()) };
                context.continue_with(id, Box::new(work));
                Self::Writer(pipe, None)
            }
            Body::Events(feed) => {
                context.site.subscribers.add(&feed);
                let (waker, last_sent) = (context.waker(), context.now());
                Self::Events(Events { feed, waker, last_sent, has_probed: false })
            }
            Body::Whole(_) | Body::Shared(_) | Body::Upgrade(_) => Self::Exhausted,
        }
    }

    /// Takes back its continuation. Returns how many bytes that has written to the socket itself.
    pub fn deliver(&mut self, outcome: Outcome, context: &mut Context) -> u64 {
        match self {
            Self::Reader(work) => *work = outcome.into_continuation(),
            Self::Writer(_, work) => *work = outcome.into_continuation(),
            Self::File(work) => {
                *work = outcome.into_continuation();
                if let Some(SendFile { sent, result, .. }) = work.as_deref() {
                    context.transport().take_back_socket(*sent, matches!(result, Ok(true)));
                    return *sent;
                }
            }
            Self::Exhausted | Self::Events(_) => {}
        }
        0
    }

    pub fn poll(
        &mut self,
        id: JobId,
        schedule: &mut Option<Schedule>,
        client: &Client,
        context: &mut Context,
    ) -> Part {
        let part = match self {
            Self::Exhausted => Ok(Part::End),
            Self::Reader(work) => poll_reader(work, id, context),
            Self::File(work) => poll_file(work, id, context),
            Self::Writer(pipe, work) => match (pipe.take(), work) {
                (data, _) if !data.is_empty() => Ok(Part::Data(data)),
                (_, Some(work)) => std::mem::replace(&mut work.result, Ok(())).map(|()| Part::End),
                (_, None) => Ok(Part::Pending),
            },
            Self::Events(events) => Ok(events.poll(schedule, client, context)),
        };
        part.unwrap_or_else(|error| {
            let error = error.to_string();
            logging::error!("a response was cut, as its body failed: {}", error.escape_debug());
            Part::Failed
        })
    }

    /// Leaves the user's values to `clean_up`. Returns whether a job is still running.
    pub fn end(self, clean_up: &mut Option<Box<CleanUp>>) -> bool {
        match self {
            Self::Reader(None) | Self::File(None) | Self::Writer(_, None) => return true,
            Self::Reader(Some(work)) if work.reader.is_some() => CleanUp::keep(clean_up, work),
            _ => {}
        }
        false
    }
}

/// After the drain is cut, the clean-up hooks may be closing what the user's code needs.
fn check_time_is_left(site: &Site) -> io::Result<()> {
    match site.may_start_handler() {
        true => Ok(()),
        false => Err(io::Error::other("the drain ran out of time")),
    }
}

/// Takes the next part from the user's reader.
pub(super) struct ReadPart {
    /// `None` once it has ended or failed.
    reader: Option<Reader>,
    /// The rest of a declared length.
    left: Option<u64>,
    part: Option<io::Result<Vec<u8>>>,
}

impl Continuation for ReadPart {
    fn run(&mut self, site: &Site) {
        thread_local! {
            /// A reader may return only a few bytes, so each part is copied out of this at its true size.
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        let Some(reader) = &mut self.reader else { return };
        let part = BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(READ_SIZE, 0);
            check_time_is_left(site)?;
            let size = if site.budget.is_tight() { SMALL_READ } else { READ_SIZE };
            let length = reader.take(self.left.unwrap_or(u64::MAX)).read(&mut buffer[..size])?;
            match (length, &mut self.left) {
                (0, Some(1..)) => return Err(io::Error::other("it is shorter than it was")),
                (_, Some(left)) => *left -= length as u64,
                (_, None) => {}
            }
            Ok(buffer[..length].to_vec())
        });
        if part.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
            return;
        }
        if !part.as_ref().is_ok_and(|part| !part.is_empty() && self.left != Some(0)) {
            self.reader = None;
        }
        self.part = Some(part);
    }

    fn may_run_inline(&self) -> bool {
        false
    }
}

fn poll_reader(
    slot: &mut Option<Box<ReadPart>>,
    id: JobId,
    context: &mut Context,
) -> io::Result<Part> {
    let Some(work) = slot else { return Ok(Part::Pending) };
    if let Some(part) = work.part.take().transpose()?.filter(|part| !part.is_empty()) {
        return Ok(Part::Data(part));
    }
    Ok(match slot.take_if(|work| work.reader.is_some()) {
        Some(work) => {
            context.continue_with(id, work);
            Part::Pending
        }
        None => Part::End,
    })
}

/// Has the kernel send as much of a file as the socket takes.
pub(super) struct SendFile {
    file: FileBody,
    socket: Arc<dyn Socket>,
    /// How much the last job sent.
    sent: u64,
    /// Whether the last job stopped because the socket is full.
    result: io::Result<bool>,
}

impl SendFile {
    fn send(&mut self) -> io::Result<bool> {
        let FileBody { file, offset, length } = &mut self.file;
        while *length > 0 && self.sent < FILE_BYTES_PER_JOB {
            match self.socket.send_file(
                file,
                *offset,
                (*length).min(FILE_BYTES_PER_JOB - self.sent),
            ) {
                Ok(0) => return Err(io::Error::other("it is shorter than it was")),
                Ok(sent) => {
                    *offset += sent;
                    *length -= sent;
                    self.sent += sent;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}

impl Continuation for SendFile {
    fn run(&mut self, _: &Site) {
        self.sent = 0;
        self.result = self.send();
    }

    /// The file is most often in the page cache. If it is not, the monitor notices.
    fn may_run_inline(&self) -> bool {
        true
    }
}

fn poll_file(
    slot: &mut Option<Box<SendFile>>,
    id: JobId,
    context: &mut Context,
) -> io::Result<Part> {
    let Some(work) = slot else { return Ok(Part::Pending) };
    if let Err(error) = std::mem::replace(&mut work.result, Ok(false)) {
        return match error.kind() {
            // This is the client's doing, and so is not worth a line in the log.
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(Part::Failed),
            _ => Err(error),
        };
    }
    if work.file.length == 0 {
        return Ok(Part::End);
    }
    let Some(work) = slot.take_if(|_| context.transport().is_writable()) else {
        return Ok(Part::SocketFull);
    };
    context.transport().lend_socket();
    context.continue_with(id, work);
    Ok(Part::Pending)
}

/// Has the user's function write all of a body.
pub(super) struct WriteAll {
    writer: Option<Writer>,
    pipe: BlockingPipe,
    result: io::Result<()>,
}

impl Continuation for WriteAll {
    fn run(&mut self, site: &Site) {
        if let Some(writer) = self.writer.take() {
            self.result = check_time_is_left(site).and_then(|()| writer.run(&mut self.pipe));
        }
    }

    fn is_paced_by_client(&self) -> bool {
        true
    }

    fn may_run_inline(&self) -> bool {
        false
    }
}

pub(super) struct Events {
    feed: Feed,
    waker: Waker,
    last_sent: Instant,
    has_probed: bool,
}

impl Events {
    fn poll(
        &mut self,
        schedule: &mut Option<Schedule>,
        client: &Client,
        context: &mut Context,
    ) -> Part {
        context.check_peer();
        if schedule.as_mut().is_some_and(|schedule| schedule.has_ended(context)) {
            self.feed.end();
        }
        let text = match self.feed.take_up_to(SMALL_BODY, &self.waker) {
            FeedOutput::Text(text) => text,
            FeedOutput::Ended => return Part::End,
            FeedOutput::Cut => return Part::Failed,
            FeedOutput::Empty => {
                // Only a write tells a client that has gone from one that has closed its sending half.
                let must_probe = client.left() && !std::mem::replace(&mut self.has_probed, true);
                if !must_probe && !context.is_past(Timer::Heartbeat, self.last_sent + HEARTBEAT) {
                    return Part::Pending;
                }
                b":\n\n".into()
            }
        };
        self.last_sent = context.now();
        Part::Data(text)
    }
}
