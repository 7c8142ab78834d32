//! When a drain ends the connections that would never end by themselves.

use super::world::{World, every, ms, run, with_defaults};
use crate::config::Config;
use crate::lifecycle::phase::Phase;
use crate::lifecycle::plan::Situation;

#[test]
fn idle_connections_close_before_the_listener_once_they_have_been_idle_for_long_enough() {
    let outcome = with_defaults(Vec::new());
    assert_eq!((outcome.closes_idle_connection_at(), outcome.stopped_accepting_at()), (4750, 5000));
    let outcome = run(&Config::default().drain_idle(ms(7000)), &World::default());
    assert_eq!((outcome.closes_idle_connection_at(), outcome.stopped_accepting_at()), (7000, 5000));
}

#[test]
fn in_a_restart_idle_connections_last_only_while_others_are_being_used() {
    let world = World { situation: Situation::Restart, ..World::default() };
    let outcome = run(&Config::default(), &world);
    assert_eq!(outcome.closes_idle_connection_at(), 200);
    for (last_arrival, expected) in [(150, 350), (9000, 2000)] {
        let last_arrival = Some(outcome.start + ms(last_arrival));
        let deadline = outcome.plan.idle_deadline(outcome.start, last_arrival).unwrap();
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
        assert!(!outcome.end_of(Phase::Finish).is_cut);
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
