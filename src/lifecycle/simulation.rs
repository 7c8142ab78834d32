//! Drives the sequence and the rule in virtual time, against models of traffic.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::recorder::Recorder;
use super::retirement::{IdleWindow, StreamWindow};
use super::sequence::{Decision, Facts, Sequence, Situation};
use super::state::{Cause, Step, Urgency};
use crate::config::{Config, Platform};

/// A time in milliseconds from the start of the drain. It is negative before.
type Millis = i64;

/// How long the process has served when the drain begins.
const UPTIME: Millis = 700_000;

fn ms(millis: Millis) -> Duration {
    Duration::from_millis(millis as u64)
}

/// What happens around a drain.
#[derive(Debug, Default)]
struct World {
    situation: Situation,
    /// When each request comes, and how long it takes.
    requests: Vec<(Millis, Millis)>,
    streams: usize,
    /// The process does not run in this time, and the driver is the first of its threads to wake.
    pause: Range<Millis>,
    /// How long these steps take.
    announcing: Millis,
    closing_listener: Millis,
    cleaning: Millis,
    hold_until: Millis,
    signal_after_offline: Millis,
    further_causes: Vec<(Millis, Cause)>,
}

#[derive(Debug)]
struct EndOfStep {
    step: Step,
    at: Millis,
    is_cut: bool,
    /// Accepted requests that had not been answered by then.
    unanswered: usize,
}

#[derive(Debug)]
struct Outcome {
    start: Instant,
    steps: Vec<EndOfStep>,
    /// Requests that came after the listener had closed.
    refused: usize,
    idle: Option<IdleWindow>,
    streams: Option<StreamWindow>,
}

impl Outcome {
    fn end_of(&self, step: Step) -> &EndOfStep {
        self.steps.iter().find(|ended| ended.step == step).unwrap()
    }

    fn stopped_accepting_at(&self) -> Millis {
        self.end_of(Step::KeepServing).at
    }

    fn warns_of_late_traffic(&self) -> bool {
        self.end_of(Step::KeepServing).is_cut
    }

    fn millis(&self, time: Instant) -> Millis {
        (time - self.start).as_millis() as Millis
    }

    fn closes_idle_connection_at(&self) -> Millis {
        self.millis(self.idle.unwrap().deadline(self.start, None))
    }

    fn ends_streams_in(&self) -> Range<Millis> {
        let [first, last] = [0.0, 1.0].map(|position| self.streams.unwrap().deadline(position));
        self.millis(first)..self.millis(last)
    }
}

/// The event loops of a server, which report to a real recorder.
struct Loops {
    origin: Instant,
    recorder: Recorder,
    /// The requests that have not been read yet, the next one last.
    coming: Vec<(Millis, Millis)>,
    /// When each running request ends, and how long it takes.
    running: Vec<(Millis, Millis)>,
    closed_at: Millis,
}

impl Loops {
    fn instant(&self, time: Millis) -> Instant {
        self.origin + ms(UPTIME + time)
    }

    /// Handles what has happened by `now`. After a pause, everything is seen late.
    fn run_until(&mut self, now: Millis, pause: &Range<Millis>) {
        let seen = |at| if pause.contains(&at) { pause.end } else { at };
        while let Some((at, takes)) = self.coming.pop_if(|(at, _)| *at <= now.min(self.closed_at)) {
            self.recorder.request_arrived(self.instant(seen(at)), at >= 0);
            self.running.push((seen(seen(at) + takes), takes));
        }
        for (at, took) in Vec::from_iter(self.running.extract_if(.., |(end, _)| *end <= now)) {
            self.recorder.request_ended(self.instant(at), ms(took), at >= 0);
        }
    }

    fn next_event(&self) -> impl Iterator<Item = Millis> {
        self.coming.last().into_iter().chain(&self.running).map(|(at, _)| *at)
    }
}

