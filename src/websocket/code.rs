//! The close codes that the server uses, from RFC 6455 §7.4.1 and IANA's registry.

pub const PROTOCOL_ERROR: u16 = 1002;
/// Never sent. It stands for a Close frame with no code.
pub const NO_CODE: u16 = 1005;
/// Never sent. It stands for a connection that ended with no Close frame.
pub const LOST: u16 = 1006;
pub const INVALID_DATA: u16 = 1007;
pub const POLICY_VIOLATION: u16 = 1008;
pub const TOO_LARGE: u16 = 1009;
pub const INTERNAL_ERROR: u16 = 1011;
pub const RESTART: u16 = 1012;
pub const TRY_AGAIN_LATER: u16 = 1013;
