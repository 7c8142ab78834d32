"""The values that the rest of the harness passes around."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "target" / "bench"
CONFIG = OUTPUT / "server.conf"
CPUS = os.cpu_count() or 1


class Failure(Exception):
    """A server answered wrongly or not at all, so there is no figure to give."""


class Metric(Enum):
    """A figure, with its column heading and number format."""

    RATE = "requests/s", ",.0f"
    CPU = "CPU µs a request", ",.2f"
    INSTRUCTIONS = "instructions a request", ",.0f"
    ERRORS = "socket errors", ",.0f"
    P50 = "p50 ms", ".2f"
    P99 = "p99 ms", ".2f"
    MEMORY = "resident MiB", ",.1f"
    GROWTH = "bytes a connection", ",.0f"
    WAKE_UPS = "wake-ups while idle", ",.0f"
    DRAIN = "ms to drain", ",.1f"
    DRAIN_EACH = "µs to drain a connection", ".1f"
    OTHER_LOAD = "other load, % of the machine", ".0f"

    def __init__(self, heading: str, number_format: str) -> None:
        self.heading = heading
        self.number_format = number_format


Sample = dict[Metric, float]


def is_disturbed(sample: Sample) -> bool:
    """Whether other programs took enough of the machine to change the figures."""
    return Metric.INSTRUCTIONS not in sample and sample[Metric.OTHER_LOAD] > 10


@dataclass(frozen=True)
class Server:
    """A program with one choice of settings. `name` is shared by all its choices."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    variant: str = ""
    has_admin: bool = False
    # The text of the file `CONFIG`, in which `$addr` stands for the address.
    config: str = ""

    @property
    def is_tls(self) -> bool:
        return "LAMEDUCK_TLS_CERT" in self.env

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


@dataclass
class Series:
    """One server's rounds of one workload."""

    server: Server
    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def values(self, metric: Metric) -> list[float]:
        return [sample[metric] for sample in self.samples if metric in sample]

    def median(self, metric: Metric) -> float:
        return median(self.values(metric))


Results = dict[str, list[Series]]
"""By the workload's name."""


@dataclass(frozen=True)
class Load:
    """How long, and with how many of wrk's threads, each sample is taken."""

    seconds: int
    wrk_threads: int