fn run(config: &Config, world: &World) -> Outcome {
    let (origin, timing) = (Instant::now(), config.timing());
    let mut coming = world.requests.clone();
    coming.sort_unstable_by_key(|(at, _)| -at);
    let recorder = Recorder::new(timing, origin);
    let mut loops = Loops { origin, recorder, coming, running: Vec::new(), closed_at: Millis::MAX };
    loops.run_until(-1, &world.pause);

    let start = loops.instant(0);
    let mut sequence = Sequence::new(timing, world.situation, start);
    let mut outcome = Outcome { start, steps: Vec::new(), refused: 0, idle: None, streams: None };
    let (mut now, mut entered, mut has_just_woken) = (0, 0, false);
    while sequence.step() != Step::Done {
        if !std::mem::take(&mut has_just_woken) {
            loops.run_until(now, &world.pause);
        }
        let (step, instant) = (sequence.step(), loops.instant(now));
        let step_over = match step {
            Step::Announce => entered + world.announcing,
            Step::StopAccepting => entered + world.closing_listener,
            Step::CleanUp => entered + world.cleaning,
            _ => entered,
        };
        let causes = world.further_causes.iter().filter(|(at, _)| *at <= now);
        let urgency = causes.fold(Urgency::Normal, |urgency, (_, cause)| urgency.after(*cause));
        let streams_end = outcome.streams.map_or(0, |window| outcome.millis(window.end));
        let facts = Facts {
            urgency,
            traffic: loops.recorder.traffic(instant),
            hooks_running: now < step_over,
            accepting: now < step_over,
            has_connections: !loops.running.is_empty() || now < streams_end,
            has_holds: now < world.hold_until,
            awaiting_signal: now < world.signal_after_offline,
        };
        match sequence.decide(&facts, instant) {
            Decision::Wait(until) => {
                assert!(until > instant, "a wait must end in the future: {world:?}");
                let until = (until - start).as_nanos().div_ceil(1_000_000) as Millis;
                let events = (loops.next_event())
                    .chain(world.further_causes.iter().map(|(at, _)| *at))
                    .chain([step_over, world.signal_after_offline, world.hold_until])
                    .chain([streams_end, until]);
                now = events.filter(|at| *at > now).min().unwrap();
                if world.pause.contains(&now) {
                    (now, has_just_woken) = (world.pause.end, true);
                }
            }
            Decision::TakeTurn => {
                loops.run_until(now, &world.pause);
                sequence.turn_taken(instant, !loops.running.is_empty());
            }
            Decision::RetireIdle => outcome.idle = Some(sequence.retire_idle(urgency, instant)),
            Decision::EndStreams => {
                outcome.streams = Some(sequence.end_streams(world.streams, urgency, instant));
            }
            decision @ (Decision::Complete | Decision::Cut) => {
                let (is_cut, unanswered) = (decision == Decision::Cut, loops.running.len());
                outcome.steps.push(EndOfStep { step, at: now, is_cut, unanswered });
                assert_eq!(sequence.advance(instant), ms(now - entered));
                entered = now;
                if step == Step::KeepServing {
                    outcome.idle.get_or_insert(sequence.retire_idle(urgency, instant));
                    let streams = sequence.end_streams(world.streams, urgency, instant);
                    outcome.streams.get_or_insert(streams);
                } else if step == Step::StopAccepting {
                    loops.closed_at = now;
                }
            }
        }
    }
    outcome.refused = loops.coming.len();
    outcome
}

/// Quick requests, `gap` apart.
fn every(gap: Millis, during: Range<Millis>) -> Vec<(Millis, Millis)> {
    during.step_by(gap as usize).map(|at| (at, 1)).collect()
}

fn with_defaults(requests: Vec<(Millis, Millis)>) -> Outcome {
    run(&Config::default(), &World { requests, ..World::default() })
}

#[track_caller]
fn assert_loses_nothing(outcome: &Outcome) {
    let unanswered = outcome.end_of(Step::Finish).unanswered;
    assert_eq!((outcome.refused, unanswered), (0, 0), "{outcome:?}");
}

