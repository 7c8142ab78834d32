//! The body of a response, part by part. A protocol asks for the next part only when it has sent the
//! last, so a slow client slows the source down.

use std::borrow::Cow;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::state::{Exchange, Source, Stage};
use super::stream_schedule::StreamSchedule;
use crate::app::{Body, FeedOutput, Peer, Reader, Response};
use crate::logging;
use crate::os::Transport;
use crate::runtime::JobKind;
use crate::server::context::Context;
use crate::server::job::{Outcome, SMALL_BODY, Turn, Work};
use crate::server::writer_pipe;

/// A quiet event stream sends a comment this often, which keeps proxies from closing it.
const HEARTBEAT: Duration = Duration::from_secs(15);

const MAY_BLOCK: JobKind = JobKind::Continuation { may_run_inline: false };

/// How a body begins.
pub(in crate::server) enum BodyStart {
    /// This is all of it. It may be empty.
    Whole(Cow<'static, [u8]>),
    Shared(Bytes),
    /// Call `poll_body` for its parts.
    Streamed,
}

pub(in crate::server) enum BodyPart {
    Data(Vec<u8>),
    /// Poll again at the connection's next turn, which must come by this time.
    Pending(Option<Instant>),
    /// A file is being sent straight to the socket, which is full.
    SocketFull,
    End,
    /// The body is incomplete. Cut the response in a way that the client can tell.
    Failed,
}

impl Exchange {
    /// Takes the response back after its head has been written. `has_body` is false if none may follow
    /// that head. `can_send_files` is asked only about a file.
    pub fn start_body(
        &mut self,
        mut response: Response,
        has_body: bool,
        can_send_files: impl FnOnce() -> bool,
        context: &Context,
        turn: &mut Turn<'_>,
    ) -> BodyStart {
        self.callbacks = response.take_end_callbacks();
        let body = std::mem::replace(&mut response.body, Body::EMPTY);
        if !has_body {
            self.set_aside(body);
            return BodyStart::Whole(Cow::Borrowed(&[]));
        }
        self.body_bytes = body.in_memory().map_or(0, |bytes| bytes.len() as u64);
        let source = match body {
            Body::Whole(bytes) => return BodyStart::Whole(bytes),
            Body::Shared(bytes) => {
                // The protocol drops its reference first, so the last one is dropped in a job.
                self.set_aside(Body::Shared(bytes.clone()));
                return BodyStart::Shared(bytes);
            }
            Body::Reader(reader, left) => Source::Reader { reader: Some(reader), left },
            Body::File(file) if can_send_files() => {
                Source::File { left: file.length, file: Some(file) }
            }
            Body::File(file) => {
                Source::Reader { left: Some(file.length), reader: Some(Reader::new(file)) }
            }
            Body::Writer(writer) => {
                let (pipe, receiver) = writer_pipe::pipe(turn.waker());
                self.spawn(Work::Write(writer, pipe), MAY_BLOCK, turn);
                Source::Writer(receiver)
            }
            Body::Events(feed) => {
                context.admission.subscribers.add(&feed);
                if !feed.is_finite() {
                    self.schedule.get_or_insert_with(|| StreamSchedule::spread_out(context));
                    self.report_end_of_traffic(context, turn.now());
                }
                let next_heartbeat = turn.now() + HEARTBEAT;
                Source::Events { feed, waker: turn.waker(), next_heartbeat, has_probed: false }
            }
            #[cfg(feature = "websocket")]
            Body::WebSocket(_) => {
                self.set_aside(body);
                return BodyStart::Whole(Cow::Borrowed(&[]));
            }
        };
        self.stage = Stage::Sending(source);
        BodyStart::Streamed
    }

    /// Keeps a body that will not be sent for a worker to drop, if dropping it runs the user's code.
    pub(super) fn set_aside(&mut self, body: Body) {
        if body.holds_user_code() {
            self.unsent_body = Some(body);
        }
    }

    /// The schedule of an endless stream. The connection needs it for as long as it lingers.
    pub fn stream_schedule(&self) -> Option<StreamSchedule> {
        self.schedule
    }

    /// What the body has been charged. That covers a part of it in the connection's buffer too.
    pub fn response_charge(&self) -> usize {
        self.response_charge.bytes()
    }

