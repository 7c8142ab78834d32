//! Passes a body through a function, without changing how the server sends it.

use std::io::{self, Cursor, Read, Write};

use super::body::{Body, Reader};
use super::error::Result;
use super::writer::Writer;

/// Gets each piece of a body and then `None`, and appends what is to be sent in their place.
pub(super) trait Transform: FnMut(Option<&[u8]>, &mut Vec<u8>) -> Result<()> {}

impl<T: FnMut(Option<&[u8]>, &mut Vec<u8>) -> Result<()>> Transform for T {}

pub(super) fn apply(body: Body, mut transform: impl Transform + Send + 'static) -> Result<Body> {
    let mut whole = |bytes: &[u8]| {
        let mut output = Vec::new();
        transform(Some(bytes), &mut output)?;
        transform(None, &mut output)?;
        Ok(Body::Whole(output.into()))
    };
    let length = body.length();
    match body {
        Body::Whole(bytes) => whole(&bytes),
        Body::Shared(bytes) => whole(&bytes),
        Body::Reader(reader, _) => Ok(Pulled::body(reader, length, transform)),
        Body::File(file) => Ok(Pulled::body(file, length, transform)),
        Body::Writer(writer) => Ok(Body::Writer(Writer::unbuffered(move |output| {
            let mut pushed = Pushed { transform, buffer: Vec::new(), output };
            writer.run(&mut pushed)?;
            Ok(pushed.pass(None)?)
        }))),
        Body::Events(_) => Err("`Response::map_body` can't change an event stream".into()),
        Body::Upgrade(_) => Ok(body),
    }
}

fn call(
    transform: &mut impl Transform,
    piece: Option<&[u8]>,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    transform(piece, output).map_err(|error| io::Error::other(error.to_string()))
}

/// A reader of the transformed body. Like its source, it holds a worker only during a read.
struct Pulled<R, T> {
    source: R,
    /// How many bytes are still to come from the source, if it declared a length.
    remaining: Option<u64>,
    transform: T,
    output: Cursor<Vec<u8>>,
    ended: bool,
}

impl<R: Read + Send + 'static, T: Transform + Send + 'static> Pulled<R, T> {
    fn body(source: R, remaining: Option<u64>, transform: T) -> Body {
        let pulled = Self { source, remaining, transform, output: Cursor::default(), ended: false };
        Body::Reader(Reader::new(pulled), None)
    }
}

impl<R: Read, T: Transform> Read for Pulled<R, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let copied = self.output.read(buffer)?;
            if copied > 0 || self.ended || buffer.is_empty() {
                return Ok(copied);
            }
            // The caller's buffer holds the input until it has been transformed.
            let read = (&mut self.source).take(self.remaining.unwrap_or(u64::MAX)).read(buffer)?;
            if read == 0 && self.remaining.is_some_and(|remaining| remaining > 0) {
                return Err(io::Error::other("the body is shorter than its declared length"));
            }
            self.remaining = self.remaining.map(|remaining| remaining - read as u64);
            self.ended = read == 0;
            self.output = Cursor::default();
            let piece = (!self.ended).then_some(&buffer[..read]);
            call(&mut self.transform, piece, self.output.get_mut())?;
        }
    }
}

/// A writer that transforms what it is given and passes it on.
struct Pushed<'a, T> {
    transform: T,
    buffer: Vec<u8>,
    output: &'a mut (dyn Write + Send),
}

impl<T: Transform> Pushed<'_, T> {
    fn pass(&mut self, piece: Option<&[u8]>) -> io::Result<()> {
        self.buffer.clear();
        call(&mut self.transform, piece, &mut self.buffer)?;
        self.output.write_all(&self.buffer)
    }
}

impl<T: Transform> Write for Pushed<'_, T> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.pass(Some(piece)).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