mod uneven_traffic {
    use super::*;

    /// Tries each moment in a `period` of the traffic for the start of the drain.
    #[track_caller]
    fn assert_nothing_is_lost_or_warned_of(period: Millis, world: impl Fn(Millis) -> World) {
        for phase in (0..period).step_by(period as usize / 20) {
            let outcome = run(&Config::default(), &world(phase));
            assert_loses_nothing(&outcome);
            assert!(!outcome.warns_of_late_traffic(), "phase {phase}: {outcome:?}");
        }
    }

    #[test]
    fn bursts_of_20_every_3_s_survive_a_lag_of_8_s() {
        assert_nothing_is_lost_or_warned_of(3000, |phase| {
            let burst = |(at, _)| every(1, at..at + 20);
            let requests = every(3000, phase - 30_000..8000).into_iter().flat_map(burst).collect();
            World { requests, ..World::default() }
        });
    }

    #[test]
    fn one_request_every_5_s_survives_a_lag_of_14_s() {
        assert_nothing_is_lost_or_warned_of(5000, |phase| World {
            requests: every(5000, phase - 15_000..14_000),
            ..World::default()
        });
    }

    #[test]
    fn dense_traffic_with_a_lull_survives_a_lag_of_10_s() {
        assert_nothing_is_lost_or_warned_of(8800, |lull| World {
            requests: [every(10, -5000..lull), every(10, lull + 1200..10_000)].concat(),
            ..World::default()
        });
    }

    #[test]
    fn a_sparse_balancer_behind_a_dense_one_survives_a_lag_of_10_s() {
        for dense_lag in [0, 1000, 3000, 4500, 6000] {
            assert_nothing_is_lost_or_warned_of(1500, |phase| World {
                requests: [every(10, -5000..dense_lag), every(1500, phase - 5000..10_000)].concat(),
                ..World::default()
            });
        }
    }

    #[test]
    fn clients_that_long_poll_for_6_s_survive_a_lag_of_8_s() {
        // With no earlier poll to learn from, only the running requests show what is to come.
        for first in [-6000, -60_000] {
            assert_nothing_is_lost_or_warned_of(6000, |phase| {
                let polls = (first + phase..8000).step_by(6005);
                World {
                    requests: polls.flat_map(|at| [(at, 6000); 50]).collect(),
                    ..World::default()
                }
            });
        }
    }

    #[test]
    fn ten_requests_a_second_survive_a_lag_of_20_s() {
        assert_nothing_is_lost_or_warned_of(100, |phase| World {
            requests: every(100, phase - 5000..20_000),
            ..World::default()
        });
    }

    #[test]
    fn one_slow_download_does_not_make_a_lag_of_20_s_lose_the_quick_requests() {
        assert_nothing_is_lost_or_warned_of(100, |phase| World {
            requests: [vec![(-60_000, 40_000)], every(100, phase - 60_000..20_000)].concat(),
            ..World::default()
        });
    }

    #[test]
    fn a_pause_of_the_process_is_not_mistaken_for_silence() {
        for length in [1500, 6000] {
            assert_nothing_is_lost_or_warned_of(9000, |from| World {
                requests: every(50, -5000..10_000),
                pause: from + 1..from + length,
                ..World::default()
            });
        }
    }

    /// Traffic of a random kind that stops at `lag`.
    fn random_traffic(rng: &mut fastrand::Rng, lag: Millis) -> Vec<(Millis, Millis)> {
        let (mean_gap, kind) = (5000 >> rng.u32(..8), rng.u8(..3));
        let longest_request = 1500 >> rng.u32(..10);
        let (mut requests, mut at) = (Vec::new(), -mean_gap * 100 - rng.i64(0..mean_gap));
        while at < lag {
            let burst = if kind == 2 { rng.i64(1..8) } else { 1 };
            requests.extend((at..at + burst).map(|at| (at, rng.i64(0..longest_request))));
            at += match kind {
                // Independent clients, then a timer with jitter, alone or starting a burst.
                0 => (-(1.0 - rng.f64()).ln() * mean_gap as f64) as Millis,
                _ => rng.i64(mean_gap * 3 / 4..mean_gap * 5 / 4),
            };
        }
        requests
    }

