//! What a server does for the settings `REGISTRY`, `SERVICE`, `ADVERTISE` and `GOAWAY`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::goaway::Notifier;
use super::registration::Registration;
use super::registry::{Instance, registry};
use crate::app::Router;
use crate::config::{Config, Secret, invalid};
use crate::lifecycle::Lifecycle;
use crate::logging::{info, warn};
use crate::server::Extension;

/// The longest that a dropped server waits for the registry and its consumers. It is the time that
/// a drain gives them.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// The extension that makes a server a provider in a fleet.
pub(crate) struct Provider {
    registration: Option<Arc<Registration>>,
    notifier: Option<Notifier>,
}

impl Provider {
    /// Checks the fleet settings of a server that listens at `local_addr`, which is `None` if its
    /// listener has no IP address.
    pub fn new(config: &Config, local_addr: Option<SocketAddr>) -> io::Result<Self> {
        let settings = &config.fleet;
        let own_port = local_addr.map_or(0, |addr| addr.port());
        let advertised = given(&settings.advertise).map(|text| advertised(text, own_port));
        let advertised = advertised.transpose()?;
        let mut registration = None;
        if let Some(url) = &settings.registry {
            let registry =
                registry(&url.0).map_err(|error| invalid(format!("LAMEDUCK_REGISTRY: {error}")))?;
            let mut instance = instance(config, advertised.or(local_addr))?;
            instance.is_secure = config.tls.cert.is_some();
            registration = Some(Registration::new(registry, instance));
        }
        Ok(Self { registration, notifier: settings.goaway.then(|| Notifier::new(advertised)) })
    }
}

impl Extension for Provider {
    fn wrap(&self, app: Router) -> Router {
        match &self.notifier {
            Some(notifier) => notifier.remember_callers_of(app),
            None => app,
        }
    }

    fn start(&self, life: &Lifecycle) -> io::Result<()> {
        if let Some(notifier) = &self.notifier {
            notifier.notify_on_drain(life);
        }
        self.registration.as_ref().map_or(Ok(()), |registration| registration.start(life))
    }

    /// Leaves the registry and notifies consumers side by side, as a drain does.
    fn stop(&self, life: &Lifecycle, deadline: Instant) {
        // After a reload the address is the successor's, and stays in service.
        if life.is_handing_over() {
            return;
        }
        let deadline = deadline.min(Instant::now() + STOP_TIMEOUT);
        let (done_sender, done) = crossbeam_channel::bounded::<()>(0);
        let deregistration = self.registration.clone().map(|registration| {
            let life = life.clone();
            thread::Builder::new().name("lameduck-registry".into()).spawn(move || {
                if let Err(error) = registration.deregister(&life, deadline) {
                    warn!("can't deregister the dropped server: {error}");
                }
                drop(done_sender);
            })
        });
        if let Some(notifier) = &self.notifier {
            let summary = notifier.notify_all(life, deadline);
            info!("{summary}");
        }
        match deregistration {
            Some(Ok(_)) => _ = done.recv_deadline(deadline),
            Some(Err(error)) => warn!("can't deregister the dropped server: {error}"),
            None => {}
        }
    }
}

fn given(setting: &Option<Secret>) -> Option<&str> {
    setting.as_ref().map(|text| text.0.trim()).filter(|text| !text.is_empty())
}

fn instance(config: &Config, addr: Option<SocketAddr>) -> io::Result<Instance> {
    let Some(service) = given(&config.fleet.service) else {
        let advice = "LAMEDUCK_REGISTRY needs LAMEDUCK_SERVICE; set it to the name to register";
        return Err(invalid(advice.into()));
    };
    // The name is logged and published, so it must not be a secret in the wrong variable.
    if service.contains("://")
        || service.contains("-----BEGIN")
        || Some(service) == given(&config.token)
    {
        let advice = "LAMEDUCK_SERVICE holds a URL, a key or the token; set it to the name to \
                      register, such as orders";
        return Err(invalid(advice.into()));
    }
    let Some(addr) = addr else {
        let advice = "LAMEDUCK_REGISTRY needs LAMEDUCK_ADVERTISE, since a Unix socket can't be \
                      registered; set it to the IP:PORT at which consumers reach this instance";
        return Err(invalid(advice.into()));
    };
    // A host has many addresses, and a wrong guess would send every consumer astray.
    if addr.ip().is_unspecified() {
        return Err(invalid(format!(
            "LAMEDUCK_REGISTRY needs LAMEDUCK_ADVERTISE, since nobody can call {addr}; set it to \
             the IP address at which consumers reach this instance"
        )));
    }
    Ok(Instance::new(service, addr))
}

/// `HOST` or `HOST:PORT`. A name is resolved now, since consumers know providers by address.
fn advertised(text: &str, own_port: u16) -> io::Result<SocketAddr> {
    let found = match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => (ip, own_port).to_socket_addrs().map(Vec::from_iter),
        Err(_) if text.contains(':') => text.to_socket_addrs().map(Vec::from_iter),
        // The resolver would read a lone port, such as 8080, as the address 0.0.31.144.
        Err(_) if text.parse::<u32>().is_ok() => Ok(Vec::new()),
        Err(_) => (text, own_port).to_socket_addrs().map(Vec::from_iter),
    };
    let callable = |addr: &SocketAddr| !addr.ip().is_unspecified() && addr.port() != 0;
    let best = found.into_iter().flatten().filter(callable).min_by_key(SocketAddr::is_ipv6);
    best.ok_or_else(|| {
        let advice = "LAMEDUCK_ADVERTISE is not an address that consumers can call; write 10.1.2.3 \
                      or 10.1.2.3:8080";
        invalid(advice.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_port_defaults_to_the_listeners() {
        for (typed, addr) in [
            ("10.1.2.3", "10.1.2.3:80"),
            ("10.1.2.3:81", "10.1.2.3:81"),
            ("fd00::1", "[fd00::1]:80"),
            ("[fd00::1]", "[fd00::1]:80"),
            ("[fd00::1]:81", "[fd00::1]:81"),
            ("localhost", "127.0.0.1:80"),
            ("localhost:81", "127.0.0.1:81"),
        ] {
            assert_eq!(advertised(typed, 80).unwrap().to_string(), addr);
        }
    }

    #[test]
    fn an_address_that_nobody_can_call_is_not_advertised() {
        for typed in ["0.0.0.0", "[::]:80", "10.1.2.3:0", "10.1.2.3:http", "8080"] {
            let error = advertised(typed, 80).unwrap_err().to_string();
            assert!(error.starts_with("LAMEDUCK_ADVERTISE"), "{error}");
        }
    }
}
