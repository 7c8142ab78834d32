"""What connections cost while they are idle, and when the server drains."""

import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .client import Connection, reset_on_close
from .model import Failure, Load, Metric, Sample
from .process import Running

SETTLE = 0.5
DRAIN_TIMEOUT = 30.0
# One source address has about 28,000 ports, and finding a free one gets slow long before that.
CONNECTIONS_PER_SOURCE = 2_000

Use = Callable[[Connection], None]


@dataclass(frozen=True)
class Idle:
    connections: int
    use: Use = Connection.use_http1

    def __call__(self, running: Running, load: Load) -> Sample:
        with _used_once(running, self.connections, self.use) as (_, _, sample):
            before = running.sleeps()
            time.sleep(load.seconds)
            after = running.sleeps()
        woke = sum(count - before.get(thread, 0) for thread, count in after.items())
        return {**sample, Metric.WAKE_UPS: woke + len(before.keys() - after.keys())}


@dataclass(frozen=True)
class Drain:
    """The time from SIGTERM to exit, with clients that close as soon as the server does."""

    connections: int

    def __call__(self, running: Running, _: Load) -> Sample:
        with _used_once(running, self.connections) as (connections, epoll, sample):
            exited = os.pidfd_open(running.child.pid)
            epoll.register(exited, select.EPOLLIN)
            started = time.monotonic()
            running.child.terminate()
            while (ready := dict(epoll.poll(DRAIN_TIMEOUT))) and exited not in ready:
                for fd in ready:
                    connections[fd].socket.close()
            seconds = time.monotonic() - started
            os.close(exited)
        if running.child.poll() != 0:
            raise Failure(f"the drain did not end cleanly (status {running.child.returncode})")
        return {
            **sample,
            Metric.DRAIN: seconds * 1e3,
            Metric.DRAIN_EACH: seconds * 1e6 / self.connections,
        }


@contextmanager
def _used_once(
    running: Running, count: int, use: Use = Connection.use_http1
) -> Iterator[tuple[dict[int, Connection], select.epoll, Sample]]:
    """Yields open connections by descriptor, an epoll that watches them, and their memory."""
    before = running.resident_bytes()
    with ExitStack() as stack, select.epoll() as epoll:
        connections = {}
        for index in range(count):
            source = f"127.0.1.{1 + index // CONNECTIONS_PER_SOURCE}"
            connection = stack.enter_context(running.connect(source))
            use(connection)
            epoll.register(connection, select.EPOLLRDHUP)
            connections[connection.fileno()] = connection
        time.sleep(SETTLE)
        if closed := epoll.poll(0, count):
            raise Failure(f"the server closed {len(closed)} of {count} idle connections")
        after = running.resident_bytes()
        sample = {Metric.MEMORY: after / 2**20, Metric.GROWTH: (after - before) / count}
        try:
            yield connections, epoll, sample
        finally:
            # Otherwise each would hold its port in TIME_WAIT through the next samples.
            for connection in connections.values():
                if connection.fileno() != -1:
                    reset_on_close(connection.socket)
