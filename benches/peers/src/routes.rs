//! The work behind the routes of lameduck's testbed, with each query string as a type.

use std::time::{Duration, Instant};
use std::{hint, thread};

use serde::Deserialize;

pub const HELLO: &str = "Hello, World!";
pub const TEXT: &str = "text/plain; charset=utf-8";
pub const BINARY: &str = "application/octet-stream";

/// `GET /sleep?ms=` blocks its thread.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Sleep {
    ms: u64,
}

impl Sleep {
    pub fn run(self) -> &'static str {
        thread::sleep(Duration::from_millis(self.ms));
        "slept"
    }
}

/// `GET /spin?us=` computes.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Spin {
    us: u64,
}

impl Spin {
    pub fn run(self) -> &'static str {
        let end = Instant::now() + Duration::from_micros(self.us);
        while Instant::now() < end {
            hint::spin_loop();
        }
        "spun"
    }
}

/// `GET /compute?us=` computes, and does not count the time that its thread is off the CPU.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Compute {
    us: u64,
}

impl Compute {
    pub fn run(self) -> &'static str {
        const LONGEST_STEP: Duration = Duration::from_micros(20);
        let (mut left, mut last) = (Duration::from_micros(self.us), Instant::now());
        while !left.is_zero() {
            let now = Instant::now();
            left = left.saturating_sub((now - last).min(LONGEST_STEP));
            last = now;
        }
        "computed"
    }
}

/// `GET /bytes?n=` answers from memory, with no copy.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Filler {
    n: usize,
}

impl Filler {
    pub fn run(self) -> &'static [u8] {
        static FILLED: [u8; 1 << 20] = [b'x'; 1 << 20];
        &FILLED[..self.n.min(FILLED.len())]
    }
}
