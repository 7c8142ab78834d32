//! The order of the steps, and their deadlines.

use super::world::{World, ms, run};
use crate::config::Config;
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

        let finish = outcome.end_of(Phase::Finish);
        assert!(finish.at <= grace * 8 / 10, "{context}");
        if finish.unanswered > 0 {
            let interrupts = world.further_causes.iter().filter(|(at, _)| *at <= finish.at);
            let is_due = interrupts.count() >= 2 || finish.at == grace * 8 / 10;
            assert!(finish.is_cut && is_due, "{context}");
        }

        let (timing, closed_at) = (config.timing(), outcome.stopped_accepting_at());
        let waits = world.situation == Situation::Balanced && world.further_causes.is_empty();
        if waits && ms(closed_at) < timing.guess_limit {
            let announced_at = outcome.end_of(Phase::Announce).at;
            assert!(ms(closed_at - announced_at) >= timing.min, "{context}");
            let came = world.requests.iter().map(|(at, _)| *at).filter(|at| *at <= closed_at);
            assert!(ms(closed_at - came.max().unwrap_or(0)) >= timing.quiet, "{context}");
        }
    }
}
