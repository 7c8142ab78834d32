//! Kinds of traffic that a late load balancer sends, none of which may lose a request.

use super::script::{Millis, PHASES, Script, assert_loses_nothing, every, run};
use crate::config::Config;

/// Tries several moments in a `period` of the traffic for the start of the drain.
#[track_caller]
fn assert_nothing_is_lost_or_warned_of(period: Millis, script: impl Fn(Millis) -> Script) {
    for phase in (0..period).step_by(period as usize / PHASES) {
        let outcome = run(&Config::default(), &script(phase));
        assert_loses_nothing(&outcome);
        assert!(!outcome.warns_of_late_traffic(), "phase {phase}: {outcome:?}");
    }
}

#[test]
fn bursts_of_20_every_3_s_survive_a_lag_of_8_s() {
    assert_nothing_is_lost_or_warned_of(3000, |phase| {
        let burst = |(at, _)| every(1, at..at + 20);
        let requests = every(3000, phase - 30_000..8000).into_iter().flat_map(burst).collect();
        Script { requests, ..Script::default() }
    });
}

#[test]
fn one_request_every_5_s_survives_a_lag_of_14_s() {
    assert_nothing_is_lost_or_warned_of(5000, |phase| Script {
        requests: every(5000, phase - 15_000..14_000),
        ..Script::default()
    });
}

#[test]
fn dense_traffic_with_a_lull_survives_a_lag_of_10_s() {
    assert_nothing_is_lost_or_warned_of(8800, |lull| Script {
        requests: [every(10, -5000..lull), every(10, lull + 1200..10_000)].concat(),
        ..Script::default()
    });
}

#[test]
fn a_sparse_balancer_behind_a_dense_one_survives_a_lag_of_10_s() {
    for dense_lag in [0, 1000, 3000, 4500, 6000] {
        assert_nothing_is_lost_or_warned_of(1500, |phase| Script {
            requests: [every(10, -5000..dense_lag), every(1500, phase - 5000..10_000)].concat(),
            ..Script::default()
        });
    }
}

#[test]
fn clients_that_long_poll_for_6_s_survive_a_lag_of_8_s() {
    // With no earlier poll to learn from, only the running requests show what is to come.
    for first in [-6000, -60_000] {
        assert_nothing_is_lost_or_warned_of(6000, |phase| {
            let polls = (first + phase..8000).step_by(6005);
            Script {
                requests: polls.flat_map(|at| [(at, 6000); 50]).collect(),
                ..Script::default()
            }
        });
    }
}

#[test]
fn ten_requests_a_second_survive_a_lag_of_20_s() {
    assert_nothing_is_lost_or_warned_of(100, |phase| Script {
        requests: every(100, phase - 5000..20_000),
        ..Script::default()
    });
}

#[test]
fn one_slow_download_does_not_make_a_lag_of_20_s_lose_the_quick_requests() {
    assert_nothing_is_lost_or_warned_of(100, |phase| Script {
        requests: [vec![(-60_000, 40_000)], every(100, phase - 60_000..20_000)].concat(),
        ..Script::default()
    });
}

#[test]
fn a_pause_of_the_process_is_not_mistaken_for_silence() {
    for length in [1500, 6000] {
        assert_nothing_is_lost_or_warned_of(9000, |from| Script {
            requests: every(50, -5000..10_000),
            pause: from + 1..from + length,
            ..Script::default()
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
    assert_random_traffic_loses_nothing(0..30);
}

#[test]
#[ignore = "slow: plays a thousand drains"]
fn much_more_random_traffic_loses_nothing_either() {
    assert_random_traffic_loses_nothing(30..1000);
}

fn assert_random_traffic_loses_nothing(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pause = rng.i64(1..20_000);
        let pause = pause..pause + rng.i64(0..2000) * rng.i64(0..2);
        // A pause makes the requests under way slower, so the drain leaves more time for the last ones.
        let lag = rng.i64(0..22_000 - (pause.end - pause.start) * 5 / 4);
        let requests = random_traffic(&mut rng, lag);
        let outcome = run(&Config::default(), &Script { requests, pause, ..Script::default() });
        assert_eq!(outcome.refused, 0, "seed {seed}: {outcome:?}");
        assert!(outcome.report.is_clean(), "seed {seed}: {outcome:?}");
    }
}

#[test]
fn traffic_that_outlasts_the_drain_is_warned_of() {
    for gap in [10, 100, 1500, 5000, 9000] {
        for phase in (0..gap).step_by(gap as usize / PHASES) {
            let requests = every(gap, phase - (gap * 100).min(30_000)..60_000);
            let outcome = run(&Config::default(), &Script { requests, ..Script::default() });
            assert!(outcome.refused > 0 && outcome.warns_of_late_traffic(), "{outcome:?}");
        }
    }
}
