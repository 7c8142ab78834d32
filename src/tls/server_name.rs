//! Finds a bad server name in a ClientHello before rustls does.
//!
//! rustls refuses such a name too, but first passes its text to the logger, for every connection. It
//! does so whenever any crate of the program turns on its feature `logging`.

use rustls::pki_types::ServerName;

/// The alert that rustls would send: a fatal `illegal_parameter`.
pub(super) const ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 47];

/// Whether `records` begin with a whole ClientHello whose server name is not valid. Whatever this
/// can't read, such as a ClientHello in several records, is left to rustls.
pub(super) fn is_bad(records: &[u8]) -> bool {
    server_name(records).is_some_and(|name| ServerName::try_from(name).is_err())
}

/// RFC 8446 §4.1.2 and RFC 6066 §3.
fn server_name(records: &[u8]) -> Option<&[u8]> {
    let [22, _, _, record @ ..] = records else { return None };
    let [1, message @ ..] = vector(&mut &*record, 2)? else { return None };
    // The version and the random come first, and then the session, the ciphers and the compressions.
    let mut hello = vector(&mut &*message, 3)?.get(2 + 32..)?;
    for length_bytes in [1, 2, 1] {
        vector(&mut hello, length_bytes)?;
    }
    let mut extensions = vector(&mut hello, 2)?;
    loop {
        let kind = extensions.split_off(..2)?;
        let mut data = vector(&mut extensions, 2)?;
        if kind == [0, 0] {
            let [0, name @ ..] = vector(&mut data, 2)? else { return None };
            return vector(&mut &*name, 2);
        }
    }
}

/// Takes a length, and then that many bytes.
fn vector<'a>(input: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = input.split_off(..length_bytes)?;
    input.split_off(..length.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}
