#!/usr/bin/env python3
"""Measures servers under open-loop load from clients that give up after 1 s. See README.md.

`curves` plots goodput and probe latency against offered load, beside axum and actix-web. `cases`
puts lameduck alone through each kind of overload. Exits 1 if something could not be measured.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness import closed_loop, curves, goodput, isolation, process, report
from harness.goodput import BLOCKING, COMPUTING, SLOW, Point, Service, Window, under_quota
from harness.model import CPUS, OUTPUT, Failure
from harness.options import positive, some_of
from harness.servers import LAMEDUCK

SERVERS = (LAMEDUCK, "axum", "actix-web")
# Just above capacity, a queue takes longer than the warm-up to grow past the clients' patience.
MULTIPLES = (0.5, 1, 2, 3, 5)
CURVES = {"blocking": BLOCKING, "computing": COMPUTING}
GOODPUT_CASES: dict[str, list[tuple[Service, float]]] = {
    "blocking": [(BLOCKING, 2)],
    "slow": [(SLOW, 2), (SLOW, 5)],
    "computing": [(COMPUTING, 5)],
    "quota": [(under_quota(1), 5), (under_quota(0.5), 5)],
}
OTHER_CASES: dict[str, Callable[[str, Window], isolation.Figures]] = {
    "hanging": isolation.hanging_route,
    "subscribers": isolation.stalled_subscribers,
    "download": isolation.download,
    "exports": isolation.exports,
    "resending": closed_loop.resending,
}


@dataclass
class Findings:
    name: str
    window: Window
    points: list[Point] = field(default_factory=list)
    figures: list[tuple[str, str]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """Notes a failure and carries on, and saves what is known so far."""
        print(what, file=sys.stderr)
        try:
            yield
        except (Failure, OSError) as error:
            self.failures.append(f"- {what} was not measured: {error}\n")
        (OUTPUT / f"{self.name}.md").write_text(self.markdown())

    def markdown(self) -> str:
        method = (
            f"Each row is {self.window.seconds} s after a warm-up of {self.window.warm_up} s, on "
            f"{CPUS} CPUs. Loads are shares of the capacity. Probes are median / slowest, in ms, "
            "and include the warm-up.\n"
        )
        services = dict.fromkeys(point.service for point in self.points)
        sections = [method, *map(self._table, services)]
        if self.figures:
            sections.append(report.table("The other cases", ["", ""], self.figures, 2))
        return report.join([*sections, "".join(self.failures)])

    def _table(self, service: Service) -> str:
        headings = ["server", "offered", "answered in time", "503", "probes", "admin probes"]
        rows = [
            [
                point.server,
                *(f"{share:.0%}" for share in (point.offered, point.goodput, point.refused)),
                *[*map(str, point.probes), "–"][:2],
                f"{point.lag * 1e3:.0f}",
            ]
            for point in self.points
            if point.service == service
        ]
        title = f"{service.title}: a capacity of {service.capacity:,.0f} a second"
        return report.table(title, [*headings, "client's lag, ms"], rows)


def main() -> int:
    options = parse_options()
    process.prepare()
    findings = Findings(f"overload-{options.suite}", Window(options.warm_up, options.seconds))
    (run_curves if options.suite == "curves" else run_cases)(options, findings)
    print(findings.markdown(), end="")
    return bool(findings.failures)


def run_curves(options: argparse.Namespace, findings: Findings) -> None:
    for service in (CURVES[name] for name in options.workloads):
        for server in options.servers:
            for offered in options.multiples:
                add_point(findings, service, server, options.lameduck, offered)
                (OUTPUT / f"{findings.name}.svg").write_text(curves.svg(findings.points))


def run_cases(options: argparse.Namespace, findings: Findings) -> None:
    for name in options.workloads:
        for service, offered in GOODPUT_CASES.get(name, []):
            add_point(findings, service, LAMEDUCK, options.lameduck, offered)
        if name in OTHER_CASES:
            with findings.step(name):
                findings.figures.extend(OTHER_CASES[name](options.lameduck, findings.window))


def add_point(
    findings: Findings, service: Service, server: str, variant: str, offered: float
) -> None:
    with findings.step(f"{service.title}: {server} at {offered:g}×"):
        findings.points.append(goodput.measure(service, server, variant, offered, findings.window))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    suites = parser.add_subparsers(dest="suite", required=True)
    for suite, names, seconds in (
        ("curves", list(CURVES), 3),
        ("cases", [*GOODPUT_CASES, *OTHER_CASES], 8),
    ):
        add = suites.add_parser(suite).add_argument
        add("-w", "--workloads", type=some_of(names), default=names, help=", ".join(names))
        add("-d", "--seconds", type=positive, default=seconds, help="default: %(default)s")
        add("--warm-up", type=int, default=2, help="in seconds; default: %(default)s")
        add("-l", "--lameduck", default="", metavar="NAME=VALUE,...", help="LAMEDUCK_* settings")
        if suite == "curves":
            add("-s", "--servers", type=some_of(SERVERS), default=SERVERS, help=", ".join(SERVERS))
            add("-m", "--multiples", type=float, nargs="+", default=MULTIPLES, help="of capacity")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
