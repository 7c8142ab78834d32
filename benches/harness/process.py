"""Starts and stops a server, and reads what Linux knows about it."""

import ctypes
import os
import resource
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

from . import fixtures
from .client import HOST, TIMEOUT, Connection
from .model import CONFIG, CPUS, OUTPUT, Failure, Server
from .servers import HTTP2, METRICS

LOG = OUTPUT / "server.log"
START_TIMEOUT = 30.0


@dataclass(frozen=True)
class Running:
    server: Server
    child: subprocess.Popen[bytes]
    port: int
    # Open only if the server has an admin listener.
    admin_port: int

    def url(self, target: str = "/") -> str:
        return f"{'https' if self.server.is_tls else 'http'}://{HOST}:{self.port}{target}"

    def connect(self, source: str | None = None) -> Connection:
        return Connection(self.port, source, tls=self.server.is_tls)

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.child.pid}/fd"))

    def threads(self) -> int:
        return len(os.listdir(f"/proc/{self.child.pid}/task"))

    def cpu_seconds(self) -> float:
        """User and system time of all threads, also those that have ended."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.child.pid, ctypes.byref(clock)):
            raise Failure("the server has exited")
        return time.clock_gettime(clock.value)

    def resident_bytes(self) -> int:
        # Unlike VmRSS in `status`, this figure is exact.
        return 1024 * _field(Path(f"/proc/{self.child.pid}/smaps_rollup"), "Rss")

    def anonymous_bytes(self) -> int:
        """Resident bytes, apart from the program's own file."""
        return 1024 * _field(Path(f"/proc/{self.child.pid}/smaps_rollup"), "Anonymous")

    def peak_resident_bytes(self) -> int:
        return 1024 * _field(Path(f"/proc/{self.child.pid}/status"), "VmHWM")

    def sleeps(self) -> dict[str, int]:
        """How often each thread has gone to sleep, which it does once after each wake-up."""
        counts = {}
        for task in Path(f"/proc/{self.child.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
                counts[task.name] = _field(task / "status", "voluntary_ctxt_switches")
        return counts


@cache
def prepare() -> None:
    """Comes before the first server is built or started."""
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    fixtures.write()
    LOG.write_text("")


@contextmanager
def start(server: Server) -> Iterator[Running]:
    """Yields once the server answers. Its output goes to `LOG`."""
    port, admin_port = free_ports()
    addr = f"{HOST}:{port}"
    env = {**os.environ, **server.env, "LAMEDUCK_ADDR": addr, "PEER_ADDR": addr}
    if server.has_admin:
        env["LAMEDUCK_ADMIN_ADDR"] = f"{HOST}:{admin_port}"
    if server.config:
        CONFIG.write_text(server.config.replace("$addr", addr))
    with LOG.open("a") as log:
        print(f"--- {server.label}", file=log, flush=True)
        child = subprocess.Popen(server.command, env=env, stdout=log, stderr=log)
    try:
        running = Running(server, child, port, admin_port)
        _wait_until_ready(running)
        if server.name == METRICS:
            _check_metrics_are_on(admin_port)
        yield running
    finally:
        child.kill()
        child.wait()


def children_cpu_seconds() -> float:
    """User and system time of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def other_load_meter() -> Callable[[], float]:
    """Returns a reading of the percentage of the machine that other programs have taken since.

    Child processes count as other programs until they have ended.
    """

    def known_seconds() -> float:
        idle = float(Path("/proc/uptime").read_text().split()[1])  # Summed over all CPUs.
        return idle + children_cpu_seconds() + time.process_time()

    def read() -> float:
        capacity = (time.monotonic() - started) * CPUS
        return max(0, 100 * (1 - (known_seconds() - known) / capacity))

    started, known = time.monotonic(), known_seconds()
    return read


def _wait_until_ready(running: Running) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while running.child.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError, Failure), running.connect() as connection:
            if running.server.name == HTTP2:
                connection.use_http2()
            else:
                connection.use_http1()
            return
        time.sleep(0.01)
    raise Failure(f"the server did not start; see {LOG}")


def _check_metrics_are_on(admin_port: int) -> None:
    with closing(HTTPConnection(HOST, admin_port, TIMEOUT)) as connection:
        connection.request("GET", "/metrics")
        if (status := connection.getresponse().status) != 200:
            raise Failure(f"metrics are not on: /metrics answered {status}")


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _field(path: Path, name: str) -> int:
    fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
    return int(fields[name].split()[0])
