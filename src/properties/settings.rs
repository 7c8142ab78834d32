//! Settings, as anyone might type them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::tape::Tape;
use crate::config::{Config, read_variables};

const DURATIONS: &[&str] = &[
    "GRACE",
    "DRAIN_MIN",
    "DRAIN_QUIET",
    "DRAIN_MAX",
    "DRAIN_IDLE",
    "HEADER_TIMEOUT",
    "STALL_TIMEOUT",
    "IDLE_TIMEOUT",
    "QUEUE_TIMEOUT",
    "MAX_CONNECTION_AGE",
];
const SIZES: &[&str] = &["MAX_BODY", "MAX_BUFFERED"];
/// The addresses are left out, since arbitrary text in one would be looked up in the DNS.
const OTHERS: &[&str] = &[
    "WORKERS",
    "LOOPS",
    "MAX_QUEUED",
    "MAX_CONNECTIONS",
    "GOAWAY",
    "SOCKET_MODE",
    "PLATFORM",
    "RELOAD_SIGNAL",
    "TRUSTED_PROXIES",
    "PORT",
];
const NUMBERS: &[&str] =
    &["1", "0", "24", "25", "1.5", "0.000000001", "-1", "1e30", "18446744073709551615", ""];

/// Settings are refused in one line that names a variable, or else agree with each other and are
/// safe to compute with. Order, letter case and spaces around a value change nothing.
pub fn settings(case: &[u8]) {
    let given = BTreeMap::from_iter(Tape(case).several(5, variable));
    let retyped = (given.iter().rev())
        .map(|(name, value)| (name.clone(), format!(" {}\t", value.to_ascii_uppercase())));
    match (read_variables(given.clone()), read_variables(retyped)) {
        (Ok(config), Ok(again)) => {
            assert_eq!(format!("{config:?}"), format!("{again:?}"));
            check(config);
        }
        (Err(error), Err(_)) => {
            let sentence = error.to_string();
            assert!(given.keys().any(|name| sentence.starts_with(name)), "{sentence}");
            assert!(!sentence.contains(char::is_control), "{sentence:?}");
        }
        differing => panic!("{given:?} gives {differing:?}"),
    }
}

fn variable(tape: &mut Tape) -> (String, String) {
    let (names, units): (_, &[&str]) = match tape.below(4) {
        0 | 1 => (DURATIONS, &["", "s", " ms", "m", "h", "y", "m30s"]),
        2 => (SIZES, &["", "kB", " MiB", "eib"]),
        _ => (OTHERS, &[""]),
    };
    let value = match tape.below(8) {
        0..4 => format!("{}{}", tape.below(100), tape.pick(units)),
        4..7 => format!("{}{}", tape.pick(NUMBERS), tape.pick(units)),
        _ => String::from_utf8_lossy(tape.bytes(48)).into(),
    };
    (format!("LAMEDUCK_{}", tape.pick(names)), value)
}

fn check(config: Config) {
    let timing = config.timing();
    let order =
        [timing.min, timing.half_time, timing.max, timing.cut(), timing.end(), timing.grace];
    assert!(order.is_sorted(), "{timing:?}");

    // Counting the CPUs would take longer than all the rest.
    let limits = config.loops(1).limits(1024, None);
    assert!(limits.body <= limits.buffered && limits.workers > 0 && limits.connections > 0);
    let timeouts = [limits.timeouts.header, limits.timeouts.stall, limits.timeouts.idle];
    assert!(timeouts.iter().all(|timeout| !timeout.is_zero()));
    for time in timeouts.into_iter().chain([timing.grace, timing.quiet, timing.idle]) {
        assert!(Instant::now().checked_add(time).is_some());
    }
}
