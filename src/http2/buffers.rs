//! What h2 takes for a socket and for a task: two buffers and a flag.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::sync::lock;

/// h2 is stopped once the output is this long.
const OUTPUT_LIMIT: usize = 128 << 10;

/// h2 gives no access to the socket that it owns, so this is shared with it. Only the thread that has
/// the connection's turn touches it. The lock is thus never contended, and `Relaxed` is enough.
#[derive(Default)]
pub(super) struct Shared {
    /// No other lock is taken under this one.
    pub buffers: Mutex<Buffers>,
    /// h2 has something to do.
    pub is_woken: AtomicBool,
}

#[derive(Default)]
pub(super) struct Buffers {
    pub input: Bytes,
    /// It is lent for one poll, and is `None` while nothing may be written.
    pub output: Option<Vec<u8>>,
    /// h2 has more to write than there was room for.
    pub is_blocked: bool,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

/// It keeps no waker, because the connection knows when there is input or room.
pub(super) struct MemoryIo(pub Arc<Shared>);

impl AsyncRead for MemoryIo {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        destination: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let input = &mut lock(&self.0.buffers).input;
        if input.is_empty() {
            return Poll::Pending;
        }
        let length = input.len().min(destination.remaining());
        destination.put_slice(&input[..length]);
        if length == input.len() {
            *input = Bytes::new();
        } else {
            input.advance(length);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MemoryIo {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let buffers = &mut *lock(&self.0.buffers);
        let Some(output) = buffers.output.as_mut().filter(|it| it.len() < OUTPUT_LIMIT) else {
            buffers.is_blocked = true;
            return Poll::Pending;
        };
        let length = parts.iter().map(|part| part.len()).sum();
        output.reserve(length);
        parts.iter().for_each(|part| output.extend_from_slice(part));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
