//! Wakes every thread that waits in `poll`, once and for good.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;

/// A pipe that nobody reads. It rings by a write and not by a close, because a child that is being
/// started holds a copy of both ends.
pub(super) struct Alarm {
    reader: PipeReader,
    writer: PipeWriter,
    rung: Once,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { reader, writer, rung: Once::new() })
    }

    pub fn ring(&self) {
        self.rung.call_once(|| _ = (&self.writer).write_all(&[0]));
    }

    pub fn has_rung(&self) -> bool {
        self.rung.is_completed()
    }

    /// It is readable once the alarm has rung.
    pub fn descriptor(&self) -> RawFd {
        self.reader.as_raw_fd()
    }
}
