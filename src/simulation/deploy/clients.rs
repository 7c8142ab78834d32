//! The clients: when they send, what they send, and what they do after an answer.

use std::net::SocketAddr;

use super::record::{Call, Outcome, Source};
use super::scenario::{Arrivals, Balancer, Client, Group};
use super::world::{Event, World};
use super::{Time, ms};

/// Where one group of clients stands.
#[derive(Default)]
pub(super) struct Crowd {
    sent: usize,
    /// Its connections that are between requests. The last was used most recently.
    idle: Vec<usize>,
}

impl World<'_> {
    pub fn start_clients(&mut self) {
        let scenario = self.scenario;
        for (index, group) in scenario.groups.iter().enumerate() {
            self.crowds.push(Crowd::default());
            let (size, within) = match group.arrivals {
                Arrivals::Pool { size, pause } => (size, pause),
                Arrivals::Random { mean_gap } => (1, mean_gap),
                Arrivals::Burst { size, within } => (size, within),
            };
            for _ in 0..size {
                let time = group.start + self.dice.up_to(within);
                self.at(time, Event::Send(index));
            }
        }
    }

    pub fn send_for(&mut self, group: usize) {
        let Group { arrivals, most, balancer, client, .. } = self.scenario.groups[group];
        if self.crowds[group].sent >= most || self.is_over() {
            return;
        }
        if let Arrivals::Random { mean_gap } = arrivals {
            let gap = self.dice.gap(mean_gap);
            self.after(gap, Event::Send(group));
        }
        let Some(instance) = self.choose_instance(balancer) else {
            if let Arrivals::Pool { pause, .. } = arrivals {
                self.after(pause.max(ms(1_000)), Event::Send(group));
            }
            return;
        };
        let (crowd, network) = (&mut self.crowds[group], &self.network);
        crowd.sent += client.pipeline;
        crowd.idle.retain(|&connection| network.is_open(connection));
        match crowd.idle.iter().rposition(|&connection| network.instance(connection) == instance) {
            Some(position) => {
                let connection = crowd.idle.remove(position);
                self.call(Source::Group(group), client, connection);
            }
            None => self.call_directly(Source::Group(group), client, instance),
        }
    }

    /// Calls an instance on a new connection.
    pub fn call_directly(&mut self, source: Source, client: Client, instance: usize) {
        let host = match source {
            Source::Group(group) => 10 + self.scenario.groups[group].balancer,
            Source::Checker(balancer) => 10 + balancer,
            Source::Kubelet => 1,
        };
        let peer = SocketAddr::from(([10, 0, 0, host as u8], 40_000));
        let connection = self.connect(instance, client, peer);
        self.call(source, client, connection);
    }

    fn call(&mut self, source: Source, client: Client, connection: usize) {
        for position in 0..client.pipeline {
            let call = self.calls.len();
            self.calls.push(Call {
                client,
                source,
                instance: self.network.instance(connection),
                follows: self.network.last_call(connection),
                is_pipelined: position > 0,
                sent: self.now,
                first_arrived: None,
                head_arrived: None,
                arrived: None,
                read: None,
                began: None,
                answered: None,
                closed: None,
                handler_runs: 0,
                outcome: Outcome::Pending,
                ended: Time::ZERO,
            });
            let body = if client.route.takes_body() { client.bytes } else { 0 };
            self.send_request(connection, call, self.head(call, body), body);
            if let Some(patience) = client.patience {
                self.after(patience, Event::GiveUp { call, connection });
            }
        }
    }

    fn head(&self, id: usize, body: usize) -> String {
        let Call { source, client: Client { route, time, bytes, keeps_alive, .. }, .. } =
            self.calls[id];
        let agent = match source {
            Source::Group(_) => "client",
            Source::Kubelet => "kube-probe/1.33",
            Source::Checker(balancer) => match self.scenario.balancers[balancer] {
                Balancer::Checking { name, .. } if name != "HAProxy" => name,
                _ => return "OPTIONS /readyz HTTP/1.0\r\n\r\n".into(),
            },
        };
        let (method, path) = (if route.takes_body() { "POST" } else { "GET" }, route.path());
        let (micros, close) =
            (time.as_micros(), if keeps_alive { "" } else { "connection: close\r\n" });
        format!(
            "{method} {path} HTTP/1.1\r\nhost: app\r\nuser-agent: {agent}\r\nid: {id}\r\n\
             micros: {micros}\r\nbytes: {bytes}\r\ncontent-length: {body}\r\n{close}\r\n"
        )
    }

    pub fn give_up(&mut self, call: usize, connection: usize) {
        if self.calls[call].outcome == Outcome::Pending {
            self.hang_up(connection, || Outcome::Left);
        }
    }

    pub fn call_ended(&mut self, id: usize, outcome: Outcome) {
        let call = &mut self.calls[id];
        (call.outcome, call.ended) = (outcome, self.now);
        let Call { source, client, instance, is_pipelined, .. } = *call;
        let (status, is_refused) = (call.status(), call.outcome == Outcome::ConnectionRefused);
        match source {
            Source::Checker(balancer) => {
                self.health_checked(balancer, instance, status == Some(200))
            }
            Source::Group(group) if !is_pipelined => {
                let Group { arrivals, balancer, .. } = self.scenario.groups[group];
                if is_refused && let Some(next) = self.instance_to_retry(balancer, instance) {
                    self.call_directly(source, client, next);
                } else if let Arrivals::Pool { pause, .. } = arrivals {
                    self.after(pause, Event::Send(group));
                }
            }
            Source::Group(_) | Source::Kubelet => {}
        }
    }

    /// Keeps the connection on which this call was the last to be answered.
    pub fn keep_connection(&mut self, connection: usize, call: usize) {
        if let Source::Group(group) = self.calls[call].source {
            self.crowds[group].idle.push(connection);
        }
    }
}
