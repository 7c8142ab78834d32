//! Clients that tell exactly how a request failed.

mod body;
mod connection;
mod delay;
mod events;
mod http1;
mod http2;
mod reply;
mod target;
mod tls;
mod transport;
mod websocket;

pub use body::BodyCheck;
pub use connection::Client;
pub use events::Subscription;
pub use reply::{IdleState, Reply};
pub use target::Target;
pub use transport::Transport;
