"""The instructions that a request takes in user space, as callgrind counts them.

Unlike a time, the count repeats from run to run, so it can show a gain of one percent.
"""

import re
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

from .client import Connection, Exchange
from .model import OUTPUT, Failure, Load, Metric, Sample
from .process import Running
from .programs import require

PROFILE = OUTPUT / "callgrind.out"
CALLGRIND = ("valgrind", "--tool=callgrind", f"--callgrind-out-file={PROFILE}")
CONNECTIONS = 64
REQUESTS = 8192


@dataclass(frozen=True)
class Instructions:
    exchange: Exchange
    depth: int = 1

    def __call__(self, running: Running, _: Load) -> Sample:
        """Leaves the last server's profile in `PROFILE`, with `.1` after its name."""
        with ExitStack() as stack:
            connections = [stack.enter_context(running.connect()) for _ in range(CONNECTIONS)]
            self._exchange(connections)
            _control("--zero", running)
            self._exchange(connections)
            _control("--dump", running)
        total = re.search(r"(?m)^summary: (\d+)", PROFILE.with_suffix(".out.1").read_text())
        if not total:
            raise Failure("callgrind wrote no total")
        return {Metric.INSTRUCTIONS: int(total[1]) / REQUESTS}

    def _exchange(self, connections: list[Connection]) -> None:
        """Keeps every connection busy, as wrk does."""
        for _ in range(REQUESTS // CONNECTIONS // self.depth):
            for connection in connections:
                connection.send(self.exchange, self.depth)
            for connection in connections:
                for _ in range(self.depth):
                    connection.receive(self.exchange)


def _control(order: str, running: Running) -> None:
    command = [require("callgrind_control", "valgrind"), order, str(running.child.pid)]
    subprocess.run(command, capture_output=True, check=True)
