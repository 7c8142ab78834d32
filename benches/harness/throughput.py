"""Requests a second and CPU time a request, under wrk, h2load or `ws-load`."""

import json
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from . import programs
from .client import Exchange
from .model import OUTPUT, Failure, Load, Metric, Sample
from .process import Running

SCRIPT = Path(__file__).with_suffix(".lua")
REQUEST = OUTPUT / "request"
WARM_UP = 0.25
TLS_WARM_UP = 0.75


@dataclass(frozen=True)
class Throughput:
    exchange: Exchange
    connections: int = 64
    depth: int = 1

    def __call__(self, running: Running, load: Load) -> Sample:
        with running.connect() as connection:
            size = connection.check(self.exchange, self.depth)
        REQUEST.write_bytes(self.exchange.request * self.depth)
        command = [
            programs.require("wrk", "wrk"),
            *(f"-t{load.wrk_threads}", f"-c{self.connections}", f"-d{load.seconds}"),
            *("-s", str(SCRIPT), running.url(), "--", str(REQUEST)),
        ]
        output, cpu = _run(running, command)
        totals = json.loads(output.splitlines()[-1])
        requests = totals["requests"]
        if not requests or totals["refused"]:
            raise Failure(f"{totals['refused']} of {requests} responses had an error status")
        # wrk also counts the bytes of the responses that were under way when it stopped.
        if not 0 <= totals["bytes"] / size - requests <= self.connections:
            raise Failure(f"{requests} responses of {size} bytes came to {totals['bytes']}")
        return {
            Metric.RATE: requests / totals["microseconds"] * 1e6,
            Metric.CPU: cpu / requests * 1e6,
            Metric.ERRORS: totals["errors"],
        }


@dataclass(frozen=True)
class H2load:
    """HTTP/2 by prior knowledge, with `streams` requests under way on each connection, or HTTP/1.1.

    Unlike wrk, h2load keeps its connections after the warm-up, so no TLS handshake is measured.
    """

    exchange: Exchange
    connections: int = 64
    streams: int = 1
    http1: bool = False

    def __call__(self, running: Running, load: Load) -> Sample:
        with running.connect() as connection:
            if self.http1:
                connection.check(self.exchange, 1)
            else:
                connection.use_http2()
        warm_up = TLS_WARM_UP if running.server.is_tls else WARM_UP
        command = [
            programs.require("h2load", "nghttp2-client"),
            *(f"-t{load.wrk_threads}", f"-c{self.connections}", f"-m{self.streams}"),
            *(["--h1"] if self.http1 else []),
            *(f"--warm-up-time={warm_up * 1000:.0f}ms", f"-D{load.seconds}"),
            running.url(self.exchange.target),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            lines = client.stdout or ()
            if not any("duration is started" in line for line in lines):
                raise Failure("h2load ended during its warm-up")
            cpu = running.cpu_seconds()
            output = "".join(lines)
        cpu = running.cpu_seconds() - cpu
        totals = re.search(r"(?s)(\d+) succeeded, (\d+) failed.*\((\d+)\) data", output)
        if not totals:
            raise Failure(f"h2load printed no totals: {output[-200:]}")
        requests, failed, data = map(int, totals.groups())
        if not requests or failed:
            raise Failure(f"{failed} requests failed, and {requests} succeeded")
        # The bytes of the warm-up are counted too.
        if data / len(self.exchange.expected) < requests - self.connections * self.streams:
            raise Failure(f"{requests} responses came to {data} bytes")
        return {Metric.RATE: requests / load.seconds, Metric.CPU: cpu / requests * 1e6}


@dataclass(frozen=True)
class WebSocketEcho:
    """Each socket has one message under way, and an echo counts as a request."""

    connections: int

    def __call__(self, running: Running, load: Load) -> Sample:
        arguments = programs.peer("ws-load"), running.port, self.connections, load.seconds
        output, cpu = _run(running, list(map(str, arguments)))
        if not (echoes := int(output)):
            raise Failure("no message came back")
        return {Metric.RATE: echoes / load.seconds, Metric.CPU: cpu / echoes * 1e6}


def _run(running: Running, command: list[str]) -> tuple[str, float]:
    """Warms the server up. Then it returns the client's output, and the server's CPU seconds."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as warm_up:
        time.sleep(WARM_UP)  # wrk's own durations are whole seconds.
        warm_up.send_signal(signal.SIGINT)
    cpu = running.cpu_seconds()
    client = subprocess.run(command, capture_output=True, text=True, check=False)
    cpu = running.cpu_seconds() - cpu
    if client.returncode:
        raise Failure(f"{Path(command[0]).name} failed: {client.stderr.strip()}")
    return client.stdout, cpu
