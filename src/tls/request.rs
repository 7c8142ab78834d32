//! What a handler can ask about its client's certificates.

use crate::app::Request;

impl Request {
    /// The certificates that the client has shown, each in DER, with its own first. Needs the
    /// feature `tls`.
    ///
    /// The first is valid and leads to an authority in `LAMEDUCK_TLS_CLIENT_CA`, and the client has
    /// its key. The others are as the client sent them. Without that setting there are none.
    #[must_use]
    pub fn client_certificates(&self) -> &[Vec<u8>] {
        self.peer().map_or(&[], |peer| peer.certificates())
    }
}
