#!/usr/bin/env python3
"""Soaks the testbed in good and bad load, and fails unless it returns to its level.

A listener is either plain or TLS, so two testbeds run side by side, each with every client.
"""

import argparse
import ssl
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import protocols
from testbed import MIB, Testbed, get, post, post_chunked, prepare, reply, start

SETTINGS = "header_timeout=3s,stall_timeout=3s,max_buffered=64MiB"
WARM_UP = 60
# Threads that were started on demand end within 20 s.
REST = 25
# What the allocator keeps varies by about this much from one rest to the next.
MEMORY_SLACK = 8 * MIB


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"{got!r:.200} is not {wanted!r:.200}")


def probe(server: Testbed) -> int:
    began = time.monotonic()
    expect(server.ask(get("/readyz")), (200, b"ok"))
    if (took := time.monotonic() - began) > 1:
        raise TimeoutError(f"a probe took {took:.1f} s")
    return 1


def keep_alive(server: Testbed) -> int:
    exchanges = [
        (get("/"), b"Hello, World!"),
        (get("/", f"Cookie: {'c' * 30_000}\r\n"), b"Hello, World!"),
        (post(b"p" * 50_000), b"p" * 50_000),
        (post_chunked(b"chunk", 100), b"chunk" * 100),
        (get("/bytes?n=500000"), b"x" * 500_000),
        (get("/stream?chunks=2"), b"chunk 1\nchunk 2\n"),
    ] * 5
    with server.send(b"") as client:
        for request, body in exchanges:
            client.sendall(request)
            expect(reply(client), (200, body))
    return len(exchanges)


def blocking(server: Testbed) -> int:
    for client in [server.send(get("/sleep?ms=200")) for _ in range(50)]:
        with client:
            expect(reply(client)[0], 200)
    return 50


def bad(server: Testbed) -> int:
    refusals = [
        (b"\x16\x03\x01", 400),
        (get("/", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"), 400),
        (get("/", "Content-Length: 1000000000\r\n"), 413),
        (get("/", f"X: {'x' * 70_000}\r\n"), 431),
    ]
    for request, status in refusals:
        expect(server.ask(request)[0], status)
    return len(refusals)


def panic(server: Testbed) -> int:
    expect(server.ask(get("/panic"))[0], 500)
    return 1


def resets(server: Testbed) -> int:
    openings = [b"", b"GET /", post(b"x" * 9000)[:-1], get("/") * 100, get("/events")]
    for opening in openings:
        server.send(opening).close()
    for target in ("/events", "/stream?chunks=99999&ms=1", "/bytes?n=2000000"):
        with server.send(get(target), window=2048) as client:
            client.recv(1)
    return len(openings) + 3


def slow(server: Testbed) -> int:
    """Each is left to the server's timeouts. The bodies are more than its budget holds."""
    openings = [b"", b"GET / HTTP/1.1\r\nX: ", get("/bytes?n=1000000"), get("/") * 2000] * 50
    openings += [post(b"x" * 1_000_000)[:-1]] * 100
    with ExitStack() as clients:
        for opening in openings:
            with suppress(ConnectionError, ssl.SSLEOFError):
                clients.enter_context(
                    server.send(opening, window=2048 if opening[:1] == b"G" else None)
                )
        time.sleep(8)
    return len(openings)


# Each kind of client, and its pause between rounds in seconds.
Clients = dict[Callable[[Testbed], int], float]
HTTP1: Clients = {
    probe: 0.1,
    keep_alive: 0.1,
    blocking: 2,
    bad: 0.05,
    panic: 1,
    resets: 0.1,
    slow: 2,
}
OPTIONAL: dict[str, Clients] = {
    "tls": {protocols.handshakes: 0.1, protocols.slow_handshakes: 2},
    "websocket": {protocols.websocket: 0.1, protocols.bad_websocket: 0.1},
    "http2": {protocols.http2: 0.5, protocols.bad_http2: 0.1},
}


class Level(NamedTuple):
    descriptors: int
    threads: int
    memory: int


def level(server: Testbed) -> Level:
    process = server.process
    return Level(process.descriptors(), process.threads(), process.anonymous_bytes())


def show(server: Testbed, when: str, at: Level) -> Level:
    name = "TLS" if server.is_tls else "Plain"
    cells = name, when, at.descriptors, at.threads, f"{at.memory / MIB:.1f} MiB"
    print(f"| {' | '.join(map(str, cells))} |\n", end="", flush=True)
    return at


def load(server: Testbed, clients: Clients, seconds: float) -> tuple[Counter[str], Level]:
    """Returns the requests of each kind of client, and the highest level. Then it rests."""
    end, counts, levels = time.monotonic() + seconds, Counter[str](), []

    def repeat(client: Callable[[Testbed], int]) -> None:
        while time.monotonic() < end:
            counts[client.__name__] += client(server)
            time.sleep(clients[client])

    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(repeat, client) for client in clients]
        while not all(client.done() for client in running):
            levels.append(level(server))
            time.sleep(0.5)
            if any(client.done() and client.exception() for client in running):
                end = 0
        for client in running:
            client.result()
    time.sleep(REST)
    return counts, Level(*map(max, zip(*levels, strict=True)))


def soak(chosen: set[str], seconds: float) -> Counter[str]:
    clients = HTTP1 | {client: pause for name in chosen for client, pause in OPTIONAL[name].items()}
    warm_up = min(WARM_UP, seconds)
    with start(SETTINGS, tls="tls" in chosen) as server:
        time.sleep(0.5)  # Lets the server close the connection that found it ready.
        cold = show(server, "At the start", level(server))
        load(server, clients, warm_up)
        warm = show(server, f"At rest after {warm_up:.0f} s", level(server))
        counts, highest = load(server, clients, seconds)
        show(server, "Highest", highest)
        after = show(server, f"At rest after {seconds:.0f} s more", level(server))
    allowed = cold._replace(memory=warm.memory + MEMORY_SLACK)
    if any(found > most for found, most in zip(after, allowed, strict=True)):
        raise AssertionError("the server is not back at its level")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--without", nargs="+", choices=OPTIONAL, default=[])
    options = parser.parse_args()
    chosen = set(OPTIONAL) - set(options.without)
    mixes = [chosen - {"tls"}, *([chosen] if "tls" in chosen else [])]
    prepare()
    print("| Listener | | Descriptors | Threads | Memory |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(len(mixes)) as pool:
        soaks = [pool.submit(soak, mix, options.seconds) for mix in mixes]
    # Both failures are shown, since either server's may have caused the other's.
    if failures := [error for each in soaks if (error := each.exception())]:
        raise BaseExceptionGroup("the soak failed", failures)
    print(dict(sum((each.result() for each in soaks), Counter[str]())))


if __name__ == "__main__":
    main()
