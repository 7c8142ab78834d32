//! When the listeners close, for each setting and situation.

use super::world::{World, assert_loses_nothing, every, ms, run, with_defaults};
use crate::config::{Config, Platform};
use crate::lifecycle::phase::Phase;
use crate::lifecycle::plan::Situation;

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
fn a_silence_that_does_not_fit_is_waited_for_to_the_limit_and_gets_no_warning() {
    let outcome = with_defaults(every(5000, -19_000..2000));
    assert_eq!((outcome.stopped_accepting_at(), outcome.warns_of_late_traffic()), (22_500, false));
}

#[test]
fn one_request_in_20_s_is_served_when_routing_is_18_s_late() {
    for phase in (0..20_000).step_by(500) {
        assert_loses_nothing(&with_defaults(every(20_000, phase - 60_000..18_000)));
    }
}

#[test]
fn a_long_grace_of_the_platform_adds_no_wait_for_traffic_alone() {
    for gap in [50, 20_000] {
        let world = World { requests: every(gap, -60_000..90_000), ..World::default() };
        let outcome = run(&Config::default().platform(Platform::Systemd), &world);
        assert_eq!(outcome.stopped_accepting_at(), 22_500);
    }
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
fn a_quiet_period_that_was_set_is_the_shortest_silence() {
    let world = World { requests: every(10, -5000..4001), ..World::default() };
    for (quiet, expected) in [(1, 6001), (3000, 7001), (9000, 13_001)] {
        let outcome = run(&Config::default().drain_quiet(ms(quiet)), &world);
        assert_eq!(outcome.stopped_accepting_at(), expected);
    }
}

#[test]
fn raising_the_quiet_period_never_shortens_the_drain() {
    let world = World { requests: every(4000, -58_000..12_000), ..World::default() };
    let closes_at = [1000, 2000, 3000, 9000].map(|quiet| {
        let outcome = run(&Config::default().drain_quiet(ms(quiet)), &world);
        assert_eq!(outcome.refused, 0, "{quiet}");
        outcome.stopped_accepting_at()
    });
    assert!(closes_at.is_sorted(), "{closes_at:?}");
}

#[test]
fn a_quiet_period_of_zero_waits_for_no_traffic() {
    let requests = [vec![(-1, 12_000)], every(400, -60_000..60_000)].concat();
    let world = World { requests, hold_until: 12_000, streams: 300, ..World::default() };
    for min in [0, 1000] {
        let outcome = run(&Config::default().drain_min(ms(min)).drain_quiet(ms(0)), &world);
        assert_eq!(outcome.stopped_accepting_at(), min);
    }
}

#[test]
fn a_maximum_that_was_set_holds_whatever_the_traffic() {
    let world = World { requests: every(50, -5000..60_000), ..World::default() };
    let outcome = run(&Config::default().drain_max(ms(8000)), &world);
    assert_eq!((outcome.stopped_accepting_at(), outcome.warns_of_late_traffic()), (8000, true));
}

#[test]
fn a_short_platform_grace_ends_the_wait_and_the_work_in_time_for_the_clean_up() {
    let requests = [vec![(-1, 20_001)], every(50, -5000..60_000)].concat();
    let world = World { requests, ..World::default() };
    for (platform, expected, cut) in [(Platform::Docker, 7500, 8000), (Platform::Fly, 3750, 4000)] {
        let outcome = run(&Config::default().platform(platform), &world);
        assert_eq!(outcome.stopped_accepting_at(), expected);
        let finish = outcome.end_of(Phase::Finish);
        assert_eq!((finish.at, finish.is_cut), (cut, true));
    }
}

#[test]
fn it_does_not_wait_where_no_load_balancer_has_to_catch_up() {
    for situation in [Situation::NeverReady, Situation::Restart, Situation::Reload] {
        let world = World { situation, requests: every(10, -5000..60_000), ..World::default() };
        let outcome = run(&Config::default(), &world);
        assert_eq!((outcome.stopped_accepting_at(), outcome.warns_of_late_traffic()), (0, false));
    }
}

#[test]
fn a_restart_keeps_a_minimum_that_was_set() {
    let requests = every(10, -5000..60_000);
    let world = World { situation: Situation::Restart, requests, ..World::default() };
    assert_eq!(run(&Config::default().drain_min(ms(700)), &world).stopped_accepting_at(), 700);
}

#[test]
fn a_restart_accepts_until_the_work_from_before_it_has_ended() {
    for (hold_until, expected) in [(15_000, 15_000), (600_000, 22_500)] {
        let requests = every(10, -5000..60_000);
        let world =
            World { situation: Situation::Restart, requests, hold_until, ..World::default() };
        assert_eq!(run(&Config::default(), &world).stopped_accepting_at(), expected);
    }
}
