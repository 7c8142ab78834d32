//! What a handler takes and returns. Nothing here knows about framing or sockets.

mod body;
mod ending;
mod error;
mod error_response;
mod events;
mod head;
mod input;
mod peer;
mod rejection;
mod request;
mod response;

pub(crate) use body::{Body, FileBody, Reader, Writer};
pub(crate) use ending::EndCallbacks;
pub use ending::Ending;
pub use error::{Error, Result};
pub use events::EventSender;
pub(crate) use events::Feed;
pub(crate) use head::{Head, MAX_FIELDS};
pub(crate) use peer::{Parameter, Peer, RouteInfo};
pub(crate) use rejection::Rejection;
pub use request::Request;
pub use response::Response;
