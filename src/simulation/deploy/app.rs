//! The app that each instance serves. A request's headers say how long it takes and how large it is.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Method;

use super::ms;
use crate::app::{EventSender, Request, Response, Result, Router};
use crate::simulation::{Cost, spend};
use crate::sync::lock;

/// The most that a reader gives, or a writer writes, at once.
pub(crate) const PART: usize = 8 << 10;

pub(crate) const ROUTE_TIMEOUT: Duration = ms(1_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Route {
    Quick,
    Blocking,
    Computing,
    /// It blocks, often for longer than a drain can wait.
    Hanging,
    Panicking,
    /// It blocks, under a concurrency limit.
    Limited,
    /// It blocks, under [`ROUTE_TIMEOUT`].
    Timed,
    /// The server gathers its body.
    Post,
    /// Its handler reads the body as that arrives.
    Upload,
    /// Its answer is in memory.
    Download,
    Reader,
    /// Its reader panics in place of ending.
    BrokenReader,
    Writer,
    FiniteStream,
    Subscription,
    Readiness,
    Liveness,
}

/// What the app tells the world.
pub(super) enum News {
    /// The handler of this call has begun.
    Began(usize),
    /// It has opened a stream, to which the world is to send the events.
    Stream(usize, EventSender),
    CleanedUp,
}

pub(super) type Journal = Arc<Mutex<Vec<News>>>;

impl Route {
    pub(super) const OF_APP: [Self; 15] = [
        Self::Quick,
        Self::Blocking,
        Self::Computing,
        Self::Hanging,
        Self::Panicking,
        Self::Limited,
        Self::Timed,
        Self::Post,
        Self::Upload,
        Self::Download,
        Self::Reader,
        Self::BrokenReader,
        Self::Writer,
        Self::FiniteStream,
        Self::Subscription,
    ];

    pub(super) fn path(self) -> String {
        match self {
            Self::Readiness => "/readyz".into(),
            Self::Liveness => "/livez".into(),
            _ => format!("/{self:?}"),
        }
    }

    pub fn is_probe(self) -> bool {
        matches!(self, Self::Readiness | Self::Liveness)
    }

    pub fn takes_body(self) -> bool {
        matches!(self, Self::Post | Self::Upload)
    }

    pub fn has_long_answer(self) -> bool {
        use Route::{BrokenReader, Download, FiniteStream, Reader, Subscription, Writer};
        matches!(self, Download | Reader | BrokenReader | Writer | FiniteStream | Subscription)
    }

    fn handle(self, request: &mut Request, journal: &Journal) -> Result<Response> {
        let number = |name| request.header(name).and_then(|it| it.parse().ok()).expect("a number");
        let (id, micros, bytes): (usize, _, _) = (number("id"), number("micros"), number("bytes"));
        let time = Duration::from_micros(micros as u64);
        lock(journal).push(News::Began(id));
        let after = |cost| {
            spend(cost);
            Response::text("")
        };
        let stream = |(sender, response)| {
            lock(journal).push(News::Stream(id, sender));
            response
        };
        let response = match self {
            Self::Quick => Response::text(""),
            Self::Computing => after(Cost::Computing(time)),
            Self::Blocking | Self::Hanging | Self::Limited | Self::Timed => {
                after(Cost::Blocking(time))
            }
            Self::Panicking => panic_quietly(),
            Self::Post | Self::Upload => {
                let received = io::copy(&mut request.body(), &mut io::sink())?;
                assert_eq!(received, bytes as u64, "a part of a body passed for all of it");
                Response::text("")
            }
            Self::Download => Response::bytes(vec![0; bytes]),
            Self::Reader | Self::BrokenReader => {
                Response::reader(Parts { left: bytes, time, panics: self == Self::BrokenReader })
            }
            Self::Writer => Response::writer(move |output| {
                let mut parts = (0..bytes).step_by(PART).map(|sent| PART.min(bytes - sent));
                Ok(parts.try_for_each(|length| output.write_all(&[0; PART][..length]))?)
            }),
            Self::FiniteStream => stream(Response::finite_events()),
            Self::Subscription => stream(Response::events()),
            Self::Readiness | Self::Liveness => unreachable!("the server answers probes"),
        };
        response.with_header("id", id.to_string())
    }
}

pub(super) fn router(journal: &Journal) -> Router {
    Route::OF_APP.into_iter().fold(Router::new(), |router, route| {
        let (path, journal) = (route.path(), journal.clone());
        let handler = move |request: &mut Request| route.handle(request, &journal);
        match route {
            Route::Limited => router.get(&path, handler).with(|it| it.concurrency_limit(2)),
            Route::Timed => router.get(&path, handler).with(|it| it.timeout(ROUTE_TIMEOUT)),
            Route::Post => router.post(&path, handler),
            Route::Upload => router.upload(Method::POST, &path, u64::MAX, handler),
            _ => router.get(&path, handler),
        }
    })
}

/// It skips the panic hook, which would print.
fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new("on purpose"))
}

/// A body of which each part takes time.
struct Parts {
    left: usize,
    time: Duration,
    panics: bool,
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && self.panics {
            panic_quietly();
        }
        spend(Cost::Blocking(self.time));
        let length = self.left.min(buffer.len()).min(PART);
        buffer[..length].fill(0);
        self.left -= length;
        Ok(length)
    }
}
