//! The routes behind one kind of listener, and what a worker needs in order to run them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::admission::Budget;
use super::warnings::Warnings;
use crate::app::{Rejection, Request, Response, Table};
use crate::config::TrustedProxies;
use crate::lifecycle::{ShutdownView, State};
use crate::os::ListenerRole;
#[cfg(feature = "tls")]
use crate::os::tls::TlsService;

/// The user's routes are one `App`, and the pages of the admin listener are another.
pub(super) struct App {
    pub role: ListenerRole,
    pub routes: OnceLock<Table>,
    pub shutdown: ShutdownView,
    pub budget: Arc<Budget>,
    pub warnings: Arc<Warnings>,
    pub trusted_proxies: TrustedProxies,
    pub max_body: u64,
    /// Set if the listeners speak TLS.
    #[cfg(feature = "tls")]
    pub tls: Option<TlsService>,
}

/// The admin listener works from before start-up until after the clean-up, so it gets other answers
/// to these questions than the app does.
impl App {
    pub fn is_admin(&self) -> bool {
        self.role == ListenerRole::Admin
    }

    /// The routes, once requests may reach them.
    pub fn serving_routes(&self) -> Option<&Table> {
        self.routes.get().filter(|_| self.is_admin() || self.shutdown.state() != State::Starting)
    }

    pub fn may_start_handler(&self) -> bool {
        self.shutdown.may_start_handler() || self.is_admin()
    }

    pub fn must_stop_accepting(&self) -> bool {
        match self.role {
            ListenerRole::App => self.shutdown.must_stop_accepting(),
            ListenerRole::Admin => self.shutdown.must_stop_accepting_admin(),
        }
    }

    /// When the shutdown closes a connection that has had no request under way since `idle_since`.
    pub fn idle_deadline(&self, idle_since: Instant) -> Option<Instant> {
        match self.role {
            ListenerRole::App => self.shutdown.idle_deadline(idle_since),
            ListenerRole::Admin => self.shutdown.must_close_admin().then_some(idle_since),
        }
    }

    /// The response that refuses `request`, with the headers that the app adds to refusals.
    pub fn refusal(&self, rejection: Rejection, request: Option<&Request>) -> Response {
        let mut response = rejection.response();
        if let (Some(routes), Some(request)) = (self.routes.get(), request) {
            routes.run_refusal_hooks(request, &mut response);
        }
        response
    }
}
