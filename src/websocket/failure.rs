//! The reasons for which the server stops reading from a WebSocket.

use super::code;

/// The cause never quotes the client, so it is safe to log. It is sent as the reason of the close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub code: u16,
    pub cause: &'static str,
}

impl Failure {
    pub const TOO_LARGE: Self =
        Self { code: code::TOO_LARGE, cause: "a WebSocket message is over the size limit" };
    pub const STALLED: Self =
        Self { code: code::POLICY_VIOLATION, cause: "a WebSocket message has stalled" };
    pub const NO_MEMORY: Self =
        Self { code: code::TRY_AGAIN_LATER, cause: "there is no memory for a WebSocket message" };
    pub(super) const LONG_CONTROL_FRAME: Self =
        Self { code: code::PROTOCOL_ERROR, cause: "a WebSocket control frame is over 125 bytes" };
}

impl From<tungstenite::Error> for Failure {
    fn from(error: tungstenite::Error) -> Self {
        use tungstenite::Error;
        use tungstenite::error::ProtocolError;

        let cause = match error {
            Error::Utf8(_) => {
                return Self { code: code::INVALID_DATA, cause: "a WebSocket text is not UTF-8" };
            }
            Error::Protocol(ProtocolError::UnmaskedFrameFromClient) => {
                "a WebSocket frame is not masked"
            }
            Error::Protocol(ProtocolError::NonZeroReservedBits) => {
                "a WebSocket frame uses an extension that was not agreed"
            }
            Error::Protocol(ProtocolError::InvalidOpcode(_)) => {
                "a WebSocket frame has an unknown opcode"
            }
            Error::Protocol(
                ProtocolError::UnexpectedContinueFrame | ProtocolError::ExpectedFragment(_),
            ) => "the fragments of a WebSocket message are out of order",
            _ => "a WebSocket frame is malformed",
        };
        Self { code: code::PROTOCOL_ERROR, cause }
    }
}
