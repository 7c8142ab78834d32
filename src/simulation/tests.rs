//! The fixed seeds, and the long run.
//!
//! Two variables change the long run. `SEEDS` is one seed to replay, or a range such as `0..5000`.
//! `GUARANTEES` is a list such as `Isolation,Probes`.

use std::env;
use std::ops::Range;

use super::checkers::Guarantee;
use super::deploy::play;
use super::summary::Summary;

const FIXED_SEEDS: Range<u64> = 0..150;
const LONG_RUN: Range<u64> = 0..100_000;

/// These reach what the fixed seeds do not: a timer that is due after a pause, downloads that wait
/// beside a full queue, a deadline with connections in the accept queue, a burst with no queue, and a
/// load balancer whose only requests were given up on their way. A change to the scenarios gives
/// them other deploys.
const RARE_SEEDS: [u64; 5] = [366, 1181, 11_027, 33_217, 96_143];

#[test]
fn the_guarantees_hold_in_the_fixed_deploys() {
    for seeds in [FIXED_SEEDS].into_iter().chain(RARE_SEEDS.map(|seed| seed..seed + 1)) {
        let summary = Summary::of(seeds, &Guarantee::ALL);
        assert!(!summary.has_failures(), "{summary}");
    }
}

#[test]
fn the_same_seed_gives_the_same_run() {
    for seed in 0..20 {
        let [first, second] =
            [play(seed), play(seed)].map(|it| format!("{:?}", (it.instances, it.calls)));
        assert!(first == second, "with the seed {seed}");
    }
}

#[test]
#[ignore = "it takes minutes; docs/guarantees.md has the command"]
fn long_run() {
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is like 7, or like 0..5000");
    let seeds = env::var("SEEDS").map_or(LONG_RUN, |text| match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    });
    let named = |name: &str| {
        let found = Guarantee::ALL.into_iter().find(|it| format!("{it:?}") == name.trim());
        found.unwrap_or_else(|| panic!("GUARANTEES is a list out of {:?}", Guarantee::ALL))
    };
    let guarantees = env::var("GUARANTEES")
        .map_or(Guarantee::ALL.into(), |text| Vec::from_iter(text.split(',').map(named)));

    let summary = Summary::of(seeds.clone(), &guarantees);
    println!("{summary}");
    assert!(!summary.has_failures(), "a guarantee was broken");
    if seeds == LONG_RUN {
        assert_eq!(summary.unreached_paths(), [""; 0], "these paths were never reached");
    }
}
