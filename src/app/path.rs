//! The one spelling of a path that routing and middleware both see (RFC 3986 §6.2.2).

use std::borrow::Cow;

use http::Uri;
use percent_encoding::percent_encode_byte;

/// Decodes the escapes of unreserved characters, and puts the other escapes in upper case. Dot
/// segments stay as they are. The result decodes to the same bytes as `path`.
pub(crate) fn normalize_path(path: &str) -> Cow<'_, str> {
    if !path.contains('%') {
        return path.into();
    }
    let mut pieces = path.split('%');
    let mut normal = String::from(pieces.next().unwrap_or_default());
    let mut changed = false;
    for piece in pieces {
        let digits = piece.get(..2).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let Some(byte) = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) else {
            // A stray `%` is escaped, so that it can't join decoded digits to form a new escape.
            normal.extend(["%25", piece]);
            continue;
        };
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
            changed = true;
        } else {
            let escape = percent_encode_byte(byte);
            normal.push_str(escape);
            changed |= escape[1..] != piece[..2];
        }
        normal.push_str(&piece[2..]);
    }
    if changed { normal.into() } else { path.into() }
}

/// Replaces the path of `uri` with its normal spelling. The query is left alone.
pub(super) fn normalize_uri(uri: &mut Uri) {
    let Cow::Owned(mut target) = normalize_path(uri.path()) else { return };
    if let Some(query) = uri.query() {
        target.extend(["?", query]);
    }
    // Thousands of stray `%` can make the target too long for a `Uri`. It then stays as it was
    // sent, for routing and middleware alike.
    let Ok(target) = target.try_into() else { return };
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target);
    if let Ok(normal) = Uri::from_parts(parts) {
        *uri = normal;
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;

    use super::*;

    #[test]
    fn normalizing_keeps_the_meaning_and_is_idempotent() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["%", "%", "2", "5", "e", "F", "%32", "%65", "%2f", "%25", "/", "+", "é"];
        for _ in 0..20_000 {
            let path: String = (0..6).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let normal = normalize_path(&path);
            assert!(percent_decode_str(&normal).eq(percent_decode_str(&path)), "{path}");
            assert_eq!(normalize_path(&normal), normal, "{path}");
        }
    }
}
