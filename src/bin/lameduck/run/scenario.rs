//! What a platform does to a server's replicas, step by step.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use http::Uri;

use super::console::Console;
use super::deployment::Deployment;
use crate::cli::{Options, Scenario};
use crate::error::Result;
use crate::record::{Event, Run, Timeline};
use crate::replica::Replica;

/// Steady load before and between changes, which shows what fails with no shutdown under way.
const STEADY_LOAD: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn run_all(options: &Options, console: &Console) -> Result<Vec<Run>> {
    let scenarios = options.scenarios();
    console.bar.set_length(scenarios.len() as u64);
    console.bar.set_position(0);
    let mut runs = Vec::new();
    for scenario in scenarios {
        if runs.iter().all(Run::reached_its_rate) {
            runs.push(run(*scenario, options, console)?);
        }
    }
    Ok(runs)
}

fn run(scenario: Scenario, options: &Options, console: &Console) -> Result<Run> {
    let count = usize::from(match scenario {
        Scenario::ScaleDown => options.replicas.max(2),
        _ => options.replicas,
    });
    let mut deployment = Deployment::new(scenario.name(), options, console);
    deployment.start_replicas(count)?;
    deployment.run_under_load(|deployment| {
        deployment.wait(STEADY_LOAD)?;
        match scenario {
            // As a Deployment does, this moves on while the old replica is still terminating.
            Scenario::Rolling => {
                for old in 0..count {
                    deployment.start_replicas(1)?;
                    deployment.replicas[old].remove()?;
                    deployment.wait(STEADY_LOAD)?;
                }
            }
            Scenario::ScaleDown => remove(&mut deployment.replicas[1..])?,
            Scenario::NodeDrain => {
                let on_the_node = count.div_ceil(2);
                remove(&mut deployment.replicas[..on_the_node])?;
                deployment.start_replicas(on_the_node)?;
            }
            Scenario::Evict => {
                deployment.replicas[0].evict();
                deployment.start_replicas(1)?;
            }
        }
        deployment.wait_for_removals()?;
        deployment.wait(STEADY_LOAD / 2)
    })
}

fn remove(replicas: &mut [Replica]) -> Result<()> {
    replicas.iter_mut().try_for_each(Replica::remove)
}

/// Loads a real deployment, whose replicas the drill cannot see, while `during` changes it.
pub fn live(url: &Uri, during: &str, options: &Options, console: &Console) -> Result<Run> {
    let deployment = Deployment::new("live", options, console);
    let address = resolve(url)?;
    deployment.balancer.add(0, address);
    let mut timeline = Timeline::new("service".into());
    let mut run = deployment.run_under_load(|deployment| {
        deployment.wait(STEADY_LOAD)?;
        timeline.events.push((Instant::now(), Event::CommandBegan));
        let status = deployment.run(during, &[])?;
        if !status.success() {
            return Err(format!("--during failed ({status}), so nothing was proved").into());
        }
        timeline.events.push((Instant::now(), Event::CommandEnded));
        deployment.wait(options.lag)
    })?;
    run.timelines.push(timeline);
    Ok(run)
}

/// The first of the host's addresses that accepts: `localhost` has two, and many servers take one.
fn resolve(url: &Uri) -> Result<SocketAddr> {
    let host = url.host().unwrap_or_default();
    let host = format!("{host}:{}", url.port_u16().unwrap_or(80));
    let accepts =
        |address: &SocketAddr| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).is_ok();
    host.to_socket_addrs()
        .map_err(|error| format!("cannot look up {host}: {error}"))?
        .find(accepts)
        .ok_or_else(|| format!("nothing accepts connections at {host}; check --url").into())
}
