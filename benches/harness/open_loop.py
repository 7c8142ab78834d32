"""Load at a fixed rate from clients that give up after 1 s, through `peers/src/bin/open-loop.rs`."""

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import NamedTuple

from . import programs
from .model import Failure

PATIENCE = 1.0


@dataclass(frozen=True)
class Stream:
    port: int
    target: str
    rate: float
    keep_alive: bool = True


class Request(NamedTuple):
    """The times are in seconds from the start. The outcome is a status, `timeout` or `error`."""

    due: float
    sent: float
    ended: float
    outcome: str

    @property
    def latency(self) -> float:
        """From when it was due, so that a client that falls behind hides no delay."""
        return min(self.ended - self.due, PATIENCE)

    @property
    def is_good(self) -> bool:
        return self.outcome == "200" and self.latency < PATIENCE


def run(
    streams: Sequence[Stream], seconds: float, prefix: Sequence[str] = ()
) -> list[list[Request]]:
    """Runs the streams side by side, each in a process whose command starts with `prefix`."""
    program = str(programs.peer("open-loop"))
    with ExitStack() as stack:
        outputs = [stack.enter_context(TemporaryFile("w+")) for _ in streams]
        clients = []
        for stream, output in zip(streams, outputs, strict=True):
            connection = "keep-alive" if stream.keep_alive else "close"
            arguments = map(str, (stream.port, stream.target, stream.rate, seconds, connection))
            # Linux may share CPU time out by session, and the server's threads would use this one's.
            command = [*prefix, program, *arguments]
            client = subprocess.Popen(command, stdout=output, start_new_session=True)
            clients.append(stack.enter_context(client))
        if any(client.wait() for client in clients):
            raise Failure("the load generator failed")
        for output in outputs:
            output.seek(0)
        return [list(map(_parse, output)) for output in outputs]


def _parse(line: str) -> Request:
    due, sent, ended, outcome = line.split()
    return Request(float(due), float(sent), float(ended), outcome)
