//! The one point at which optional features attach to a server.
//!
//! The server names no feature. When it binds, it calls `crate::features` with its settings and its
//! address, and the crate root gathers those of this build. An error from that call, such as a
//! mistake in a feature's settings, fails the bind.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::frontend::Frontend;
use crate::app::Router;
use crate::connection::Protocols;
use crate::lifecycle::{Lifecycle, Observer};

/// What the features of a build add to one server.
#[derive(Default)]
pub(crate) struct Features {
    pub extensions: Vec<Arc<dyn Extension>>,
    pub protocols: Protocols,
    /// It is told of the app's requests.
    pub observer: Option<Arc<dyn Observer>>,
}

/// Something that lives as long as one server does. No method is called on an event loop.
pub(crate) trait Extension: Any + Send + Sync {
    /// Adds to the `pages` of the admin listener, which describe `app`.
    fn add_admin_pages(self: Arc<Self>, pages: Router, _app: &Frontend) -> Router {
        pages
    }

    /// Returns the routes to serve in place of `app`.
    fn wrap(&self, app: Router) -> Router {
        app
    }

    /// Called once, when the server has its routes and just before `life` may become Ready.
    /// An extension that has work to do in a drain registers its hooks here.
    fn start(&self, _life: &Lifecycle) -> io::Result<()> {
        Ok(())
    }

    /// Called when the server is dropped before a drain has stopped it, while it still accepts
    /// connections. It may block until `deadline`. `start` may never have been called.
    fn stop(&self, _life: &Lifecycle, _deadline: Instant) {}

    /// Called when the server's connections have closed, so that it can end its threads.
    fn close(&self) {}
}
