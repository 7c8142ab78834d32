//! What the connections of one event loop are given for their turns.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::admission::Admission;
use super::app::App;
use super::builtin::Builtins;
use super::job::ExchangeId;
use super::meter::Meter;

/// The most that is read from a socket at once.
const READ_SIZE: usize = 64 << 10;

/// Only the thread that holds the loop's lock touches this, so nothing in it needs a lock of its own.
pub(super) struct Context {
    pub app: Arc<App>,
    pub admission: Arc<Admission>,
    pub builtins: Arc<Builtins>,
    pub meter: Meter,
    /// Connections borrow this to read into, and so hold no buffer while they wait.
    pub read_buffer: Box<[u8]>,
    pub date: DateCache,
    exchanges_begun: u64,
}

impl Context {
    pub fn new(
        app: Arc<App>,
        admission: Arc<Admission>,
        builtins: Arc<Builtins>,
        meter: Meter,
    ) -> Self {
        Self {
            app,
            admission,
            builtins,
            meter,
            read_buffer: vec![0; READ_SIZE].into(),
            date: DateCache { text: String::new(), expires: None },
            exchanges_begun: 0,
        }
    }

    pub fn next_exchange_id(&mut self) -> ExchangeId {
        self.exchanges_begun += 1;
        ExchangeId(self.exchanges_begun)
    }
}

/// The value of the `Date` header, which is formatted once a second.
pub(super) struct DateCache {
    text: String,
    expires: Option<Instant>,
}

impl DateCache {
    pub fn get(&mut self, now: Instant) -> &str {
        if self.expires.is_none_or(|expires| now >= expires) {
            let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            self.text = httpdate::fmt_http_date(UNIX_EPOCH + since_epoch);
            let into_second = Duration::from_nanos(since_epoch.subsec_nanos().into());
            self.expires = Some(now + (Duration::from_secs(1) - into_second));
        }
        &self.text
    }
}
