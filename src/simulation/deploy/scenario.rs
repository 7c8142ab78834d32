//! All that a seed chooses before a deploy begins.

use std::time::Duration;

use super::app::Route;
use super::settings::Settings;
use super::{Dice, Time, ms};
use crate::config::Platform;

#[derive(Debug)]
pub(crate) struct Scenario {
    pub platform: Platform,
    /// The time from the platform's stop signal to its SIGKILL.
    pub grace: Duration,
    pub loops: usize,
    pub settings: Settings,
    pub instances: Vec<Schedule>,
    pub balancers: Vec<Balancer>,
    pub groups: Vec<Group>,
}

/// What the platform does to one instance.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub warm_up: Duration,
    pub stop: Stop,
    pub stop_at: Time,
    pub second_signal_at: Option<Time>,
    /// From when until when the process does not run.
    pub pause: Option<(Time, Time)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Signal,
    /// A PreStop hook calls `/offline`, and the signal follows its answer.
    Offline,
    CtrlC,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Balancer {
    /// Clients know the first instance, and no other.
    None,
    /// The platform tells it of each stop, this much later.
    Told { lag: Duration },
    /// It checks readiness, and stops sending after so many `failures` in a row.
    Checking { name: &'static str, interval: Duration, failures: usize },
    /// It checks nothing, and passes a refused connection on to the next instance.
    Nginx,
}

/// Each is named by its `User-Agent`, although HAProxy sends none.
const CHECKERS: [Balancer; 4] = [
    Balancer::Checking { name: "HAProxy", interval: ms(2_000), failures: 3 },
    Balancer::Checking { name: "Caddy", interval: ms(30_000), failures: 1 },
    Balancer::Checking { name: "Traefik", interval: ms(30_000), failures: 1 },
    Balancer::Checking { name: "ELB-HealthChecker/2.0", interval: ms(30_000), failures: 2 },
];

/// Clients that behave alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group {
    pub arrivals: Arrivals,
    pub start: Time,
    /// The most requests that it sends, which keeps a deploy small.
    pub most: usize,
    pub balancer: usize,
    pub client: Client,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arrivals {
    /// Each client sends again a while after its answer.
    Pool {
        size: usize,
        pause: Duration,
    },
    Random {
        mean_gap: Duration,
    },
    Burst {
        size: usize,
        within: Duration,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub route: Route,
    /// The time that the route takes, for each part if it has several.
    pub time: Duration,
    /// The size of the route's body, in whichever direction that goes.
    pub bytes: usize,
    pub keeps_alive: bool,
    /// How many requests it sends at once on one connection.
    pub pipeline: usize,
    /// It leaves if it has no whole answer after this long.
    pub patience: Option<Duration>,
    /// It leaves with a reset, and not with a close.
    pub resets: bool,
    pub sending: Sending,
    pub reading: Reading,
    /// Half of a round trip.
    pub delay: Duration,
    /// The size of the server's send buffer on its connections.
    pub send_buffer: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    AtOnce,
    Split {
        pieces: usize,
        pause: Duration,
    },
    /// It sends so many tenths of its request, and no more.
    Stalls {
        tenths: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    AtOnce,
    Slowly {
        bytes: usize,
        pause: Duration,
    },
    /// It takes the first few bytes, and no more.
    Stalls,
}

impl Scenario {
    pub(super) fn choose(dice: &mut Dice) -> Self {
        let (platform, seconds) = dice.pick(&[
            (Platform::Kubernetes, 30),
            (Platform::Kubernetes, 30),
            (Platform::None, 30),
            (Platform::Systemd, 90),
            (Platform::Docker, 10),
            (Platform::Supervisord, 10),
            (Platform::Fly, 5),
        ]);
        let settings = Settings::choose(dice);
        let count = dice.pick(&[1, 1, 1, 2]);
        let balancers = Vec::from_iter((0..count).map(|_| Balancer::choose(dice)));
        // A health checker is regular only once it has checked a few times.
        let longest_interval = balancers.iter().filter_map(Balancer::interval).max();
        let first_stop = longest_interval.unwrap_or_default() * 4 + dice.time(500, 40_000);
        let mut stop_at = first_stop;
        let instances = (0..dice.pick(&[1, 1, 1, 2, 2, 3])).map(|_| {
            let schedule = Schedule::choose(dice, stop_at);
            stop_at += dice.time(100, 10_000);
            schedule
        });
        let instances = instances.collect();
        let mut groups =
            Vec::from_iter((0..dice.number(1, 5)).map(|_| Group::choose(dice, first_stop, count)));
        // Chance alone would seldom bring these together.
        if settings.max_buffered.is_some() {
            let route = dice.pick(&[Route::Post, Route::Download, Route::Reader, Route::Writer]);
            let (client, most) = (Client::choose(dice, route), dice.number(8, 50));
            let arrivals = Arrivals::Burst { size: most, within: dice.time(1, 1_000) };
            groups.push(Group { arrivals, most, client, ..groups[0] });
        }
        if settings.workers.is_some() && settings.max_queued.is_some() {
            let client =
                Client { time: dice.time(10, 200), bytes: 80_000, ..Client::plain(Route::Reader) };
            let arrivals = Arrivals::Random { mean_gap: client.time * dice.pick(&[1, 3, 8]) };
            groups.push(Group { arrivals, most: 20, client, ..groups[0] });
        }
        if let Some(&flood) = groups.iter().find(|group| group.most > 256) {
            let arrivals = Arrivals::Random { mean_gap: ms(200) };
            groups.push(Group { arrivals, most: 20, client: Client::plain(Route::Quick), ..flood });
        }
        Self {
            instances,
            groups,
            grace: settings.grace.unwrap_or(Duration::from_secs(seconds)),
            loops: dice.pick(&[1, 2, 2, 4]),
            platform,
            settings,
            balancers,
        }
    }
}

impl Schedule {
    fn choose(dice: &mut Dice, stop_at: Time) -> Self {
        let warm_up = if dice.one_in(4) { dice.time(100, 8_000) } else { Duration::ZERO };
        let pause = dice.one_in(6).then(|| {
            let from = (stop_at + ms(8_000)).saturating_sub(dice.up_to(ms(30_000))).max(warm_up);
            (from + ms(1), from + dice.time(200, 40_000))
        });
        let stop = dice.maybe(5, &[Stop::Offline, Stop::Offline, Stop::CtrlC]);
        let second_signal_at = dice.one_in(6).then(|| stop_at + dice.time(10, 10_000));
        Self { warm_up, stop: stop.unwrap_or(Stop::Signal), stop_at, second_signal_at, pause }
    }

    /// How much of the time between the two the process ran.
    pub fn time_run(&self, from: Time, until: Time) -> Duration {
        let paused = |(start, end): (Time, Time)| end.min(until).saturating_sub(start.max(from));
        until.saturating_sub(from).saturating_sub(self.pause.map_or(Duration::ZERO, paused))
    }

    pub fn was_paused(&self, from: Time, until: Time) -> bool {
        self.pause.is_some_and(|(start, end)| start <= until && from <= end)
    }
}

impl Balancer {
    fn choose(dice: &mut Dice) -> Self {
        match dice.0.u8(..10) {
            0 => Self::None,
            1 => Self::Nginx,
            2..6 => Self::Told { lag: dice.time(100, 35_000) },
            6 => CHECKERS[0],
            _ => dice.pick(&CHECKERS),
        }
    }

    pub fn interval(&self) -> Option<Duration> {
        if let Self::Checking { interval, .. } = *self { Some(interval) } else { None }
    }
}

impl Group {
    fn choose(dice: &mut Dice, first_stop: Time, balancers: usize) -> Self {
        let route = dice.maybe(4, &[Route::Quick, Route::Quick, Route::Blocking]);
        let route = route.unwrap_or_else(|| dice.pick(&Route::OF_APP));
        let client = Client::choose(dice, route);
        // A few bursts are larger than the default pool, and very few larger than its queue too.
        let is_cheap = client.bytes == 0 && client.pipeline == 1;
        let size = match dice.0.u8(..100) {
            0..2 if is_cheap => 1_400,
            2..14 if is_cheap => 300,
            0..10 if client.route == Route::Upload && client.bytes < 10_000 => 270,
            _ => dice.number(4, 50),
        };
        let arrivals = match dice.0.u8(..8) {
            0..3 => Arrivals::Pool { size: dice.number(1, 12), pause: dice.time(50, 4_000) },
            3..5 => Arrivals::Random { mean_gap: dice.time(30, 1_000) },
            5 => Arrivals::Random { mean_gap: dice.time(2_000, 30_000) },
            _ => Arrivals::Burst { size, within: dice.time(1, 1_000) },
        };
        let (start, most) = match arrivals {
            Arrivals::Burst { size, .. } => {
                ((first_stop + ms(6_000)).saturating_sub(dice.time(1_000, 50_000)), size)
            }
            Arrivals::Random { mean_gap } if mean_gap >= ms(2_000) => (Time::ZERO, 40),
            _ => {
                (first_stop.saturating_sub(dice.time(500, 40_000)), if is_cheap { 200 } else { 30 })
            }
        };
        Self { arrivals, start, most, balancer: dice.0.usize(..balancers), client }
    }
}

impl Client {
    /// One that sends a request on a new connection, and waits for the answer.
    pub(super) fn plain(route: Route) -> Self {
        Self {
            route,
            time: Duration::ZERO,
            bytes: 0,
            keeps_alive: false,
            pipeline: 1,
            patience: None,
            resets: false,
            sending: Sending::AtOnce,
            reading: Reading::AtOnce,
            delay: Duration::from_micros(200),
            send_buffer: 64 << 10,
        }
    }

    fn choose(dice: &mut Dice, route: Route) -> Self {
        let reading = match dice.0.u8(..6) {
            _ if !route.has_long_answer() => Reading::AtOnce,
            0 => Reading::Stalls,
            1 | 2 => {
                Reading::Slowly { bytes: dice.number(4_000, 30_000), pause: dice.time(20, 900) }
            }
            _ => Reading::AtOnce,
        };
        let (time, bytes) = match route {
            Route::Blocking | Route::Limited | Route::Timed => (dice.time(1, 3_000), 0),
            Route::Computing => (dice.time(1, 60), 0),
            Route::Hanging => (dice.time(10_000, 200_000), 0),
            // Memory that nobody reads costs nothing here, so this can fill the default budget.
            Route::Download if reading == Reading::Stalls && dice.one_in(2) => (ms(0), 40 << 20),
            Route::Post | Route::Upload | Route::Download => (ms(0), dice.number(2_000, 400_000)),
            Route::Reader | Route::BrokenReader => (dice.time(1, 200), dice.number(5_000, 80_000)),
            Route::Writer => (ms(0), dice.number(5_000, 250_000)),
            Route::FiniteStream => (dice.time(50, 5_000), 100 * dice.number(1, 12)),
            Route::Subscription => (dice.time(500, 60_000), 100),
            Route::Quick | Route::Panicking | Route::Readiness | Route::Liveness => (ms(0), 0),
        };
        let sending = match dice.0.u8(..if route.takes_body() { 6 } else { 16 }) {
            0 => Sending::Stalls { tenths: dice.0.usize(..10) },
            1 | 2 => Sending::Split { pieces: dice.number(2, 5), pause: dice.time(1, 4_000) },
            _ => Sending::AtOnce,
        };
        let keeps_alive = !dice.one_in(3);
        let may_pipeline = keeps_alive && bytes == 0 && sending == Sending::AtOnce;
        Self {
            pipeline: if may_pipeline { dice.maybe(6, &[2, 3]).unwrap_or(1) } else { 1 },
            patience: dice.one_in(4).then(|| dice.time(50, 10_000)),
            resets: dice.one_in(3),
            delay: if dice.one_in(2) { dice.time(1, 100) } else { dice.up_to(ms(1)) },
            send_buffer: dice.pick(&[16 << 10, 64 << 10, 256 << 10]),
            route,
            time,
            bytes,
            keeps_alive,
            sending,
            reading,
        }
    }
}
