//! The line protocol. `ping` gets `pong`. The server's `bye` says that it will handle no more lines, so
//! the client should send any that are unanswered on a new connection.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::thread;
use std::time::Duration;

use lameduck::{BlockingListener, BlockingStream};

const LONGEST_LINE: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(300);

pub fn serve(listener: &BlockingListener) {
    while let Some(mut stream) = listener.accept() {
        stream.set_timeout(Some(TIMEOUT));
        let talk =
            move || converse(&stream).inspect_err(|error| log::debug!("{stream:?}: {error}"));
        if let Err(error) = thread::Builder::new().spawn(talk) {
            log::warn!("no thread for a client of the line protocol: {error}");
        }
    }
}

fn converse(mut stream: &BlockingStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        match reader.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(()),
            Ok(LONGEST_LINE) if !line.ends_with(b"\n") => {
                return stream.write_all(b"error: the line is too long\n");
            }
            Ok(_) if line.trim_ascii() == b"ping" => stream.write_all(b"pong\n")?,
            Ok(_) => stream.write_all(b"error: the only command is ping\n")?,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => break,
            Err(error) => return Err(error),
        }
        if stream.should_finish() && !reader.buffer().contains(&b'\n') {
            break;
        }
    }
    stream.write_all(b"bye\n")
}
