//! The settings of a deploy: mostly the defaults, and otherwise any valid ones.

use std::time::Duration;

use super::{Dice, ms};
use crate::config::{Config, Platform};

/// `None` is the default. The checkers take the defaults from here, as the manual gives them, and
/// not from the server.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settings {
    pub grace: Option<Duration>,
    pub drain_min: Option<Duration>,
    pub drain_quiet: Option<Duration>,
    pub drain_max: Option<Duration>,
    pub drain_idle: Option<Duration>,
    pub workers: Option<usize>,
    pub max_queued: Option<usize>,
    pub queue_timeout: Option<Duration>,
    pub max_connections: Option<usize>,
    pub max_connection_age: Option<Duration>,
    pub max_buffered: Option<usize>,
    pub header_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

impl Settings {
    pub(super) fn choose(dice: &mut Dice) -> Self {
        if !dice.one_in(3) {
            return Self::default();
        }
        Self {
            grace: dice.maybe(4, &[ms(6_000), ms(20_000), ms(60_000)]),
            drain_min: dice.maybe(5, &[ms(0), ms(1_000), ms(3_000)]),
            drain_quiet: dice.maybe(5, &[ms(0), ms(200), ms(3_000)]),
            drain_max: dice.maybe(6, &[ms(3_000), ms(4_000)]),
            drain_idle: dice.maybe(5, &[ms(0), ms(500), ms(10_000)]),
            workers: dice.maybe(2, &[1, 2, 4, 16]),
            max_queued: dice.maybe(2, &[0, 2, 8, 32]),
            queue_timeout: dice.maybe(3, &[ms(300), ms(2_000)]),
            max_connections: dice.maybe(4, &[4, 16, 40]),
            max_connection_age: dice.maybe(5, &[ms(500), ms(4_000)]),
            max_buffered: dice.maybe(3, &[1 << 20, 2 << 20]),
            header_timeout: dice.maybe(3, &[ms(1_000), ms(3_000)]),
            stall_timeout: dice.maybe(3, &[ms(2_000), ms(5_000)]),
            idle_timeout: dice.maybe(3, &[ms(500), ms(2_000)]),
        }
    }

    pub(super) fn config(&self, platform: Platform, loops: usize) -> Config {
        fn set<T>(config: Config, value: Option<T>, setter: fn(Config, T) -> Config) -> Config {
            value.into_iter().fold(config, setter)
        }
        let mut config = Config::default().platform(platform).loops(loops);
        config = set(config, self.grace, Config::grace);
        config = set(config, self.drain_min, Config::drain_min);
        config = set(config, self.drain_quiet, Config::drain_quiet);
        config = set(config, self.drain_max, Config::drain_max);
        config = set(config, self.drain_idle, Config::drain_idle);
        config = set(config, self.workers, Config::workers);
        config = set(config, self.max_queued, Config::max_queued);
        config = set(config, self.queue_timeout, Config::queue_timeout);
        config = set(config, self.max_connections, Config::max_connections);
        config = set(config, self.max_connection_age, Config::max_connection_age);
        config = set(config, self.max_buffered, Config::max_buffered);
        config = set(config, self.header_timeout, Config::header_timeout);
        config = set(config, self.stall_timeout, Config::stall_timeout);
        set(config, self.idle_timeout, Config::idle_timeout)
    }

    pub fn budget(&self) -> usize {
        self.max_buffered.unwrap_or(256 << 20)
    }

    pub fn queue_timeout(&self) -> Duration {
        self.queue_timeout.unwrap_or(ms(60_000))
    }

    pub fn header_timeout(&self) -> Duration {
        self.header_timeout.unwrap_or(ms(10_000))
    }

    pub fn stall_timeout(&self) -> Duration {
        self.stall_timeout.unwrap_or(ms(30_000))
    }

    pub fn idle_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(ms(620_000))
    }
}
