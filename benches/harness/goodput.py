"""What a server still answers in time, and how its probes fare, when it is offered too much."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from statistics import median

from . import cgroup, open_loop, process, servers
from .client import Connection, Exchange
from .model import Failure, Server
from .open_loop import Request, Stream
from .process import Running

PROBE_RATE = 20


@dataclass(frozen=True)
class Window:
    """The load runs for `warm_up` seconds, so that a queue stands, before `seconds` are measured."""

    warm_up: int
    seconds: int

    @property
    def end(self) -> int:
        return self.warm_up + self.seconds


@dataclass(frozen=True)
class Service:
    """A route, and the requests a second that it can answer with the workers and CPUs it has."""

    title: str
    target: str
    capacity: float
    workers: int = servers.WORKERS
    is_pinned: bool = False
    quota: float | None = None

    @property
    def is_cpu_bound(self) -> bool:
        return self.is_pinned or self.quota is not None


BLOCKING = Service("16 workers, 50 ms handlers", "/sleep?ms=50", 320, workers=16)
SLOW = Service("Defaults, 250 ms handlers", "/sleep?ms=250", servers.WORKERS * 4)
COMPUTING = Service("One core, 5 ms of computing", "/compute?us=5000", 200, is_pinned=True)


def under_quota(cpus: float) -> Service:
    title = f"A quota of {cpus:g} CPU, 5 ms of computing"
    return Service(title, COMPUTING.target, COMPUTING.capacity * cpus, quota=cpus)


@dataclass(frozen=True)
class Latencies:
    """Of requests that should all succeed. One that fails counts as 1 s."""

    requests: list[Request]

    @property
    def seconds(self) -> list[float]:
        return [r.latency if r.is_good else open_loop.PATIENCE for r in self.requests]

    def __str__(self) -> str:
        failed = sum(not request.is_good for request in self.requests)
        text = f"{median(self.seconds) * 1e3:,.1f} / {max(self.seconds) * 1e3:,.1f}"
        return text + (f", {failed} of {len(self.requests)} failed" if failed else "")


@dataclass(frozen=True)
class Point:
    service: Service
    server: str
    # These three are multiples of the service's capacity.
    offered: float
    goodput: float
    refused: float
    # On the app's listener, and then on the admin listener if there is one.
    probes: list[Latencies]
    # The furthest that the load generator fell behind, in seconds.
    lag: float


def measure(service: Service, name: str, variant: str, offered: float, window: Window) -> Point:
    with start(service, name, variant) as running:
        if service.is_cpu_bound:
            _start_all_workers(running, service.workers)
        load = Stream(running.port, service.target, offered * service.capacity)
        ports = [running.port, *([running.admin_port] if running.server.has_admin else [])]
        # Each probe comes on a new connection, as the kubelet's do.
        probes = [Stream(port, "/livez", PROBE_RATE, keep_alive=False) for port in ports]
        prefix = _taskset(_cpus()[1:] or _cpus()) if service.is_pinned else ()
        requests, *probed = open_loop.run([load, *probes], window.end, prefix)
        if running.child.poll() is not None:
            raise Failure(f"the server exited with {running.child.returncode}")

    # Going by the end leaves out the queue that is worked off after the load has stopped.
    ended = [request for request in requests if window.warm_up <= request.ended < window.end]
    most = service.capacity * window.seconds
    return Point(
        service,
        running.server.label if name == servers.LAMEDUCK else name,
        offered,
        goodput=sum(request.is_good for request in ended) / most,
        refused=sum(request.outcome == "503" for request in ended) / most,
        probes=list(map(Latencies, probed)),
        lag=max(request.sent - request.due for request in requests),
    )


@contextmanager
def start(service: Service, name: str, variant: str) -> Iterator[Running]:
    """`variant` holds settings for lameduck. A peer runs the handlers on its blocking pool."""
    if name == servers.LAMEDUCK:
        # Setting it, even to its default, would take the reserve away.
        is_default = service.workers == servers.WORKERS
        env = {} if is_default else {"LAMEDUCK_WORKERS": str(service.workers)}
        server = replace(servers.testbeds(name, env, [variant])[0], has_admin=True)
    else:
        server = servers.peer(name, {}, f"threads=1,workers={service.workers}")
    with ExitStack() as stack:
        group = stack.enter_context(cgroup.quota(service.quota)) if service.quota else None
        if group:
            server = _prefixed(server, group.prefix)
        if service.is_pinned:
            server = _prefixed(server, _taskset(_cpus()[:1]))
        yield stack.enter_context(process.start(server))
        if group and not group.throttled_periods():
            raise Failure("the server never reached its quota")


def _start_all_workers(running: Running, workers: int) -> None:
    """A burst of handlers that block makes a pool start all its threads, which then stay."""
    nap = Exchange("/sleep?ms=500", b"slept")
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(running.port)) for _ in range(workers)]
        for connection in connections:
            connection.send(nap)
        for connection in connections:
            connection.receive(nap)


def _cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def _taskset(cpus: Sequence[int]) -> tuple[str, ...]:
    return "taskset", "-c", ",".join(map(str, cpus))


def _prefixed(server: Server, prefix: Sequence[str]) -> Server:
    return replace(server, command=(*prefix, *server.command))
