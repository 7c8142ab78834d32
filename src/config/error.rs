//! The errors that stop start-up.

use std::{error, fmt, io};

/// An error that stops start-up or a reload. `sentence` says what happened and what to do.
pub(crate) fn readable_error(kind: io::ErrorKind, sentence: String) -> io::Error {
    io::Error::new(kind, Sentence(sentence))
}

/// A [`readable_error`] of something that the user wrote.
pub(crate) fn invalid(sentence: String) -> io::Error {
    readable_error(io::ErrorKind::InvalidInput, sentence)
}

/// An error that `main` returns is printed with `Debug`, which would quote and escape a `String`.
/// This type prints the same either way. The standard library still puts `Custom { kind: … }`
/// around it, as it does for every `io::Error` with a message.
struct Sentence(String);

impl fmt::Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Sentence {}
