//! The TLS state of one connection. It touches no socket: the caller lends it a way to read or write.
//!
//! Records are decrypted and encrypted in a buffer that belongs to the thread. The session keeps only
//! what is left over, so an idle one holds no buffer.

use std::cell::RefCell;
use std::io::IoSlice;
use std::sync::Arc;

use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{Error, ServerConfig};

use super::server_name;

type ServerData = rustls::server::ServerConnectionData;

/// The most that is encrypted or decrypted at once. It also bounds a handshake message.
const BATCH: usize = 64 << 10;

/// Room for the headers and tags of a batch's records.
const OVERHEAD: usize = 1 << 10;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; BATCH + OVERHEAD].into());
}

pub(crate) struct Session {
    connection: UnbufferedServerConnection,
    /// Bytes from the client that rustls has not finished with, such as the start of a record.
    undecrypted: Vec<u8>,
    /// Decrypted bytes for which the reader had no room.
    unread: Vec<u8>,
    /// Records for which the socket had no room.
    unsent: Vec<u8>,
    /// How many of the writer's bytes `unsent` stands for. The writer is told once it is empty.
    unreported: usize,
    has_received_close: bool,
    stage: SessionStage,
}

#[derive(Clone, Copy, PartialEq)]
enum SessionStage {
    Open,
    /// What was sent is incomplete, so the client must get no `close_notify`.
    Truncated,
    /// The server has closed it. From here on, rustls is not called again.
    Closed,
    /// The client has broken the protocol, or a record was forged.
    Failed,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>) -> Result<Box<Self>, Error> {
        Ok(Box::new(Self {
            connection: UnbufferedServerConnection::new(config)?,
            undecrypted: Vec::new(),
            unread: Vec::new(),
            unsent: Vec::new(),
            unreported: 0,
            has_received_close: false,
            stage: SessionStage::Open,
        }))
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// The protocol that ALPN has chosen.
    pub fn protocol(&self) -> Option<&[u8]> {
        self.connection.alpn_protocol()
    }

    /// The client's verified chain, in DER.
    pub fn client_certificates(&self) -> Option<Vec<Vec<u8>>> {
        Some(self.connection.peer_certificates()?.iter().map(|der| der.to_vec()).collect())
    }

    /// Keeps bytes of the handshake for [`Self::advance_handshake`].
    pub fn receive_handshake(&mut self, bytes: &[u8]) {
        self.undecrypted.reserve_exact(bytes.len());
        self.undecrypted.extend_from_slice(bytes);
    }

    /// Does the key exchange and the signature, which take up to milliseconds. A request that came
    /// right behind the handshake is kept for the first read.
    pub fn advance_handshake(&mut self) -> Result<(), Error> {
        let mut records = std::mem::take(&mut self.undecrypted);
        if server_name::is_bad(&records) {
            self.unsent.extend(server_name::ALERT);
            return Err(self.fail(Error::General("the server name is not valid".into())));
        }
        self.decrypt(&mut records, &mut []).map(drop)
    }

    /// Takes what the handshake has to send, which after an error is the alert.
    pub fn take_handshake_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsent)
    }

    /// Fills the start of `buffer` and returns the length, as `receive` does for the socket. So `None`
    /// means that nothing has come, and 0 is the end of the input. `receive` is called at most once.
    pub fn read(
        &mut self,
        buffer: &mut [u8],
        receive: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Result<Option<usize>, Error> {
        if self.stage == SessionStage::Failed {
            return Ok(Some(0));
        } else if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.len());
            buffer[..length].copy_from_slice(&self.unread[..length]);
            discard_front(&mut self.unread, length);
            return Ok(Some(length));
        } else if self.has_received_close {
            return Ok(Some(0));
        } else if self.stage == SessionStage::Closed {
            // The caller only waits for the client to stop sending, and discards this.
            return Ok(receive(buffer));
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let kept = self.undecrypted.len();
            let received = match receive(&mut scratch[kept..BATCH]) {
                Some(received @ 1..) => received,
                nothing => return Ok(nothing),
            };
            scratch[..kept].copy_from_slice(&self.undecrypted);
            let length = self.decrypt(&mut scratch[..kept + received], buffer)?;
            if length > 0 || self.has_received_close {
                Ok(Some(length))
            } else if kept + received < BATCH {
                Ok(None)
            } else {
                // A batch has room for three of the largest records, so a real client never does this.
                Err(self.fail(Error::General("a flood of records with no data".into())))
            }
        })
    }

    /// Gives `records` to rustls and keeps their incomplete end. Returns how much data it has put in
    /// `buffer`. The rest goes to `unread`.
    fn decrypt(&mut self, mut records: &mut [u8], buffer: &mut [u8]) -> Result<usize, Error> {
        let mut length = 0;
        let mut is_done = false;
        while !is_done {
            let UnbufferedStatus { mut discard, state } =
                self.connection.process_tls_records(records);
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        let fits = record.payload.len().min(buffer.len() - length);
                        buffer[length..][..fits].copy_from_slice(&record.payload[..fits]);
                        self.unread.extend_from_slice(&record.payload[fits..]);
                        length += fits;
                        discard += record.discard;
                    }
                }
                Ok(ConnectionState::EncodeTlsData(record)) => encode(record, &mut self.unsent),
                Ok(ConnectionState::TransmitTlsData(transmit)) => transmit.done(),
                Ok(ConnectionState::PeerClosed) => self.has_received_close = true,
                Ok(_) => is_done = true,
                Err(error) => return Err(self.fail(error)),
            }
            records = &mut records[discard..];
        }
        if self.has_received_close {
            // Whatever follows `close_notify` is ignored (RFC 8446 §6.1).
            records = &mut [];
        } else if records.len() >= BATCH {
            return Err(self.fail(Error::General("a handshake message is too large".into())));
        }
        self.undecrypted = records.to_vec();
        Ok(length)
    }

    /// Ends the session, and puts the alert that rustls may have made in `unsent`.
    fn fail(&mut self, error: Error) -> Error {
        self.stage = SessionStage::Failed;
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(alert)) =
                self.connection.process_tls_records(&mut []).state
        {
            encode(alert, &mut self.unsent);
        }
        error
    }

    /// Sends the start of `parts` and returns its length, as `send` does for the socket. Bytes count
    /// as written only when `send` has taken all their records. Until then this returns `None`, and
    /// the caller must offer the same bytes again.
    pub fn write(
        &mut self,
        parts: &[IoSlice<'_>],
        mut send: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Result<Option<usize>, EncryptError> {
        if !self.flush(&mut send) {
            return Ok(None);
        }
        if self.unreported == 0 {
            self.unreported =
                self.send_records(send, |traffic, out| encrypt(traffic, parts, out))?;
        }
        Ok(self.unsent.is_empty().then(|| std::mem::take(&mut self.unreported)))
    }

    /// Has `make` write records, sends them, and keeps what `send` does not take. `make` returns their
    /// length and a value for the caller.
    fn send_records<T>(
        &mut self,
        mut send: impl FnMut(&[u8]) -> Option<usize>,
        make: impl FnOnce(WriteTraffic<'_, ServerData>, &mut [u8]) -> Result<(usize, T), EncryptError>,
    ) -> Result<T, EncryptError> {
        let is_open = matches!(self.stage, SessionStage::Open | SessionStage::Truncated);
        // Nothing in `undecrypted` is complete, so this call processes no record.
        let status = is_open.then(|| self.connection.process_tls_records(&mut self.undecrypted));
        let Some(Ok(ConnectionState::WriteTraffic(traffic))) = status.map(|status| status.state)
        else {
            return Err(EncryptError::EncryptExhausted);
        };
        SCRATCH.with_borrow_mut(|scratch| {
            let (length, value) = make(traffic, scratch)?;
            let sent = send_all(&scratch[..length], &mut send);
            self.unsent = scratch[sent..length].to_vec();
            Ok(value)
        })
    }

    /// Sends what is left of earlier records. Returns whether that was all.
    pub fn flush(&mut self, send: impl FnMut(&[u8]) -> Option<usize>) -> bool {
        if !self.unsent.is_empty() {
            let sent = send_all(&self.unsent, send);
            discard_front(&mut self.unsent, sent);
        }
        self.unsent.is_empty()
    }

    /// Says that what was sent is incomplete.
    pub fn mark_truncated(&mut self) {
        if self.stage == SessionStage::Open {
            self.stage = SessionStage::Truncated;
        }
    }

    /// Sends `close_notify`, unless the stream was truncated. Call it until it returns true.
    pub fn close(&mut self, mut send: impl FnMut(&[u8]) -> Option<usize>) -> bool {
        if !self.flush(&mut send) {
            return false;
        }
        if self.stage == SessionStage::Open {
            // If the keys are used up, the client sees a plain close.
            let _ = self.send_records(send, |mut traffic, out| {
                traffic.queue_close_notify(out).map(|length| (length, ()))
            });
        }
        self.stage = SessionStage::Closed;
        (self.undecrypted, self.unread) = (Vec::new(), Vec::new());
        self.unsent.is_empty()
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether the client has sent `close_notify`.
    pub fn has_received_close(&self) -> bool {
        self.has_received_close
    }

    pub fn undecrypted_len(&self) -> usize {
        self.undecrypted.len()
    }

    pub fn unsent_len(&self) -> usize {
        self.unsent.len()
    }

    /// The memory of the buffers.
    pub fn buffered(&self) -> usize {
        self.undecrypted.capacity() + self.unread.capacity() + self.unsent.capacity()
    }
}

/// Encrypts one batch of `parts`. Returns the length of the records, and how much data they hold.
fn encrypt(
    mut traffic: WriteTraffic<'_, ServerData>,
    parts: &[IoSlice<'_>],
    out: &mut [u8],
) -> Result<(usize, usize), EncryptError> {
    let (mut length, mut taken) = (0, 0);
    for part in parts {
        let Some(room @ 1..) = BATCH.checked_sub(length) else { break };
        let data = &part[..part.len().min(room)];
        length += traffic.encrypt(data, &mut out[length..])?;
        taken += data.len();
    }
    Ok((length, taken))
}

/// Appends a record that rustls has made for itself.
fn encode(mut record: EncodeTlsData<'_, ServerData>, out: &mut Vec<u8>) {
    let start = out.len();
    while let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut out[start..]) {
        out.resize(start + size.required_size, 0);
    }
}

/// Returns how much of `bytes` was taken before `send` had no more room.
fn send_all(bytes: &[u8], mut send: impl FnMut(&[u8]) -> Option<usize>) -> usize {
    let mut sent = 0;
    while sent < bytes.len()
        && let Some(length) = send(&bytes[sent..])
    {
        sent += length;
    }
    sent
}

/// Removes `length` bytes, and frees the buffer if none are left.
fn discard_front(buffer: &mut Vec<u8>, length: usize) {
    if length == buffer.len() {
        *buffer = Vec::new();
    } else {
        buffer.drain(..length);
    }
}
