#!/usr/bin/env python3
"""Shows what ten times the connections, head or body cost the testbed in CPU time and memory."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from testbed import MIB, get, post, post_chunked, reply, start

RUNS = 5


class Load(NamedTuple):
    connections: int
    request: bytes
    # The bytes of each write.
    part: int = 10 * MIB


CASES: dict[str, Callable[[int], Load]] = {
    "Connections: 1,000 and 10,000": lambda n: Load(1000 * n, get("/")),
    "Head: 6 and 60 kB": lambda n: Load(500, get("/", f"X: {'x' * 600 * n}\r\n" * 10)),
    "The same, 100 bytes at a time": lambda n: Load(
        100, get("/", f"X: {'x' * 600 * n}\r\n" * 10), 100
    ),
    "Body: 0.2 and 2 MB": lambda n: Load(50, post(b"x" * 200_000 * n)),
    "The same, in chunks of 100 bytes": lambda n: Load(50, post_chunked(b"x" * 100, 2000 * n)),
}


def cost(load: Load) -> tuple[float, int]:
    """The CPU time to serve it, and the memory while each request lacks only its last byte."""
    with start("header_timeout=1h") as server, ExitStack() as stack:
        server.ask(get("/"))
        began, idle = server.process.cpu_seconds(), server.process.anonymous_bytes()
        clients = [stack.enter_context(server.send(b"")) for _ in range(load.connections)]
        most = load.request[:-1]
        for offset in range(0, len(most), load.part):
            for client in clients:
                client.sendall(most[offset : offset + load.part])
        busy = 0.0
        while busy != (busy := server.process.cpu_seconds()):
            time.sleep(0.1)
        memory = server.process.anonymous_bytes() - idle
        for client in clients:
            client.sendall(load.request[-1:])
            if (status := reply(client)[0]) != 200:
                raise AssertionError(f"a request got {status}")
        return server.process.cpu_seconds() - began, memory


def main() -> None:
    print("| | CPU time | Ratio | Memory | Ratio |\n|---|---|---|---|---|")
    for name, load in CASES.items():
        runs = [(*cost(load(1)), *cost(load(10))) for _ in range(RUNS)]
        cpu, memory, cpu10, memory10 = map(median, zip(*runs, strict=True))
        print(
            f"| {name} | {cpu * 1000:.0f} and {cpu10 * 1000:.0f} ms | {cpu10 / cpu:.1f} "
            f"| {memory / MIB:.1f} and {memory10 / MIB:.1f} MiB | {memory10 / memory:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
