//! How long a drain stays for load balancers that check its readiness.

use super::script::{
    Balancer, Millis, Outcome, PHASES, Script, assert_loses_nothing, every, ms, run,
};
use crate::config::{Config, Platform};

fn haproxy(requests: Vec<(Millis, Millis)>) -> Balancer {
    Balancer { host: 1, agent: "", interval: 2000, failures: 3, requests, ..Balancer::default() }
}

/// Traefik has the same defaults.
fn caddy(requests: Vec<(Millis, Millis)>) -> Balancer {
    let agent = "Go-http-client/1.1";
    Balancer { host: 2, agent, interval: 30_000, failures: 1, requests, ..Balancer::default() }
}

/// The outcome for several moments between two checks at which the drain may begin.
fn in_each_phase(config: &Config, balancer: &Balancer) -> Vec<(Millis, Outcome)> {
    let phases = (0..balancer.interval).step_by(balancer.interval as usize / PHASES);
    let play = |phase| (phase, behind(config, [Balancer { phase, ..balancer.clone() }]));
    phases.map(play).collect()
}

fn behind(config: &Config, balancers: impl Into<Vec<Balancer>>) -> Outcome {
    run(config, &Script { balancers: balancers.into(), ..Script::default() })
}

fn systemd() -> Config {
    Config::default().platform(Platform::Systemd)
}

#[test]
fn an_idle_service_stays_until_haproxy_has_had_three_failed_checks() {
    for (phase, outcome) in in_each_phase(&Config::default(), &haproxy(Vec::new())) {
        assert_eq!((outcome.stopped_accepting_at, outcome.untold()), (phase + 5000, 0));
    }
}

#[test]
fn sparse_traffic_from_haproxy_alone_needs_no_long_silence() {
    for gap in [10, 1000, 7000] {
        let balancer = haproxy(every(gap, -(gap * 100).min(60_000)..60_000));
        for (_, outcome) in in_each_phase(&Config::default(), &balancer) {
            assert_loses_nothing(&outcome);
            assert!(outcome.stopped_accepting_at < 7500, "{outcome:?}");
        }
    }
}

#[test]
fn under_systemd_a_checker_every_30_s_is_waited_for_until_its_traffic_has_stopped() {
    for (gap, silence) in [(50, 5000), (1000, 10_000)] {
        let balancer = caddy(every(gap, -60_000..90_000));
        for (phase, outcome) in in_each_phase(&systemd(), &balancer) {
            assert_loses_nothing(&outcome);
            assert!(outcome.stopped_accepting_at <= phase + silence + 600, "{outcome:?}");
            assert!(outcome.untold() == 0 && !outcome.warns_of_late_traffic(), "{outcome:?}");
        }
    }
}

#[test]
fn a_checker_that_needs_two_failures_is_not_left_after_its_first() {
    let alb = Balancer { failures: 2, ..caddy(every(400, -60_000..90_000)) };
    in_each_phase(&systemd(), &alb).iter().for_each(|(_, outcome)| assert_loses_nothing(outcome));
}

#[test]
fn traffic_that_paused_before_the_first_failure_does_not_show_that_the_checker_was_told() {
    let requests = [every(10, -9000..-3000), vec![(40_000, 1)]].concat();
    let alb = Balancer { failures: 2, phase: 15_000, ..caddy(requests) };
    assert_loses_nothing(&behind(&systemd(), [alb]));
}

#[test]
fn a_checker_that_can_not_be_told_in_time_is_served_to_the_limit_and_reported() {
    let balancer = Balancer { phase: 25_000, ..caddy(Vec::new()) };
    for (config, limit) in [(Config::default(), 22_500), (systemd().drain_max(ms(9000)), 9000)] {
        let outcome = behind(&config, [balancer.clone()]);
        assert_eq!((outcome.stopped_accepting_at, outcome.untold()), (limit, 1));
    }
}

#[test]
fn slow_requests_do_not_end_the_wait_for_a_checker() {
    let balancers = vec![Balancer { phase: 1900, ..haproxy(every(100, -9000..9000)) }];
    let script = Script { balancers, requests: vec![(-30_000, 9000); 30], ..Script::default() };
    let outcome = run(&Config::default().platform(Platform::Docker), &script);
    assert_loses_nothing(&outcome);
    assert_eq!(outcome.untold(), 0);
}

#[test]
fn a_checker_that_has_gone_silent_counts_no_longer() {
    for (checks_until, expected) in [(-60_000, 5000), (0, 7500), (5000, 17_500)] {
        let slow = Balancer { interval: 10_000, phase: 4000, ..haproxy(Vec::new()) };
        let outcome = behind(&systemd(), [Balancer { checks_until: Some(checks_until), ..slow }]);
        assert_eq!((outcome.stopped_accepting_at, outcome.untold()), (expected, 0));
    }
}

#[test]
fn the_kubelet_is_no_checker_and_envoy_needs_one_failure() {
    for (agent, expected) in [("kube-probe/1.33", 5000), ("Envoy/HC", 9000)] {
        let balancer = Balancer { agent, interval: 10_000, phase: 8000, ..haproxy(Vec::new()) };
        assert_eq!(behind(&Config::default(), [balancer]).stopped_accepting_at, expected);
    }
}

#[test]
fn two_checkers_that_look_alike_each_get_their_three_failures() {
    for offset in [1, 300, 700, 1500] {
        let second = Balancer { phase: 400 + offset, ..haproxy(vec![(4399 + offset, 1)]) };
        let first = Balancer { phase: 400, ..haproxy(Vec::new()) };
        assert_loses_nothing(&behind(&Config::default().drain_min(ms(0)), [first, second]));
    }
}

#[test]
fn a_sender_that_is_no_checker_still_gets_the_long_silence() {
    let script = Script {
        balancers: vec![haproxy(every(4000, -58_000..60_000))],
        requests: every(4000, -60_000..18_000),
        ..Script::default()
    };
    assert_loses_nothing(&run(&Config::default(), &script));
}

#[test]
fn requests_that_come_after_three_failures_are_waited_for_as_any_traffic() {
    let patient = Balancer { failures: 6, ..haproxy(every(800, -60_000..60_000)) };
    for (_, outcome) in in_each_phase(&Config::default(), &patient) {
        assert_loses_nothing(&outcome);
    }
}

#[test]
fn a_script_that_only_watches_the_drain_does_not_vouch_for_its_hosts_traffic() {
    let requests = every(4000, -60_000..18_000);
    let script =
        Balancer { interval: 500, failures: 99, checks_from: Some(0), ..haproxy(requests) };
    assert_loses_nothing(&behind(&Config::default(), [script]));
}

#[test]
fn streams_end_only_once_their_clients_are_routed_elsewhere() {
    let balancers = vec![Balancer { phase: 25_000, ..caddy(every(50, -60_000..90_000)) }];
    let outcome = run(&systemd(), &Script { balancers, streams: 101, ..Script::default() });
    let ends = &outcome.streams_ended_at;
    assert!(
        ends.len() == 101 && ends[0] == 30_500 && (32_400..=32_500).contains(&ends[100]),
        "{ends:?}"
    );
}
