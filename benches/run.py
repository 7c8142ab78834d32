#!/usr/bin/env python3
"""Measures lameduck beside its peers. See README.md.

Prints Markdown, and keeps it in target/bench/ with a plot and the servers' log. LAMEDUCK_*
variables reach the testbed. Exits 1 if lameduck answered wrongly.
"""

import argparse
import gc
import sys
from collections.abc import Iterator
from dataclasses import replace

from harness import footprint, plot, process, programs, ratios, report, servers, tuning
from harness.model import (
    CPUS,
    OUTPUT,
    Failure,
    Load,
    Metric,
    Results,
    Sample,
    Series,
    Server,
    is_disturbed,
)
from harness.options import positive, some_of
from harness.servers import FULL, LAMEDUCK, TESTBEDS
from harness.workloads import SUITES, WORKLOADS, Workload

FOOTPRINT = "footprint"


def main() -> int:
    options = parse_options()
    process.prepare()
    in_suites = [w for name in options.workloads for w in SUITES.get(name, ())]
    chosen = [w for w in WORKLOADS if w in in_suites or w.name in options.workloads]
    results = {w.name: list(entrants(w, options)) for w in chosen}
    workloads = [w for w in chosen if results[w.name]]

    saved = OUTPUT / "+".join(options.workloads)
    text = ""
    for _ in run_rounds(workloads, results, options):
        text = markdown(workloads, results, options)
        saved.with_suffix(".md").write_text(text)
        saved.with_suffix(".svg").write_text(
            plot.svg({w.title: results[w.name] for w in workloads})
        )
    if options.tune:
        tuning.record(results)
    elif FOOTPRINT in options.workloads:
        text += report.footprints(map(footprint.measure, footprint.FRAMEWORKS))
        saved.with_suffix(".md").write_text(text)
    print(text, end="")
    return any(
        series.failures or any(series.values(Metric.ERRORS))
        for all_series in results.values()
        for series in all_series
        if series.server.name in TESTBEDS
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="example: benches/run.py -w hello -s lameduck,hyper -l loops=1 -l loops=2",
    )
    for flag, option, names, default in (
        ("-w", "--workloads", [*SUITES, *(w.name for w in WORKLOADS), FOOTPRINT], ["blocking"]),
        ("-s", "--servers", list(servers.NAMES), list(servers.NAMES)),
    ):
        parser.add_argument(
            flag, option, type=some_of(names), default=default, help=f"some of {', '.join(names)}"
        )
    parser.add_argument("-r", "--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("-d", "--seconds", type=positive, default=1, help="default: %(default)s")
    parser.add_argument(
        "-t", "--wrk-threads", type=positive, default=1, help="default: %(default)s"
    )
    parser.add_argument(
        "-l",
        "--lameduck",
        action="append",
        metavar="NAME=VALUE,...",
        help="LAMEDUCK_* settings, with or without the prefix; repeat it to compare several",
    )
    parser.add_argument(
        "--tune",
        action="store_true",
        help="run only the peers, with every setting, and keep the best in peers/best.json",
    )
    parser.add_argument(
        "--attempts",
        type=positive,
        default=2,
        help="at a sample that other programs disturb; default: %(default)s",
    )
    return parser.parse_args()


def entrants(workload: Workload, options: argparse.Namespace) -> Iterator[Series]:
    has_both_builds = {FULL, LAMEDUCK} <= set(workload.servers) and not options.tune
    if has_both_builds and programs.full_testbed() == programs.plain_testbed():
        print(f"{workload.name} is left out: it needs BENCH_PLAIN_TESTBED too", file=sys.stderr)
        return
    for name in workload.servers:
        if name not in options.servers:
            continue
        if name not in TESTBEDS:
            found = servers.peers(name, workload.env, workload.name, tune=options.tune)
            yield from map(Series, found)
        elif not options.tune:
            yield from map(Series, servers.testbeds(name, workload.env, options.lameduck or [""]))


def run_rounds(
    workloads: list[Workload], results: Results, options: argparse.Namespace
) -> Iterator[None]:
    """Gives every sample a fresh process, and turns the order round so that drift hits all alike.

    It yields after each round of each workload.
    """
    gc.disable()  # A collection in the client would count as the server's latency.
    load = Load(options.seconds, options.wrk_threads)
    for index in range(options.rounds):
        for workload in workloads:
            print(f"round {index + 1} of {options.rounds}: {workload.name}", file=sys.stderr)
            for series in results[workload.name][:: -1 if index % 2 else 1]:
                try:
                    sample = take_sample(workload, series.server, load, options.attempts)
                    series.samples.append(sample)
                except (Failure, OSError) as error:
                    series.failures.append(str(error))
                    print(f"  {series.server.label}: {error}", file=sys.stderr)
            yield


def take_sample(workload: Workload, server: Server, load: Load, attempts: int) -> Sample:
    """Tries again while other programs, or a virtual machine's neighbours, disturb it."""
    for _ in range(attempts):
        gc.collect()
        other_load = process.other_load_meter()
        with workload.backend() as env:
            command = (*workload.wrapper, *server.command)
            with process.start(
                replace(server, command=command, env={**server.env, **env})
            ) as running:
                sample = workload.measure(running, load)
        sample[Metric.OTHER_LOAD] = other_load()
        if not is_disturbed(sample) or sample.get(Metric.ERRORS):
            break
    return sample


def markdown(workloads: list[Workload], results: Results, options: argparse.Namespace) -> str:
    everyone = [series for all_series in results.values() for series in all_series]
    rounds = min(len(series.samples) + len(series.failures) for series in everyone)
    method = (
        f"Medians of {rounds} whole rounds of {options.seconds} s, ± half the range; for errors and "
        f"other load, the worst round. {CPUS} CPUs, wrk -t{options.wrk_threads}.\n"
    )
    compared = {w.name: list(ratios.compare(results[w.name], w.pairs)) for w in workloads}
    tables = [report.workload(w.title, results[w.name]) for w in workloads]
    return report.join([method, *tables, report.ratios(compared), report.disturbance(everyone)])


if __name__ == "__main__":
    sys.exit(main())
