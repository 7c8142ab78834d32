//! The chunked coding, both ways.

use super::tape::Tape;
use super::wire;
use crate::app::{Head, Rejection};
use crate::http1::{Codec, Encoder, Piece};

/// What is encoded decodes to itself, the split changes nothing, no body passes its limit, and a
/// body that is accepted ends where a strict proxy would end it.
pub fn chunked(case: &[u8]) {
    let tape = &mut Tape(case);
    let parts = tape.several(6, |tape| tape.bytes(40));
    let (mut coded, mut encoder) = (Vec::new(), Encoder::Chunked);
    parts.iter().for_each(|part| encoder.data(part, &mut coded));
    assert!(encoder.end(&mut coded));
    if tape.one_in(2) {
        coded = dressed(&parts, tape);
    }
    let intact = tape.damage(&mut coded);
    let limit = tape.pick(&[u64::MAX, 1 << 20, 50]);

    let decoded = decode(&[&coded], limit);
    assert_eq!(decoded, decode(&tape.split(&coded), limit), "the split matters");
    if intact && parts.concat().len() as u64 <= limit {
        assert_eq!(decoded, Ok(Some(parts.concat())));
    }
    if let Ok(Some(body)) = decoded {
        assert!(body.len() as u64 <= limit);
        let mut rest = &coded[..];
        assert_eq!(wire::chunks(&mut rest), Some(body.clone()));
        let end = coded.len() - rest.len();
        assert_eq!(decode(&[&coded[..end]], limit), Ok(Some(body)), "it ends later");
        assert_eq!(decode(&[&coded[..end - 1]], limit), Ok(None), "it ends sooner");
    }
}

/// A sound body, with all that a client may add to one.
pub(super) fn dressed(parts: &[&[u8]], tape: &mut Tape) -> Vec<u8> {
    let mut coded = Vec::new();
    for part in parts.iter().filter(|part| !part.is_empty()) {
        let extension = tape.pick(&["", ";a", " ; a=b", r#";a="b;\"c";d"#]);
        let size = format!("{:01$X}{extension}\r\n", part.len(), tape.below(20));
        coded.extend([size.as_bytes(), part, b"\r\n"].concat());
    }
    coded.extend(tape.pick(&["0\r\n", "00;a\r\n", "0\r\nSum: 1\r\nContent-Length: 9\r\n"]).bytes());
    coded.extend(b"\r\n");
    coded
}

/// Returns `None` for a body that has not ended.
fn decode(reads: &[&[u8]], limit: u64) -> Result<Option<Vec<u8>>, Rejection> {
    let (mut http, mut body) = (Codec::default(), Vec::new());
    http.receive(b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    http.head(&mut Head::default())?;
    http.expect_body(limit)?;
    for read in reads {
        http.receive(read);
        loop {
            match http.piece()? {
                Piece::Data(data) => body.extend(data),
                Piece::NeedInput => break,
                Piece::End => return Ok(Some(body)),
            }
        }
    }
    Ok(None)
}
