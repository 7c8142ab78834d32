//! The opening handshake (RFC 6455 §4.2).

use http::header::{
    CONNECTION, CONTENT_LENGTH, ORIGIN, SEC_WEBSOCKET_VERSION, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderValue, StatusCode, Version};
use tungstenite::error::ProtocolError;
use tungstenite::handshake::server::create_response;

use super::callback::{Callback, Event};
use super::driver::WebSocket;
use super::origin;
use super::sender::Sender;
use crate::app::{AllowedOrigins, Error, Origin, Request, Response, Result};
use crate::connection::upgrade_body;

/// Turns a request into a WebSocket. Use it in the handler of a GET route.
#[derive(Debug)]
#[must_use]
pub struct Upgrade<'a> {
    request: &'a Request,
    allowed_origins: Vec<String>,
}

impl<'a> Upgrade<'a> {
    /// An upgrade that a browser may ask for only from a page of this same host.
    pub fn new(request: &'a Request) -> Self {
        Self { request, allowed_origins: Vec::new() }
    }

    /// Also lets pages of `origin` connect, such as `https://app.example.com`, or of any for `*`.
    /// They connect with the user's cookies.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        self.allowed_origins.push(origin.into());
        self
    }

    /// Returns the socket's sender, and the response that opens the socket. To choose a
    /// subprotocol, add `Sec-WebSocket-Protocol` to that response.
    ///
    /// `callback` gets the socket's events in order, one at a time, and may block. Its error or
    /// panic closes the socket: with code 1008 and the message for a 4xx, and otherwise with 1011.
    /// A message may be as large as the body of a request to this route.
    ///
    /// # Errors
    ///
    /// A 400 or 426 if the request is no WebSocket handshake over HTTP/1.1, and a 403 if it comes
    /// from a page of another origin. A 500 if `allow_origin` was given something that is not a
    /// scheme and a host, with or without a port.
    pub fn accept<F>(self, callback: F) -> Result<(Sender, Response)>
    where
        F: FnMut(&Sender, Event<'_>) -> Result<()> + Send + 'static,
    {
        let mut response = Response::new(StatusCode::SWITCHING_PROTOCOLS);
        *response.headers_mut() = answer_handshake(self.request)?;
        self.check_origin()?;
        let (callback, feed) = Callback::new(Box::new(callback));
        let sender = callback.sender().clone();
        response.body = upgrade_body(|upgraded, context| {
            Box::new(WebSocket::new(upgraded, callback, feed, context))
        });
        Ok((sender, response))
    }

    fn check_origin(&self) -> Result<()> {
        let allowed = AllowedOrigins::parse(&self.allowed_origins)
            .map_err(|error| format!("the WebSocket {error}"))?;
        // A browser always names an origin, and other clients have no user's cookies to misuse.
        let value = self.request.headers().get(ORIGIN).filter(|value| !value.is_empty());
        let Some(value) = value else { return Ok(()) };
        let page = value.to_str().ok().and_then(Origin::from_header);
        if allowed.allows(page.as_ref())
            || page.is_some_and(|page| origin::is_own(&page, self.request))
        {
            return Ok(());
        }
        let message = "this WebSocket is not open to pages of another origin: Origin differs from \
                       Host, which a proxy must pass on with its port";
        Err(Error::new(StatusCode::FORBIDDEN, message))
    }
}

/// Returns the headers of the 101.
fn answer_handshake(request: &Request) -> Result<HeaderMap> {
    let malformed = |message: String| Error::new(StatusCode::BAD_REQUEST, message);
    if request.version() != Version::HTTP_11 {
        return Err(malformed(format!("a WebSocket needs HTTP/1.1, not {:?}", request.version())));
    }
    if request.headers().contains_key(TRANSFER_ENCODING)
        || request.header(CONTENT_LENGTH).is_some_and(|length| length != "0")
    {
        return Err(malformed("a WebSocket handshake can't have a body".into()));
    }
    let mut handshake = http::Request::new(());
    *handshake.method_mut() = request.method().clone();
    *handshake.headers_mut() = request.headers().clone();
    // tungstenite reads only the first line of this list.
    let options =
        Vec::from_iter(request.headers().get_all(CONNECTION).iter().map(HeaderValue::as_bytes));
    handshake.headers_mut().insert(CONNECTION, HeaderValue::from_bytes(&options.join(&b','))?);

    let required = |message| {
        Error::new(StatusCode::UPGRADE_REQUIRED, message)
            .with_header(UPGRADE, HeaderValue::from_static("websocket"))
            .with_header(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"))
    };
    match create_response(&handshake) {
        Ok(response) => Ok(response.into_parts().0.headers),
        Err(tungstenite::Error::Protocol(
            ProtocolError::MissingConnectionUpgradeHeader
            | ProtocolError::MissingUpgradeWebSocketHeader,
        )) => Err(required(
            "this is a WebSocket: it needs `Connection: upgrade` and `Upgrade: websocket`, which a \
             proxy must pass on",
        )),
        Err(tungstenite::Error::Protocol(ProtocolError::MissingSecWebSocketVersionHeader)) => {
            Err(required("a WebSocket needs `Sec-WebSocket-Version: 13`"))
        }
        Err(error) => Err(malformed(error.to_string())),
    }
}
