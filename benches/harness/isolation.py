"""Whether trouble on one route reaches the others. Each case yields what it measured, in words."""

import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from statistics import median

from . import frames, goodput, open_loop, process, servers
from .client import HELLO, HOST, TIMEOUT, Connection, Exchange, narrow
from .goodput import Latencies, Window
from .model import Failure
from .open_loop import Stream

Figures = Iterator[tuple[str, str]]

MIB = 1 << 20
EXPORTS = 30
SUBSCRIBERS = 500
EVENT = b"e" * (16 << 10)
# Four times what one subscriber may fall behind.
EVENTS = 256


def hanging_route(variant: str, window: Window) -> Figures:
    cases = ("/limited", "/sleep", "with a limit"), ("/sleep", "/limited", "with no limit")
    for path, other, kind in cases:
        with process.start(servers.testbeds(servers.LAMEDUCK, {}, [variant])[0]) as running:
            with Connection(running.port) as connection:
                connection.check(Exchange(f"{path}?ms=0", b"slept"))
            others = ("/", f"{other}?ms=5")
            streams = [Stream(running.port, target, 50) for target in others]
            hanging = Stream(running.port, f"{path}?ms=10000", 200)
            _, *results = open_loop.run([hanging, *streams], window.end)
        for target, requests in zip(others, results, strict=True):
            latencies = Latencies([r for r in requests if r.due >= window.warm_up])
            title = f"`{target}` beside 200 a second that hang for 10 s, {kind}"
            yield title, f"median / slowest ms: {latencies}"


def stalled_subscribers(variant: str, _: Window) -> Figures:
    # On a slow machine, the timeout would drop the subscribers before their backlogs are full.
    (server,) = servers.testbeds(servers.LAMEDUCK, {"LAMEDUCK_STALL_TIMEOUT": "1h"}, [variant])
    with process.start(server) as running, ExitStack() as stack:
        for _index in range(SUBSCRIBERS):
            subscriber = stack.enter_context(socket.socket())
            subscriber.settimeout(TIMEOUT)
            narrow(subscriber, 4096)
            subscriber.connect((HOST, running.port))
            subscriber.sendall(Exchange("/events", b"").request)
            if not subscriber.recv(64).startswith(b"HTTP/1.1 200 "):
                raise Failure("a subscriber was refused")
        reached, served = [], 0
        for _index in range(EVENTS):
            reached.append(_publish(running.port))
            with suppress(Failure, OSError), Connection(running.port) as connection:
                connection.check(HELLO)
                served += 1
        peak = running.peak_resident_bytes()
    if reached[0] != SUBSCRIBERS:
        raise Failure(f"the first event reached {reached[0]} subscribers")
    title = f"{SUBSCRIBERS} subscribers that don't read"
    yield f"{title}: most resident memory", f"{peak / MIB:,.0f} MiB"
    yield f"{title}: small requests served", f"{served} of {EVENTS}"
    yield f"{title}: events refused", f"{reached.count(None)} of {EVENTS}"


def download(variant: str, window: Window) -> Figures:
    service = goodput.BLOCKING
    with goodput.start(service, servers.LAMEDUCK, variant) as running:
        alone = _download_rate(running.port, Window(0, 1))
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(_download_rate, running.port, window)
            open_loop.run([Stream(running.port, service.target, 2 * service.capacity)], window.end)
    yield "A download alone", f"{alone / 1e6:,.1f} MB/s"
    yield "The same, beside twice the capacity of 16 workers", f"{beside.result() / 1e6:,.1f} MB/s"


def exports(variant: str, window: Window) -> Figures:
    """Times a hello, a download and a WebSocket's echo beside bodies that use all of the CPU."""
    with process.start(servers.testbeds(servers.FULL, {}, [variant])[0]) as running:
        port, end = running.port, time.monotonic() + window.end
        with ThreadPoolExecutor(EXPORTS) as pool, Connection(port) as websocket:
            websocket.use_websocket()
            readers = [pool.submit(_read_exports, port, end) for _ in range(EXPORTS)]
            others: dict[str, Callable[[], object]] = {
                "`/`": lambda: _fetch(port, "/"),
                "A download of 100 kB": lambda: _fetch(port, "/download?n=100000"),
                "A WebSocket's echo": lambda: frames.echo(websocket.socket, HELLO.expected),
            }
            times: dict[str, list[float]] = {name: [] for name in others}
            time.sleep(window.warm_up)
            while time.monotonic() < end:
                for name, ask in others.items():
                    started = time.monotonic()
                    ask()
                    times[name].append((time.monotonic() - started) * 1e3)
                time.sleep(0.02)
            for reader in readers:
                reader.result()
    for name, taken in times.items():
        figures = f"median / slowest ms: {median(taken):,.1f} / {max(taken):,.1f}"
        yield f"{name} beside {EXPORTS} gzipped exports", figures


def _fetch(port: int, target: str) -> None:
    with closing(HTTPConnection(HOST, port, TIMEOUT)) as connection:
        connection.request("GET", target)
        response = connection.getresponse()
        response.read()
        if response.status != 200:
            raise Failure(f"{target} answered {response.status}")


def _read_exports(port: int, end: float) -> None:
    """Reads one export after another, until `end`."""
    while time.monotonic() < end:
        with closing(HTTPConnection(HOST, port, TIMEOUT)) as connection:
            connection.request("GET", "/rows?n=1500000", headers={"Accept-Encoding": "gzip"})
            response = connection.getresponse()
            if response.getheader("Content-Encoding") != "gzip":
                raise Failure(f"an export answered {response.status}, and was not gzipped")
            while time.monotonic() < end and response.read1(MIB):
                pass


def _publish(port: int) -> int | None:
    """The number of subscribers that took the event, unless the server refused it."""
    with closing(HTTPConnection(HOST, port, TIMEOUT)) as connection:
        connection.request("POST", "/events", EVENT)
        response = connection.getresponse()
        return int(response.read()) if response.status == 200 else None


def _download_rate(port: int, window: Window) -> float:
    """Bytes a second of an endless response from a reader, which needs a worker for each part."""
    buffer, total = bytearray(MIB), 0
    with Connection(port) as connection:
        connection.send(Exchange(f"/download?n={1 << 60}", b""))
        if not connection.socket.recv(64).startswith(b"HTTP/1.1 200 "):
            raise Failure("the download was refused")
        started = time.monotonic()
        while count := connection.socket.recv_into(buffer):
            elapsed = time.monotonic() - started
            if elapsed >= window.end:
                return total / window.seconds
            total += count if elapsed >= window.warm_up else 0
    raise Failure("the download was cut")