    /// Returns the next part of the body. Only a file uses `transport`, and only if `start_body` was
    /// told that it may.
    pub fn poll_body(
        &mut self,
        transport: &mut Transport,
        context: &Context,
        turn: &mut Turn<'_>,
    ) -> BodyPart {
        let part = match self.stage {
            Stage::Sending(Source::Reader { .. }) => self.poll_reader(turn),
            Stage::Sending(Source::File { .. }) => self.poll_file(transport, turn),
            Stage::Sending(Source::Writer(_)) => self.poll_writer(),
            Stage::Sending(Source::Events { .. }) => Ok(self.poll_events(context, turn.now())),
            _ => Ok(BodyPart::End),
        };
        match part {
            Ok(BodyPart::Data(data)) => {
                self.body_bytes += data.len() as u64;
                BodyPart::Data(data)
            }
            Ok(part) => part,
            Err(error) => {
                let error = error.to_string();
                logging::error!("a response was cut, as its body failed: {}", error.escape_debug());
                BodyPart::Failed
            }
        }
    }

    fn poll_reader(&mut self, turn: &mut Turn<'_>) -> io::Result<BodyPart> {
        let Stage::Sending(Source::Reader { reader, left }) = &mut self.stage else {
            return Ok(BodyPart::End);
        };
        if let Some(Outcome::Read(returned, part)) = self.outcome.take() {
            *reader = returned;
            match part {
                Ok(part) if part.is_empty() && left.is_some() => {
                    return Err(io::Error::other("it is shorter than it was"));
                }
                Ok(part) if part.is_empty() => return Ok(BodyPart::End),
                Ok(mut part) => {
                    if let Some(left) = left {
                        part.truncate((*left).min(part.len() as u64) as usize);
                        *left -= part.len() as u64;
                    }
                    return Ok(BodyPart::Data(part));
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if *left == Some(0) {
            return Ok(BodyPart::End);
        }
        if let Some(reader) = reader.take() {
            self.spawn(Work::Read(reader), MAY_BLOCK, turn);
        }
        Ok(BodyPart::Pending(None))
    }

    fn poll_file(
        &mut self,
        transport: &mut Transport,
        turn: &mut Turn<'_>,
    ) -> io::Result<BodyPart> {
        let Stage::Sending(Source::File { file, left }) = &mut self.stage else {
            return Ok(BodyPart::End);
        };
        if let Some(Outcome::FileSent(rest, result)) = self.outcome.take() {
            let sent = std::mem::replace(left, rest.length) - rest.length;
            self.body_bytes += sent;
            *file = Some(rest);
            transport.take_back_socket(sent, matches!(result, Ok(true)));
            match result.map_err(|error| (error.kind(), error)) {
                Ok(_) => {}
                // This is the client's doing, and so is not worth a line in the log.
                Err((io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset, _)) => {
                    return Ok(BodyPart::Failed);
                }
                Err((_, error)) => return Err(error),
            }
        }
        if *left == 0 {
            return Ok(BodyPart::End);
        }
        if file.is_some() && !transport.is_writable() {
            return Ok(BodyPart::SocketFull);
        }
        if let Some(file) = file.take() {
            // The file is most often in the page cache. If it is not, the monitor notices.
            let kind = JobKind::Continuation { may_run_inline: true };
            self.spawn(Work::SendFile(file, transport.lend_socket()), kind, turn);
        }
        Ok(BodyPart::Pending(None))
    }

    fn poll_writer(&mut self) -> io::Result<BodyPart> {
        let Stage::Sending(Source::Writer(receiver)) = &self.stage else {
            return Ok(BodyPart::End);
        };
        let data = receiver.take();
        if !data.is_empty() {
            return Ok(BodyPart::Data(data));
        }
        match self.outcome.take() {
            Some(Outcome::Written(result)) => result.map(|()| BodyPart::End),
            _ => Ok(BodyPart::Pending(None)),
        }
    }

    fn poll_events(&mut self, context: &Context, now: Instant) -> BodyPart {
        let Stage::Sending(Source::Events { feed, waker, next_heartbeat, has_probed }) =
            &mut self.stage
        else {
            return BodyPart::End;
        };
        let ends_at =
            self.schedule.as_mut().and_then(|schedule| schedule.ends_at(&context.app, now));
        if ends_at.is_some_and(|at| now >= at) {
            feed.end();
        }
        let text = match feed.take_up_to(SMALL_BODY, waker) {
            FeedOutput::Text(text) => text,
            FeedOutput::Ended => return BodyPart::End,
            FeedOutput::Cut => return BodyPart::Failed,
            FeedOutput::Empty => {
                // Only a write tells a client that has gone from one that has closed its sending half.
                let must_probe = self.client.left() && !std::mem::replace(has_probed, true);
                if !must_probe && now < *next_heartbeat {
                    return BodyPart::Pending(ends_at.into_iter().chain([*next_heartbeat]).min());
                }
                b":\n\n".into()
            }
        };
        *next_heartbeat = now + HEARTBEAT;
        BodyPart::Data(text)
    }
}
