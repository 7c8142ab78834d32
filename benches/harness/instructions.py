"""The instructions that a request takes in user space, as Valgrind counts them.

Unlike a time, the count repeats from run to run, so it can show a gain of one percent.

Cachegrind and Callgrind give the same count. But Callgrind slows a program so much that lameduck
finds no handler quick, and sends every request to a worker.
"""

import re
import signal
from contextlib import ExitStack
from dataclasses import dataclass

from .client import TIMEOUT, Exchange
from .model import OUTPUT, Failure, Load, Metric, Sample
from .process import Running

PROFILE = OUTPUT / "cachegrind.out"
VALGRIND = ("valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={PROFILE}")
CONNECTIONS = 64
# The count is that of the whole process. With so many, its start adds about ten to each.
REQUESTS = 1 << 17


@dataclass(frozen=True)
class Instructions:
    exchange: Exchange
    depth: int = 1

    def __call__(self, running: Running, _: Load) -> Sample:
        """Keeps every connection busy, as wrk does. Leaves the last profile in `PROFILE`."""
        PROFILE.unlink(missing_ok=True)
        with ExitStack() as stack:
            connections = [stack.enter_context(running.connect()) for _ in range(CONNECTIONS)]
            for _round in range(REQUESTS // CONNECTIONS // self.depth):
                for connection in connections:
                    connection.send(self.exchange, self.depth)
                for connection in connections:
                    for _response in range(self.depth):
                        connection.receive(self.exchange)
            # No server handles this signal, so it ends each at once. Valgrind then writes its count.
            running.child.send_signal(signal.SIGUSR1)
            running.child.wait(TIMEOUT)
        total = re.search(r"(?m)^summary: (\d+)", PROFILE.read_text())
        if not total:
            raise Failure("Valgrind wrote no total")
        return {Metric.INSTRUCTIONS: int(total[1]) / REQUESTS}
