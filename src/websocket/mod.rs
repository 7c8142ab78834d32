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

mod origin;
mod upgrade;

pub use upgrade::Upgrade;

pub use crate::message::websocket::{Event, Sender};
