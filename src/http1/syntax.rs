//! The limit and the list syntax that heads, trailers and responses have in common.

/// The most bytes of a request head, and of the trailers.
pub(crate) const MAX_HEAD: usize = 64 << 10;

/// The members of a comma-separated field value. Empty ones don't count (RFC 9110 §5.6.1).
pub(super) fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Whether a comma-separated field value has `token` in it.
pub(super) fn lists(value: &[u8], token: &str) -> bool {
    list(value).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
}
