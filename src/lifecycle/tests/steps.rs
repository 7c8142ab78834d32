//! The order of the steps, and their deadlines.

use super::world::{World, ms, run};
use crate::config::{Config, Platform};
use crate::lifecycle::phase::{Cause, Phase};
use crate::lifecycle::plan::Situation;

#[test]
fn one_interrupt_skips_the_wait_and_a_second_abandons_the_work() {
    let further_causes = vec![(100, Cause::Interrupt), (300, Cause::Interrupt)];
    let world = World { requests: vec![(0, 9000)], further_causes, ..World::default() };
    let outcome = run(&Config::default(), &world);
    assert_eq!((outcome.stopped_accepting_at(), outcome.end_of(Phase::Finish).at), (100, 300));
}

#[test]
fn a_failure_waits_for_the_announcements_and_for_nothing_else() {
    let further_causes = vec![(0, Cause::Failure)];
    let world = World { announcing: 400, hold_until: 9000, further_causes, ..World::default() };
    let outcome = run(&Config::default(), &world);
    let announce = outcome.end_of(Phase::Announce);
    assert_eq!((announce.at, announce.is_cut, outcome.end_of(Phase::Finish).at), (400, false, 400));
}

#[test]
fn work_is_cut_only_when_the_platforms_sigkill_is_near() {
    for (platform, takes, expected) in [
        (Platform::Systemd, 27_000, (27_000, false)),
        (Platform::Systemd, 99_000, (72_000, true)),
        (Platform::Kubernetes, 27_000, (24_000, true)),
        (Platform::Supervisord, 15_000, (8000, true)),
    ] {
        let world = World { requests: vec![(0, takes)], ..World::default() };
        let outcome = run(&Config::default().platform(platform), &world);
        let finish = outcome.end_of(Phase::Finish);
        assert_eq!((finish.at, finish.is_cut), expected, "{platform}");
    }
}

#[test]
fn after_a_reload_work_has_ten_minutes_or_the_grace_until_a_sigterm_comes() {
    for (grace, takes, sigterm, expected) in [
        (30_000, 27_000, None, (27_000, false)),
        (30_000, 9_000_000, None, (600_000, true)),
        (900_000, 9_000_000, None, (900_000, true)),
        (30_000, 9_000_000, Some(100_000), (124_000, true)),
        (30_000, 9_000_000, Some(590_000), (600_000, true)),
    ] {
        let world = World {
            situation: Situation::Reload,
            requests: vec![(0, takes)],
            further_causes: Vec::from_iter(sigterm.map(|at| (at, Cause::Signal("SIGTERM")))),
            ..World::default()
        };
        let outcome = run(&Config::default().grace(ms(grace)), &world);
        let finish = outcome.end_of(Phase::Finish);
        assert_eq!((finish.at, finish.is_cut), expected);
    }
}

#[test]
fn offline_waits_for_a_sigterm_unless_systemd_will_never_send_one() {
    for (platform, expected) in [(Platform::Kubernetes, 20_000), (Platform::Systemd, 5000)] {
        let world = World { signal_after_offline: 20_000, ..World::default() };
        let outcome = run(&Config::default().platform(platform), &world);
        assert_eq!(outcome.end_of(Phase::AwaitSignal).at, expected);
    }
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
        let mut world = World {
            situation: others.get(rng.usize(..12)).copied().unwrap_or_default(),
            requests: (0..rng.u8(..30)).map(|_| (time(&mut rng), time(&mut rng))).collect(),
            streams: rng.usize(..1000) * rng.usize(..2),
            announcing: time(&mut rng),
            closing_listener: time(&mut rng),
            cleaning: time(&mut rng),
            hold_until: time(&mut rng),
            signal_after_offline: time(&mut rng) * rng.i64(0..2),
            further_causes: interrupts.map(|_| (time(&mut rng), Cause::Interrupt)).collect(),
        };
        if world.situation == Situation::Reload {
            // Only a signal starts the grace in a reload.
            world.further_causes.push((0, Cause::Signal("SIGTERM")));
        }
        let outcome = run(&config, &world);
        let (steps, context) = (&outcome.steps, format!("seed {seed}: {world:?} {outcome:?}"));

        assert_eq!(steps.len(), 7, "{context}");
        assert!(steps.is_sorted_by(|a, b| a.step < b.step && a.at <= b.at), "{context}");
        assert!(steps[6].at <= grace * 9 / 10, "{context}");

        let finish = outcome.end_of(Phase::Finish);
        assert!(finish.at <= grace * 8 / 10, "{context}");
        if finish.unanswered > 0 {
            let interrupts = world
                .further_causes
                .iter()
                .filter(|(at, cause)| *cause == Cause::Interrupt && *at <= finish.at);
            let is_due = interrupts.count() >= 2 || finish.at == grace * 8 / 10;
            assert!(finish.is_cut && is_due, "{context}");
        }

        let (timing, closed_at) = (config.timing(), outcome.stopped_accepting_at());
        let waits = world.situation == Situation::Balanced && world.further_causes.is_empty();
        if waits && ms(closed_at) < timing.half_time {
            let announced_at = outcome.end_of(Phase::Announce).at;
            assert!(ms(closed_at - announced_at) >= timing.min, "{context}");
            let came = world.requests.iter().map(|(at, _)| *at).filter(|at| *at <= closed_at);
            assert!(ms(closed_at - came.max().unwrap_or(0)) >= timing.quiet, "{context}");
        }
    }
}
