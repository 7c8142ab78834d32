//! The load balancers. Each only chooses an instance: a client's connection goes straight there, from
//! the balancer's address.

use super::app::Route;
use super::record::Source;
use super::scenario::{Balancer, Client};
use super::world::{Event, World};

/// What one load balancer knows.
pub(super) struct Routing {
    /// How many checks in a row each instance has failed.
    failures: Vec<usize>,
    last_chosen: usize,
}

impl World<'_> {
    pub fn start_balancers(&mut self) {
        let scenario = self.scenario;
        for (balancer, kind) in scenario.balancers.iter().enumerate() {
            let instances = scenario.instances.len();
            self.routings.push(Routing { failures: vec![0; instances], last_chosen: 0 });
            let Some(interval) = kind.interval() else { continue };
            for instance in 0..instances {
                let first = self.dice.up_to(interval);
                self.at(first, Event::HealthCheck { balancer, instance });
            }
        }
    }

    pub fn check_health(&mut self, balancer: usize, instance: usize) {
        if let Some(interval) = self.scenario.balancers[balancer].interval()
            && !self.is_over()
        {
            let client = Client::plain(Route::Readiness);
            self.call_directly(Source::Checker(balancer), client, instance);
            self.after(interval, Event::HealthCheck { balancer, instance });
        }
    }

    pub fn health_checked(&mut self, balancer: usize, instance: usize, has_passed: bool) {
        let failures = &mut self.routings[balancer].failures[instance];
        *failures = if has_passed { 0 } else { *failures + 1 };
    }

    pub fn is_routed(&self, balancer: usize, instance: usize) -> bool {
        match self.scenario.balancers[balancer] {
            Balancer::None => instance == 0,
            Balancer::Nginx => true,
            Balancer::Told { lag } => {
                self.instances[instance].history.ready.is_some()
                    && self.now < self.scenario.instances[instance].stop_at + lag
            }
            Balancer::Checking { failures, .. } => {
                self.routings[balancer].failures[instance] < failures
            }
        }
    }

    /// Takes the instances that it still sends to in turn.
    pub fn choose_instance(&mut self, balancer: usize) -> Option<usize> {
        let (last, count) = (self.routings[balancer].last_chosen, self.instances.len());
        let mut in_turn = (1..=count).map(|step| (last + step) % count);
        let chosen = in_turn.find(|&instance| self.is_routed(balancer, instance))?;
        self.routings[balancer].last_chosen = chosen;
        Some(chosen)
    }

    /// Where a connection goes that `instance` has refused.
    pub fn instance_to_retry(&self, balancer: usize, instance: usize) -> Option<usize> {
        let retries = self.scenario.balancers[balancer] == Balancer::Nginx;
        Some(instance + 1).filter(|&next| retries && next < self.instances.len())
    }
}
