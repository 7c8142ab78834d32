//! The settings that are in effect, for the log.

use std::fmt::Display;
use std::time::Duration;

use super::limits::Limits;
use super::settings::Config;

impl Config {
    /// `GRACE=30s WORKERS=256 …`, with the defaults filled in. Of a setting that is kept as text it
    /// says only that it is set, because that text may be a secret.
    pub(crate) fn summary(&self, limits: &Limits) -> String {
        let timing = self.timing();
        let time = |time: Duration| format!("{time:?}");
        let is_set = |is_set| if is_set { "set" } else { "off" };
        let settings: &[(&str, &dyn Display)] = &[
            ("PLATFORM", &format!("{:?}", self.platform)),
            ("GRACE", &time(timing.grace)),
            ("DRAIN_MIN", &time(timing.min)),
            ("DRAIN_QUIET", &time(timing.quiet)),
            ("DRAIN_MAX", &time(timing.max)),
            ("DRAIN_IDLE", &time(timing.idle)),
            ("RELOAD_SIGNAL", &self.reload_signal.map_or("off".into(), |it| format!("{it:?}"))),
            ("WORKERS", &limits.workers),
            ("LOOPS", &limits.loops),
            ("MAX_QUEUED", &limits.queued),
            ("QUEUE_TIMEOUT", &time(limits.queue_timeout)),
            ("MAX_CONNECTIONS", &limits.connections),
            ("MAX_CONNECTION_AGE", &limits.connection_age.map_or("off".into(), time)),
            ("MAX_BODY", &limits.body),
            ("MAX_BUFFERED", &limits.buffered),
            ("HEADER_TIMEOUT", &time(limits.timeouts.header)),
            ("STALL_TIMEOUT", &time(limits.timeouts.stall)),
            ("IDLE_TIMEOUT", &time(limits.timeouts.idle)),
            ("TRUSTED_PROXIES", &self.trusted_proxies),
            ("TOKEN", &is_set(self.token.is_some())),
            ("TLS_CERT", &is_set(self.tls.cert.is_some())),
            ("TLS_CLIENT_CA", &is_set(self.tls.client_ca.is_some())),
            ("REGISTRY", &is_set(self.fleet.registry.is_some())),
            ("GOAWAY", &self.fleet.goaway),
        ];
        Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }
}
