//! What the drill learns of a response's body without keeping it.

use std::io::{self, Write};

use crate::record::Fault;

/// Measures the body that is written to it, and looks for the text of `--expect-body`.
#[derive(Debug)]
pub struct BodyCheck<'a> {
    length: u64,
    /// The expected text, until it has been seen.
    missing: Option<&'a [u8]>,
    /// The last bytes so far, in which the text may have begun.
    tail: Vec<u8>,
}

impl<'a> BodyCheck<'a> {
    pub fn new(expected: Option<&'a str>) -> Self {
        Self { length: 0, missing: expected.map(str::as_bytes), tail: Vec::new() }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        let Some(text) = self.missing else { return };
        self.tail.extend(bytes);
        if self.tail.windows(text.len()).any(|window| window == text) {
            self.missing = None;
        }
        self.tail.drain(..self.tail.len().saturating_sub(text.len()));
    }

    /// The body's length, or a fault if it lacks the expected text.
    pub fn finish(&self) -> Result<u64, Fault> {
        self.missing.map_or(Ok(self.length), |_| Err(Fault::WrongBody))
    }
}

impl Write for BodyCheck<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_found_however_the_body_is_split() {
        for (body, expected) in [("a [DO[DONE] b", Ok(13)), ("a [DON E] b", Err(Fault::WrongBody))]
        {
            for size in 1..=body.len() {
                let mut check = BodyCheck::new(Some("[DONE]"));
                body.as_bytes().chunks(size).for_each(|part| check.add(part));
                assert_eq!(check.finish(), expected, "{body} in parts of {size}");
            }
        }
    }
}
