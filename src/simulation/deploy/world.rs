//! Plays a scenario: it holds everything, and hands each event to the part that it concerns.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::balancers::Routing;
use super::clients::Crowd;
use super::network::{Network, Packet};
use super::platform::{Action, Instance};
use super::record::{Call, Record};
use super::scenario::Scenario;
use super::{Dice, Time, ms};

/// How long clients go on sending after the last instance has gone.
const AFTERMATH: Duration = ms(2_000);

pub(super) struct World<'a> {
    pub scenario: &'a Scenario,
    pub dice: Dice,
    pub now: Time,
    pub instances: Vec<Instance>,
    pub routings: Vec<Routing>,
    pub crowds: Vec<Crowd>,
    pub network: Network,
    pub calls: Vec<Call>,
    origin: Instant,
    /// By time, and then in the order in which they were scheduled.
    events: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
}

pub(super) enum Event {
    /// Something happens to this instance.
    Platform(usize, Action),
    /// Something reaches one end of this connection.
    Network(usize, Packet),
    /// A client of this group sends.
    Send(usize),
    /// The client of this call has run out of patience.
    GiveUp {
        call: usize,
        connection: usize,
    },
    HealthCheck {
        balancer: usize,
        instance: usize,
    },
}

/// Plays the deploy of one seed.
pub(crate) fn play(seed: u64) -> Record {
    let mut dice = Dice(fastrand::Rng::with_seed(seed));
    let scenario = Scenario::choose(&mut dice);
    let mut world = World {
        scenario: &scenario,
        dice,
        now: Time::ZERO,
        instances: Vec::new(),
        routings: Vec::new(),
        crowds: Vec::new(),
        network: Network::default(),
        calls: Vec::new(),
        origin: Instant::now(),
        events: BTreeMap::new(),
        scheduled: 0,
    };
    world.start_instances();
    world.start_balancers();
    world.start_clients();
    while let Some(((at, _), event)) = world.events.pop_first() {
        world.now = at;
        match event {
            Event::Platform(instance, action) => world.act_on(instance, action),
            Event::Network(connection, packet) => world.deliver(connection, packet),
            Event::Send(group) => world.send_for(group),
            Event::GiveUp { call, connection } => world.give_up(call, connection),
            Event::HealthCheck { balancer, instance } => world.check_health(balancer, instance),
        }
    }
    let instances = world.instances.into_iter().map(|instance| instance.history).collect();
    Record { instances, calls: world.calls, scenario }
}

impl World<'_> {
    pub fn at(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        self.events.insert((time.max(self.now), self.scheduled), event);
    }

    pub fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    /// The time as the server is told it.
    pub fn instant(&self) -> Instant {
        self.origin + self.now
    }

    pub fn is_over(&self) -> bool {
        self.instances
            .iter()
            .all(|it| it.process.is_none() && self.now > it.history.ended + AFTERMATH)
    }
}
