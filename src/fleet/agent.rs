//! The ureq settings for the fleet's own calls: to a registry, a channel, or a consumer.
//!
//! An app's requests never go through ureq. `client` says why.

use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;

pub(super) const USER_AGENT: &str = concat!("lameduck/", env!("CARGO_PKG_VERSION"));

/// Settings for an agent that talks to the address it is given and to no other. A proxy or a
/// redirect would carry keys and credentials elsewhere.
pub(super) fn direct_agent() -> ConfigBuilder<AgentScope> {
    ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(USER_AGENT)
}