    #[test]
    fn random_traffic_loses_nothing_to_a_lag_that_fits_in_the_grace() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let lag = rng.i64(0..22_000);
            let requests = random_traffic(&mut rng, lag);
            // Half of the grace is the limit for a guess, so longer lags have to show by then.
            let shows = requests.iter().any(|(at, _)| (5001..=15_000).contains(at));
            let pause = rng.i64(1..20_000);
            let pause = pause..pause + rng.i64(0..2000) * rng.i64(0..2);
            let outcome = run(&Config::default(), &World { requests, pause, ..World::default() });
            if lag <= 15_000 || shows {
                assert_eq!(outcome.refused, 0, "seed {seed}: {outcome:?}");
            }
            assert_eq!(outcome.end_of(Step::Finish).unanswered, 0, "seed {seed}: {outcome:?}");
        }
    }

    #[test]
    fn traffic_that_outlasts_the_drain_is_warned_of() {
        for gap in [10, 100, 1500, 5000, 9000] {
            for phase in (0..gap).step_by(gap as usize / 10) {
                let outcome = with_defaults(every(gap, phase - 30_000..60_000));
                assert!(outcome.refused > 0 && outcome.warns_of_late_traffic(), "{outcome:?}");
            }
        }
    }
}

mod how_long_it_serves {
    use super::*;

    #[test]
    fn no_traffic_and_dense_traffic_leave_at_the_minimum() {
        for requests in [Vec::new(), every(10, -60_000..3000)] {
            assert_eq!(with_defaults(requests).stopped_accepting_at(), 5000);
        }
    }

    #[test]
    fn the_minimum_counts_from_the_announcements_and_those_take_3_s_at_most() {
        for (announcing, expected) in [(400, 5400), (99_000, 8000)] {
            let outcome = run(&Config::default(), &World { announcing, ..World::default() });
            assert_eq!(outcome.stopped_accepting_at(), expected);
        }
    }

    #[test]
    fn a_late_balancer_is_followed_by_half_of_its_lag() {
        assert_eq!(with_defaults(every(10, -5000..8001)).stopped_accepting_at(), 12_001);
    }

    #[test]
    fn a_guess_lasts_for_half_of_the_grace_and_gets_no_warning() {
        let outcome = with_defaults(every(5000, -19_000..2000));
        assert_eq!(
            (outcome.stopped_accepting_at(), outcome.warns_of_late_traffic()),
            (15_000, false)
        );
    }

    #[test]
    fn endless_traffic_is_served_until_only_the_time_that_requests_need_is_left() {
        for (takes, expected) in [(1, 22_500), (4000, 19_000), (20_000, 15_000)] {
            let slow = vec![(-30_000, takes); 30];
            let requests = [slow, every(50, -30_000..60_000)].concat();
            assert_eq!(with_defaults(requests).stopped_accepting_at(), expected);
        }
    }

    #[test]
    fn it_keeps_accepting_while_a_request_or_a_hold_keeps_it_anyway() {
        assert_eq!(with_defaults(vec![(-1, 18_001)]).stopped_accepting_at(), 18_000);
        let outcome = run(&Config::default(), &World { hold_until: 9000, ..World::default() });
        assert_eq!(outcome.stopped_accepting_at(), 9250);
    }

    #[test]
    fn a_quiet_period_that_was_set_counts_only_the_arrivals_of_the_drain() {
        let config = Config::default().drain_min(ms(1000)).drain_quiet(ms(1000));
        let before = [vec![(-1, 12_000)], every(9000, -60_000..0)].concat();
        for (gap, expected) in [(20, 5000), (400, 8000)] {
            let requests = [before.clone(), every(gap, gap..4001)].concat();
            let world = World { requests, hold_until: 12_000, ..World::default() };
            assert_eq!(run(&config, &world).stopped_accepting_at(), expected);
        }
    }

