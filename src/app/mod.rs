//! What an app is made of: requests, responses, errors and routes. A [`Router`] collects the routes,
//! and a [`Table`] checks and runs them. Nothing here knows about framing or sockets.

mod access_log;
mod body;
mod coding;
mod convert;
mod ending;
mod error;
mod events;
mod feed;
mod fields;
mod flatten;
mod forwarded;
mod head;
mod input;
mod middleware;
mod origin;
mod path;
mod pattern;
mod peer;
mod problem;
mod rejection;
mod request;
mod request_id;
mod response;
mod router;
mod state;
mod table;
mod transform;
mod writer;

pub use access_log::access_log;
pub(crate) use body::{Body, FileBody, Reader, drop_catching_panic};
#[allow(unused_imports, reason = "the feature `web` has a better one")]
pub(crate) use coding::refuse_coding;
pub(crate) use coding::{DecodeBody, Reserve, content_coding, unsupported_coding};
pub(crate) use ending::EndCallbacks;
pub use ending::Ending;
pub use error::{Error, Result, WrappedError};
pub use events::EventSender;
pub(crate) use feed::{BacklogAccount, Burst, Feed, FeedHandle, FeedOutput, FeedSender};
pub(crate) use fields::{Field, decode_field, encoded_pairs};
pub(crate) use head::{Fields, Head, MAX_FIELDS};
pub(crate) use input::unsupported_type;
pub use middleware::Next;
pub(crate) use origin::{AllowedOrigins, Origin};
pub(crate) use path::normalize_path;
pub(crate) use peer::{Parameter, Peer, Reservation, RouteInfo};
pub(crate) use problem::Formatter;
pub use problem::Problem;
pub(crate) use rejection::Rejection;
pub use request::Request;
pub(crate) use request_id::REQUEST_ID;
pub use response::Response;
pub use router::Router;
pub(crate) use table::{EndpointId, Table};
pub(crate) use writer::Writer;
