"""lameduck's figures divided by another server's, from the rounds of one run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from .model import Metric, Series
from .servers import PEERS, TESTBEDS

BEST_PEER = "the best peer"
COMPARED = (Metric.RATE, Metric.CPU, Metric.INSTRUCTIONS, Metric.GROWTH)


@dataclass(frozen=True)
class Ratio:
    against: Series
    # Each round is compared alone, so that a machine whose speed drifts affects both alike.
    rounds: list[float]

    @property
    def median(self) -> float:
        return median(self.rounds)


@dataclass(frozen=True)
class Comparison:
    own: Series
    rival: str
    ratios: dict[Metric, Ratio]


def compare(all_series: list[Series], pairs: Sequence[tuple[str, str]]) -> Iterator[Comparison]:
    """`pairs` are names of servers. For each figure, the rival's best settings count."""
    measured = [series for series in all_series if series.samples]
    for name, rival in pairs:
        for own in (series for series in measured if series.server.name == name):
            rivals = [series for series in measured if _is_rival(series, rival, own)]
            if rivals:
                metrics = [metric for metric in COMPARED if own.values(metric)]
                yield Comparison(own, rival, {m: _ratio(own, rivals, m) for m in metrics})


def _is_rival(series: Series, rival: str, own: Series) -> bool:
    server = series.server
    if rival == BEST_PEER:
        return server.name in PEERS
    if rival in TESTBEDS:
        # lameduck is compared with itself only under the same settings.
        return server.name == rival and server.variant == own.server.variant
    return server.name == rival


def _ratio(own: Series, rivals: list[Series], metric: Metric) -> Ratio:
    choose = max if metric is Metric.RATE else min
    best = choose(rivals, key=lambda series: series.median(metric))
    rounds = zip(own.values(metric), best.values(metric), strict=False)
    return Ratio(best, [ours / theirs for ours, theirs in rounds])
