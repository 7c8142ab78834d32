//! The one point at which an optional feature attaches to a server.
//!
//! The server names no feature. When it binds, it calls `crate::extensions` with its settings and
//! its address, and the crate root makes the extensions of this build. An error from that call,
//! such as a mistake in an extension's settings, fails the bind.

use std::io;
use std::time::Instant;

use crate::app::Router;
use crate::lifecycle::Lifecycle;

/// Something that lives as long as one server does.
///
/// Every method is called on the thread of the server's owner, never on an event loop.
pub(crate) trait Extension: Send + Sync {
    /// Returns the routes to serve in place of `app`.
    fn wrap(&self, app: Router) -> Router;

    /// Called once, when the server has its routes and just before `life` may become Ready.
    /// An extension that has work to do in a drain registers its hooks here.
    fn start(&self, life: &Lifecycle) -> io::Result<()>;

    /// Called when the server is dropped before a drain has stopped it, while it still accepts
    /// connections. It may block until `deadline`. `start` may never have been called.
    fn stop(&self, life: &Lifecycle, deadline: Instant);
}
