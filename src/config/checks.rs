//! Refuses settings that are out of range or contradict each other.
//!
//! Each check returns a sentence that starts with the variable's name and says what to do.

use std::time::Duration;
use std::{io, process};

use super::address::Address;
use super::error::invalid;
use super::settings::{Config, LONGEST};
use super::timing::cut;

const MOST_LOOPS: usize = 1024;

impl Config {
    /// Fails with the first fault that it finds.
    pub(crate) fn check(&self) -> io::Result<()> {
        let fault = (self.out_of_range())
            .or_else(|| self.contradiction())
            .or_else(|| self.bad_probe_path())
            .or_else(|| self.bad_unix_socket())
            .or_else(|| self.trusted_proxies.fault())
            .or_else(|| self.reload_as_init(process::id()))
            .or_else(|| self.missing_feature())
            .or_else(|| self.incomplete_tls());
        fault.map_or(Ok(()), |sentence| Err(invalid(sentence)))
    }

    fn out_of_range(&self) -> Option<String> {
        let zero = [
            ("GRACE", self.grace == Some(Duration::ZERO)),
            ("WORKERS", self.workers == Some(0)),
            ("LOOPS", self.loops == Some(0)),
            ("MAX_CONNECTIONS", self.max_connections == Some(0)),
            ("HEADER_TIMEOUT", self.timeouts.header.is_zero()),
            ("STALL_TIMEOUT", self.timeouts.stall.is_zero()),
            ("IDLE_TIMEOUT", self.timeouts.idle.is_zero()),
            ("QUEUE_TIMEOUT", self.queue_timeout.is_zero()),
            ("MAX_CONNECTION_AGE", self.max_connection_age == Some(Duration::ZERO)),
        ];
        if let Some((name, _)) = zero.iter().find(|(_, is_zero)| *is_zero) {
            Some(format!("LAMEDUCK_{name} is zero; give it a larger value, or leave it unset"))
        } else if self.grace > Some(LONGEST) {
            Some("LAMEDUCK_GRACE is over a century; give it the platform's grace period".into())
        } else if self.loops > Some(MOST_LOOPS) {
            Some(format!("LAMEDUCK_LOOPS is over {MOST_LOOPS}; one for each CPU is enough"))
        } else {
            None
        }
    }

    fn contradiction(&self) -> Option<String> {
        if let (Some(min), Some(max)) = (self.drain_min, self.drain_max)
            && min > max
        {
            return Some(format!(
                "LAMEDUCK_DRAIN_MIN={min:?} is longer than LAMEDUCK_DRAIN_MAX={max:?}; \
                 lower the one or raise the other"
            ));
        }
        for (name, wait) in [("DRAIN_MIN", self.drain_min), ("DRAIN_MAX", self.drain_max)] {
            if let (Some(wait), Some(grace)) = (wait, self.grace)
                && wait > cut(grace)
            {
                return Some(format!(
                    "LAMEDUCK_{name}={wait:?} does not fit in 80% of LAMEDUCK_GRACE={grace:?}; \
                     lower it, or raise the grace here and on the platform"
                ));
            }
        }
        let (body, buffered) = self.max_body.zip(self.max_buffered)?;
        (body > buffered).then(|| {
            format!(
                "LAMEDUCK_MAX_BODY={body} is larger than LAMEDUCK_MAX_BUFFERED={buffered}; \
                 lower the one or raise the other"
            )
        })
    }

    fn bad_probe_path(&self) -> Option<String> {
        self.probes.iter().find_map(|(path, probe)| {
            if !path.starts_with('/') || path.contains(['?', '#', '{']) {
                return Some(format!("the probe path {path:?} is not a plain path like /healthz"));
            }
            let (_, other) = self.probes.iter().find(|(p, other)| p == path && other != probe)?;
            Some(format!("the path {path} is given to two probes, {probe:?} and {other:?}"))
        })
    }

    fn bad_unix_socket(&self) -> Option<String> {
        if let Some(mode) = self.socket_mode.filter(|mode| *mode > 0o777) {
            return Some(format!(
                "LAMEDUCK_SOCKET_MODE is {mode:o} in octal, which is over 777; in code, write 0o660"
            ));
        }
        match (&self.addr, &self.admin_addr) {
            (Address::Unix(app), Some(Address::Unix(admin))) if app == admin => Some(format!(
                "LAMEDUCK_ADDR and LAMEDUCK_ADMIN_ADDR are both {}; give each its own path",
                self.addr
            )),
            _ => None,
        }
    }

    /// When process 1 exits, the kernel kills every other process in its namespace.
    fn reload_as_init(&self, process_id: u32) -> Option<String> {
        (self.reload_signal.is_some() && process_id == 1).then(|| {
            "LAMEDUCK_RELOAD_SIGNAL can't work in process 1, whose exit would end its successor \
             too; unset it, and replace the container instead"
                .into()
        })
    }

    /// To ignore one of these would leave an instance that no consumer finds, or that serves in
    /// plain text what was meant to be encrypted.
    fn missing_feature(&self) -> Option<String> {
        let (fleet, tls) = (("fleet", cfg!(feature = "fleet")), ("tls", cfg!(feature = "tls")));
        let needs = [
            ("REGISTRY", self.fleet.registry.is_some(), fleet),
            ("GOAWAY", self.fleet.goaway, fleet),
            ("TLS_CERT", self.tls.cert.is_some(), tls),
            ("TLS_KEY", self.tls.key.is_some(), tls),
            ("TLS_CLIENT_CA", self.tls.client_ca.is_some(), tls),
        ];
        let (name, _, (feature, _)) =
            needs.into_iter().find(|&(_, is_set, (_, is_built))| is_set && !is_built)?;
        Some(format!(
            "LAMEDUCK_{name} needs lameduck's feature `{feature}`; build with it, or unset this"
        ))
    }

    fn incomplete_tls(&self) -> Option<String> {
        let (given, missing) = match (&self.tls.cert, &self.tls.key, &self.tls.client_ca) {
            (Some(_), None, _) => ("TLS_CERT", "TLS_KEY"),
            (None, Some(_), _) => ("TLS_KEY", "TLS_CERT"),
            (None, None, Some(_)) => ("TLS_CLIENT_CA", "TLS_CERT"),
            _ => return None,
        };
        Some(format!("LAMEDUCK_{given} needs LAMEDUCK_{missing}; set that to a PEM file too"))
    }
}
