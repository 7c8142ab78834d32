//! What an app is made of: requests, responses, errors and routes. A [`Router`] collects the routes,
//! and a [`Table`] checks and runs them. Nothing here knows about framing or sockets.

mod access_log;
mod body;
mod coding;
mod convert;
mod ending;
mod error;
mod error_response;
mod events;
mod feed;
mod fields;
mod flatten;
mod forwarded;
mod head;
mod input;
mod middleware;
#[cfg(any(feature = "web", feature = "websocket"))]
mod origin;
mod path;
mod pattern;
mod peer;
mod rejection;
mod request;
mod response;
mod router;
mod table;
mod transform;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

pub use access_log::access_log;
pub(crate) use body::{Body, FileBody, Reader, Writer, drop_catching_panic};
#[cfg(feature = "web")]
pub(crate) use coding::{content_coding, unsupported_coding};
pub(crate) use ending::EndCallbacks;
pub use ending::Ending;
pub use error::{Error, Result, WrappedError};
pub use events::EventSender;
pub(crate) use feed::{BacklogAccount, Feed, FeedHandle, FeedOutput};
#[cfg(feature = "web")]
pub(crate) use fields::{Field, decode_field, encoded_pairs};
pub(crate) use flatten::ConcurrencyLimit;
pub(crate) use head::{Head, MAX_FIELDS};
pub use middleware::Next;
#[cfg(any(feature = "web", feature = "websocket"))]
pub(crate) use origin::parse_origin;
pub(crate) use path::normalize_path;
pub(crate) use peer::{Parameter, Peer, RouteInfo};
pub(crate) use rejection::Rejection;
pub use request::Request;
pub use response::Response;
pub use router::Router;
pub(crate) use table::{EndpointId, Table};
