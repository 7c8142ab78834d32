//! WebSockets. Needs the feature `websocket`.
//!
//! ```
//! use lameduck::Router;
//! use lameduck::websocket::{Event, Upgrade};
//!
//! let app = Router::new().get("/echo", |req| {
//!     let (_sender, response) = Upgrade::new(req).accept(|sender, event| {
//!         if let Event::Text(text) = event {
//!             sender.send(text)?;
//!         }
//!         Ok(())
//!     })?;
//!     Ok(response)
//! });
//! ```
//!
//! An idle socket holds no thread and no buffer. A drain tells the callback, handles what was
//! received, sends what was queued, and then closes the socket with code 1012.
//!
//! Frames are decoded by tungstenite, which calls the logger directly from the event loops at the
//! levels `debug` and `trace`. Keep the target `tungstenite` at `info` in production: a logger that
//! blocks would stop those loops, and `trace` shows the content of every message.

mod burst;
mod callback;
mod code;
mod codec;
mod decoder;
mod driver;
mod failure;
mod inbox;
mod origin;
mod sender;
mod upgrade;

pub use callback::Event;
pub use sender::Sender;
pub use upgrade::Upgrade;