    #[test]
    fn a_maximum_that_was_set_holds_whatever_the_traffic() {
        let world = World { requests: every(50, -5000..60_000), ..World::default() };
        let outcome = run(&Config::default().drain_max(ms(8000)), &world);
        assert_eq!((outcome.stopped_accepting_at(), outcome.warns_of_late_traffic()), (8000, true));
    }

    #[test]
    fn a_short_platform_grace_ends_the_wait_in_time_and_cuts_no_work_sooner() {
        let requests = [vec![(-1, 20_001)], every(50, -5000..60_000)].concat();
        let world = World { requests, ..World::default() };
        for (platform, expected) in [(Platform::Docker, 7500), (Platform::Fly, 3750)] {
            let outcome = run(&Config::default().platform(platform), &world);
            assert_eq!(outcome.stopped_accepting_at(), expected);
            let finish = outcome.end_of(Step::Finish);
            assert_eq!((finish.at, finish.is_cut), (20_000, false));
        }
    }

    #[test]
    fn it_does_not_wait_where_no_load_balancer_has_to_catch_up() {
        for situation in [Situation::NeverReady, Situation::Restart, Situation::Reload] {
            let world = World { situation, requests: every(10, -5000..60_000), ..World::default() };
            let outcome = run(&Config::default(), &world);
            assert_eq!(
                (outcome.stopped_accepting_at(), outcome.warns_of_late_traffic()),
                (0, false)
            );
        }
    }

    #[test]
    fn a_restart_keeps_a_minimum_that_was_set() {
        let requests = every(10, -5000..60_000);
        let world = World { situation: Situation::Restart, requests, ..World::default() };
        assert_eq!(run(&Config::default().drain_min(ms(700)), &world).stopped_accepting_at(), 700);
    }
}

mod idle_connections_and_streams {
    use super::*;

    #[test]
    fn idle_connections_close_before_the_listener_unless_their_time_was_set() {
        let outcome = with_defaults(Vec::new());
        assert_eq!(
            (outcome.closes_idle_connection_at(), outcome.stopped_accepting_at()),
            (4750, 5000)
        );
        let outcome = run(&Config::default().drain_idle(ms(2000)), &World::default());
        assert_eq!(
            (outcome.closes_idle_connection_at(), outcome.stopped_accepting_at()),
            (7000, 5000)
        );
    }

    #[test]
    fn in_a_restart_idle_connections_last_only_while_others_are_being_used() {
        let world = World { situation: Situation::Restart, ..World::default() };
        let outcome = run(&Config::default(), &world);
        assert_eq!(outcome.closes_idle_connection_at(), 200);
        for (last_arrival, expected) in [(150, 350), (9000, 2000)] {
            let last_arrival = Some(outcome.start + ms(last_arrival));
            let deadline = outcome.idle.unwrap().deadline(outcome.start, last_arrival);
            assert_eq!(outcome.millis(deadline), expected);
        }
    }

    #[test]
    fn streams_end_one_by_one_once_the_balancers_have_caught_up() {
        for (streams, lag, expected) in [
            (1, 0, 5000..5000),
            (301, 0, 5000..11_000),
            (301, 8001, 12_001..18_001),
            (301, 18_001, 19_000..23_250),
            (100_000, 0, 5000..23_250),
        ] {
            let world = World { streams, requests: every(10, -5000..lag), ..World::default() };
            let outcome = run(&Config::default(), &world);
            assert_eq!(outcome.ends_streams_in(), expected);
            assert!(outcome.stopped_accepting_at() >= expected.end.min(22_500), "{outcome:?}");
            assert!(!outcome.end_of(Step::Finish).is_cut);
        }
    }

