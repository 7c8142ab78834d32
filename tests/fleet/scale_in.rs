//! The benchmark's scale-in, at a tenth of its size.

use std::time::Duration;

use crate::fleet::consumer::Mechanisms;
use crate::fleet::scenario::Scenario;

const BUSY: Duration = Duration::from_millis(20);
const IDLE: Duration = Duration::from_millis(700);

/// With a registry that never catches up.
fn scenario(mechanisms: Mechanisms, env: &[(&str, &str)]) -> Scenario {
    Scenario {
        program: support::Testbed::path().into(),
        env: env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        providers: 12,
        leaving: 10,
        pauses: vec![BUSY, BUSY, BUSY, BUSY, BUSY, IDLE, IDLE, IDLE],
        mechanisms,
        warm_up: Duration::from_secs(1),
        stale: Duration::MAX,
        load: Duration::ZERO,
    }
}

#[test]
fn no_call_fails_and_every_consumer_is_told_by_every_provider_that_it_used() {
    let outcome = scenario(Mechanisms::ALL, &[("LAMEDUCK_DRAIN_MIN", "2s")]).run().unwrap();
    assert!(outcome.failures.is_empty() && outcome.unclean_exits == 0, "{outcome:?}");
    assert!(outcome.pairs >= 8, "{outcome:?}");
    assert_eq!([outcome.dropped.len(), outcome.notices.len()], [outcome.pairs; 2]);
}

#[test]
fn the_adaptive_wait_alone_outlasts_a_stale_cache() {
    let env = [("LAMEDUCK_DRAIN_MIN", "0"), ("LAMEDUCK_DRAIN_QUIET", "2s")];
    let stale = Duration::from_secs(5);
    let outcome = Scenario { stale, ..scenario(Mechanisms::NONE, &env) }.run().unwrap();
    assert!(outcome.failures.is_empty() && outcome.unclean_exits == 0, "{outcome:?}");
    assert!(outcome.last_call > stale / 2, "{outcome:?}");
}

#[test]
fn calls_fail_when_nobody_is_told_and_the_wait_is_too_short() {
    let outcome = scenario(Mechanisms::NONE, &[("LAMEDUCK_DRAIN_MAX", "1s")]).run().unwrap();
    assert!(!outcome.failures.is_empty() && outcome.dropped.is_empty(), "{outcome:?}");
}
