//! What these tests share.

use std::io::{self, Read};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};

use lameduck::{Request, Response, Result, Router};
use support::{App, PATIENCE, eventually, get};

pub const MIB: usize = 1 << 20;

/// `/download` never ends unless it is given `?n=`.
pub fn routes() -> Router {
    Router::new()
        .get("/", |_| Ok(Response::text("hello")))
        .post("/echo", |req| Ok(Response::bytes(req.bytes()?.to_vec())))
        .get("/bytes", |req| Ok(Response::bytes(noise(req.query("n")?))))
        .get("/download", |req| {
            let length = req.optional_query("n")?.unwrap_or(u64::MAX);
            Ok(Response::reader(io::repeat(b'x').take(length)))
        })
}

/// Bytes that are the same each time, and have no period.
pub fn noise(length: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(2);
    std::iter::repeat_with(|| rng.u8(..)).take(length).collect()
}

/// Keeps handlers waiting until it is opened.
#[derive(Clone, Default)]
pub struct Latch {
    is_open: Arc<(Mutex<bool>, Condvar)>,
    arrivals: Arc<AtomicUsize>,
}

impl Latch {
    pub fn wait(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        let (is_open, opened) = &*self.is_open;
        drop(opened.wait_timeout_while(is_open.lock().unwrap(), PATIENCE, |is_open| !*is_open));
    }

    pub fn handler(&self) -> impl Fn(&mut Request) -> Result<Response> + use<> {
        let this = self.clone();
        move |_| {
            this.wait();
            Ok(Response::text("released"))
        }
    }

    pub fn arrivals(&self) -> usize {
        self.arrivals.load(SeqCst)
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: usize) {
        eventually("the handlers begin", || self.arrivals() >= count);
    }

    pub fn open(&self) {
        *self.is_open.0.lock().unwrap() = true;
        self.is_open.1.notify_all();
    }
}

/// How many lines of `/requests` have this state.
pub fn listed(app: &App, state: &str) -> usize {
    get(app.admin, "/requests").text().lines().filter(|line| line.starts_with(state)).count()
}
