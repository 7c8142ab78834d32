//! Reads answers as a client does, from the pieces in which they arrive.

use super::record::Answer;

#[derive(Default)]
pub(super) struct AnswerReader {
    /// The head or the line that has begun to arrive.
    text: Vec<u8>,
    expects: Expects,
    answer: Answer,
    is_event_stream: bool,
}

#[derive(Clone, Copy, Default)]
enum Expects {
    #[default]
    Head,
    Body(usize),
    ChunkSize,
    Chunk(usize),
    ChunkEnd {
        is_last: bool,
    },
}

impl AnswerReader {
    /// Takes bytes off the front of `input`, until that is empty or an answer is whole.
    pub fn read(&mut self, input: &mut &[u8]) -> Option<Answer> {
        loop {
            self.expects = match self.expects {
                Expects::Head => {
                    let head = self.take_until(b"\r\n\r\n", input)?;
                    self.read_head(&head)
                }
                Expects::Body(0) => return Some(std::mem::take(self).answer),
                Expects::Chunk(0) => Expects::ChunkEnd { is_last: false },
                _ if input.is_empty() => return None,
                Expects::Body(left) => Expects::Body(left - self.take_data(left, input)),
                Expects::Chunk(left) => Expects::Chunk(left - self.take_data(left, input)),
                Expects::ChunkSize => {
                    let line = self.take_until(b"\r\n", input)?;
                    match usize::from_str_radix(line.trim_end(), 16).expect("a chunk has a size") {
                        0 => Expects::ChunkEnd { is_last: true },
                        size => Expects::Chunk(size),
                    }
                }
                Expects::ChunkEnd { is_last } => {
                    assert_eq!(self.take_until(b"\r\n", input)?, "\r\n");
                    if is_last { Expects::Body(0) } else { Expects::ChunkSize }
                }
            };
        }
    }

    fn take_until(&mut self, end: &[u8], input: &mut &[u8]) -> Option<String> {
        while !self.text.ends_with(end) {
            let line = input.split_inclusive(|&byte| byte == b'\n').next()?;
            self.text.extend_from_slice(line);
            *input = &input[line.len()..];
        }
        Some(String::from_utf8(std::mem::take(&mut self.text)).expect("framing is text"))
    }

    fn read_head(&mut self, head: &str) -> Expects {
        let status = head.strip_prefix("HTTP/1.1 ").and_then(|rest| rest[..3].parse().ok());
        self.answer.status = status.expect("an answer begins with its status");
        let mut body = None;
        for (name, value) in head.lines().filter_map(|line| line.split_once(": ")) {
            match &*name.to_ascii_lowercase() {
                "content-length" => body = value.parse().ok().map(Expects::Body),
                "transfer-encoding" => body = Some(Expects::ChunkSize),
                "content-type" => self.is_event_stream = value.starts_with("text/event-stream"),
                "connection" => self.answer.closes = value == "close",
                "id" => self.answer.id = value.parse().ok(),
                _ => {}
            }
        }
        body.expect("an answer says where it ends")
    }

    fn take_data(&mut self, most: usize, input: &mut &[u8]) -> usize {
        let data;
        (data, *input) = input.split_at(most.min(input.len()));
        self.answer.bytes += match self.is_event_stream {
            true => data.iter().filter(|&&byte| byte == b'x').count(),
            false => data.len(),
        };
        if self.answer.status >= 400 {
            self.answer.cause += &String::from_utf8_lossy(data);
        }
        data.len()
    }
}
