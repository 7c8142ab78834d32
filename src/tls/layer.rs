//! A session whose handshake is done, as the layer of a transport.

use std::io::IoSlice;

use super::session::Session;
use crate::os::{Layer, Wire};

impl Layer for Session {
    fn read(&mut self, buffer: &mut [u8], wire: &mut Wire) -> Option<usize> {
        let result = Session::read(self, buffer, |records| wire.read(records));
        // rustls may have an answer of its own, such as an alert.
        self.flush(|records| send(records, wire));
        wire.is_read_closed |= self.has_received_close();
        wire.is_broken |= result.is_err();
        result.unwrap_or(Some(0))
    }

    fn write(&mut self, parts: &[IoSlice<'_>], wire: &mut Wire) -> Option<usize> {
        let result = Session::write(self, parts, |records| send(records, wire));
        wire.is_broken |= result.is_err();
        result.ok()?
    }

    fn close(&mut self, wire: &mut Wire) -> bool {
        Session::close(self, |records| send(records, wire))
    }

    fn mark_truncated(&mut self) {
        Session::mark_truncated(self);
    }

    fn has_unread(&self) -> bool {
        Session::has_unread(self)
    }

    fn undecoded(&self) -> usize {
        self.undecrypted_len()
    }

    fn unsent(&self) -> usize {
        self.unsent_len()
    }

    fn memory(&self) -> usize {
        self.buffered()
    }
}

fn send(records: &[u8], wire: &mut Wire) -> Option<usize> {
    wire.write(&[IoSlice::new(records)])
}
