//! What a platform does to a server's replicas, step by step.

use super::console::Console;
use super::deployment::{Deployment, STEADY_LOAD};
use crate::cli::{Options, Scenario};
use crate::error::Result;
use crate::record::Run;
use crate::replica::Replica;

pub fn run_all(options: &Options, console: &Console) -> Result<Vec<Run>> {
    let scenarios = options.scenarios();
    console.bar.set_length(scenarios.len() as u64);
    console.bar.set_position(0);
    let mut runs = Vec::<Run>::new();
    for scenario in scenarios {
        if runs.iter().all(|run| run.reached_its_rate() && !run.stopped_early) {
            runs.push(run(*scenario, options, console)?);
        }
    }
    Ok(runs)
}

fn run(scenario: Scenario, options: &Options, console: &Console) -> Result<Run> {
    let count = usize::from(match scenario {
        Scenario::ScaleDown => options.replicas.max(2),
        _ if scenario.is_on_one_host() => 1,
        _ => options.replicas,
    });
    let mut deployment = Deployment::new(Some(scenario), options, console)?;
    deployment.start_replicas(count)?;
    deployment.run_under_load(|deployment| {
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
            Scenario::Restart | Scenario::SocketRestart => {
                deployment.replicas[0].remove()?;
                deployment.wait_for_removals()?;
                deployment.start_replicas(1)?;
                deployment.wait(STEADY_LOAD)?;
            }
            Scenario::Reload => {
                deployment.replicas[0].reload()?;
                deployment.wait_for_removals()?;
                deployment.wait(STEADY_LOAD)?;
            }
        }
        deployment.wait_for_removals()?;
        deployment.wait(STEADY_LOAD / 2)
    })
}

fn remove(replicas: &mut [Replica]) -> Result<()> {
    replicas.iter_mut().try_for_each(Replica::remove)
}
