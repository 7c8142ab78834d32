//! `--url`: loads a real deployment while a command changes it. The drill sees no replicas.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use http::Uri;

use super::console::Console;
use super::deployment::Deployment;
use crate::cli::Options;
use crate::client::{Target, Transport};
use crate::error::Result;
use crate::record::{Event, Run, Timeline};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn live(url: &Uri, during: &str, options: &Options, console: &Console) -> Result<Run> {
    let deployment = Deployment::new(None, options, console)?;
    deployment.balancer.add(0, resolve(url, &deployment.target)?);
    let mut timeline = Timeline::new("service".into());
    let mut run = deployment.run_under_load(|deployment| {
        timeline.events.push((Instant::now(), Event::CommandBegan));
        let status = deployment.run(during, &[])?;
        if !status.success() {
            return Err(format!("--during failed ({status}), so nothing was proved").into());
        }
        timeline.events.push((Instant::now(), Event::CommandEnded));
        deployment.wait(options.lag())
    })?;
    run.timelines.push(timeline);
    Ok(run)
}

/// The first of the host's addresses that accepts: `localhost` has two, and many servers take one.
fn resolve(url: &Uri, target: &Target) -> Result<SocketAddr> {
    let port = url.port_u16().unwrap_or(if target.tls.is_some() { 443 } else { 80 });
    let host = format!("{}:{port}", url.host().unwrap_or_default());
    let mut problem = format!("nothing accepts connections at {host}; check --url");
    for address in
        host.to_socket_addrs().map_err(|error| format!("cannot look up {host}: {error}"))?
    {
        match Transport::connect(target, address, Instant::now() + CONNECT_TIMEOUT) {
            Ok(_) => return Ok(address),
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
            {
                problem = format!("TLS failed at {host} ({error}); check --url and --cacert");
            }
            Err(_) => {}
        }
    }
    Err(problem.into())
}