    #[test]
    fn streams_end_at_once_where_the_successor_has_to_wait_for_them() {
        for (situation, expected) in [(Situation::Restart, 0..0), (Situation::Reload, 0..6000)] {
            let outcome =
                run(&Config::default(), &World { situation, streams: 301, ..World::default() });
            assert_eq!(outcome.ends_streams_in(), expected);
        }
    }
}

mod the_steps {
    use super::*;

    #[test]
    fn one_interrupt_skips_the_wait_and_a_second_abandons_the_work() {
        let further_causes = vec![(100, Cause::Interrupt), (300, Cause::Interrupt)];
        let world = World { requests: vec![(0, 9000)], further_causes, ..World::default() };
        let outcome = run(&Config::default(), &world);
        assert_eq!((outcome.stopped_accepting_at(), outcome.end_of(Step::Finish).at), (100, 300));
    }

    #[test]
    fn a_failure_waits_for_the_announcements_and_for_nothing_else() {
        let further_causes = vec![(0, Cause::Failure)];
        let world = World { announcing: 400, hold_until: 9000, further_causes, ..World::default() };
        let outcome = run(&Config::default(), &world);
        let announce = outcome.end_of(Step::Announce);
        assert_eq!(
            (announce.at, announce.is_cut, outcome.end_of(Step::Finish).at),
            (400, false, 400)
        );
    }

    #[test]
    fn any_order_of_events_keeps_the_promises() {
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let grace = rng.i64(1..400) * 100;
            // Mostly short, sometimes well past the grace.
            let time = |rng: &mut fastrand::Rng| rng.i64(0..grace * 2) >> rng.u32(..12);
            let mut config = Config::default().grace(ms(grace)).drain_min(ms(time(&mut rng)));
            if rng.bool() {
                config = config.drain_quiet(ms(time(&mut rng)));
            }
            if rng.bool() {
                config = config.drain_idle(ms(time(&mut rng)));
            }
            let others = [Situation::NeverReady, Situation::Restart, Situation::Reload];
            let interrupts = 0..rng.u8(..7).saturating_sub(4);
            let world = World {
                situation: others.get(rng.usize(..12)).copied().unwrap_or_default(),
                requests: (0..rng.u8(..30)).map(|_| (time(&mut rng), time(&mut rng))).collect(),
                streams: rng.usize(..1000) * rng.usize(..2),
                pause: 0..0,
                announcing: time(&mut rng),
                closing_listener: time(&mut rng),
                cleaning: time(&mut rng),
                hold_until: time(&mut rng),
                signal_after_offline: time(&mut rng) * rng.i64(0..2),
                further_causes: interrupts.map(|_| (time(&mut rng), Cause::Interrupt)).collect(),
            };
            let outcome = run(&config, &world);
            let (steps, context) = (&outcome.steps, format!("seed {seed}: {world:?} {outcome:?}"));

            assert_eq!(steps.len(), 7, "{context}");
            assert!(steps.is_sorted_by(|a, b| a.step < b.step && a.at <= b.at), "{context}");
            assert!(steps[6].at <= grace * 9 / 10, "{context}");

            let finish = outcome.end_of(Step::Finish);
            assert!(finish.at <= grace * 8 / 10, "{context}");
            if finish.unanswered > 0 {
                let interrupts = world.further_causes.iter().filter(|(at, _)| *at <= finish.at);
                let is_due = interrupts.count() >= 2 || finish.at == grace * 8 / 10;
                assert!(finish.is_cut && is_due, "{context}");
            }

            let (timing, closed_at) = (config.timing(), outcome.stopped_accepting_at());
            let waits = world.situation == Situation::Balanced && world.further_causes.is_empty();
            if waits && ms(closed_at) < timing.max.min(timing.cut()) {
                let announced_at = outcome.end_of(Step::Announce).at;
                assert!(ms(closed_at - announced_at) >= timing.min, "{context}");
                let came = world.requests.iter().map(|(at, _)| *at).filter(|at| *at <= closed_at);
                assert!(ms(closed_at - came.max().unwrap_or(0)) >= timing.quiet, "{context}");
            }
        }
    }
}
