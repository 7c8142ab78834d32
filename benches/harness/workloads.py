"""Every workload: what it sends, and which servers take part."""

import resource
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from . import backends
from .client import HELLO, Connection, Exchange
from .fixtures import FILE, FILE_NAME, STATIC_ENV, TLS_ENV
from .idle import Drain, Idle
from .instructions import VALGRIND, Instructions
from .latency import MIX_RATE, WAITING, Mix, probes_while_blocked
from .model import Load, Sample
from .process import Running
from .ratios import BEST_PEER
from .servers import (
    ASYNC_DRIVER,
    BACKENDS,
    BLOCKING,
    FULL,
    HTTP2,
    LAMEDUCK,
    LIMIT,
    MAY,
    METRICS,
    NGINX,
    NO_WAITS,
    PEERS,
    RUSTLS,
    THREADS,
    TOWER,
    WEBSOCKET,
    WORKERS,
)
from .throughput import H2load, Throughput, WebSocketEcho

ECHOED = bytes(range(256)) * 16
MIB = 1 << 20
LARGE = Exchange(f"/bytes?n={MIB}", b"x" * MIB)
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
# With `Host`, these are the 14 fields of a browser's request that has passed a proxy.
BROWSER = Exchange(
    "/agent",
    AGENT.encode(),
    fields=(
        f"User-Agent: {AGENT}",
        "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
        "Accept-Language: en-US,en;q=0.5",
        "Accept-Encoding: gzip, deflate, br, zstd",
        "Referer: https://example.com/orders",
        "Cookie: session=0123456789abcdef0123456789abcdef; theme=dark",
        "Upgrade-Insecure-Requests: 1",
        "Sec-Fetch-Dest: document",
        "Sec-Fetch-Mode: navigate",
        "Sec-Fetch-Site: same-origin",
        "X-Forwarded-For: 203.0.113.7",
        "X-Forwarded-Proto: https",
        "X-Request-Id: 5f0c1d3e9a7b4c2d8e6f0a1b2c3d4e5f",
    ),
)

_, DESCRIPTORS = resource.getrlimit(resource.RLIMIT_NOFILE)
# lameduck gives three quarters of its descriptors to connections.
MANY = 100_000 if DESCRIPTORS >= 140_000 else 10_000
# tiny_http needs two descriptors for each connection, and exits when it has none left.
HOLD_10_000 = tuple(peer for peer in PEERS if peer != "tiny_http" or DESCRIPTORS > 20_100)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    measure: Callable[[Running, Load], Sample]
    servers: tuple[str, ...] = (LAMEDUCK, *PEERS)
    env: Mapping[str, str] = field(default_factory=dict)
    # It runs during each sample, and gives the server more variables.
    backend: Callable[[], AbstractContextManager[Mapping[str, str]]] = lambda: nullcontext({})
    # The command that the server runs under.
    wrapper: tuple[str, ...] = ()

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The ratios to report: the first server's figures, divided by those of the others."""
        own, *others = self.servers
        best = [BEST_PEER] if set(others) & set(PEERS) else []
        named = [name for name in others if name == "hyper" or name not in PEERS]
        return [(own, rival) for rival in best + named]


ON_BACKEND = (BACKENDS, "hyper", "actix-web", THREADS)

BLOCKING_HANDLERS = (
    Workload(
        "redis",
        "A round trip to Redis, 64 connections",
        Throughput(backends.REDIS),
        ON_BACKEND,
        backend=backends.redis,
    ),
    Workload(
        "redis-1",
        "The same, one connection",
        Throughput(backends.REDIS, connections=1),
        ON_BACKEND,
        backend=backends.redis,
    ),
    Workload(
        "postgres",
        "A row from PostgreSQL as JSON, 64 connections",
        Throughput(backends.POSTGRES),
        (*ON_BACKEND, ASYNC_DRIVER),
        backend=backends.postgres,
    ),
    Workload(
        "sleep",
        f"A handler that blocks 5 ms, {WORKERS} connections",
        Throughput(Exchange("/sleep?ms=5", b"slept"), connections=WORKERS),
        (LAMEDUCK, *PEERS, THREADS),
    ),
    Workload(
        "spin",
        "A handler that computes for 25 µs",
        Throughput(Exchange("/spin?us=25", b"spun")),
        (LAMEDUCK, *PEERS, THREADS),
    ),
)


def _count(name: str, title: str, measure: Instructions, *peers: str) -> Workload:
    env = {"LAMEDUCK_LOOPS": "1"}
    return Workload(f"count-{name}", title, measure, (LAMEDUCK, *peers), env, wrapper=VALGRIND)


INSTRUCTIONS = (
    _count("hello", "Hello", Instructions(HELLO), "hyper", MAY),
    _count("pipelined", "Pipelined 16 deep", Instructions(HELLO, depth=16), "hyper", MAY),
    _count("fields", "14 fields, of which one is read", Instructions(BROWSER), "hyper", MAY),
    _count(
        "sleep", "A handler that blocks", Instructions(Exchange("/sleep?ms=1", b"slept")), "hyper"
    ),
)

HTTP1 = (
    Workload(
        "hello",
        "Hello, 64 connections",
        Throughput(HELLO),
        (LAMEDUCK, *PEERS, MAY, BLOCKING, LIMIT),
    ),
    Workload(
        "hello-1000",
        "Hello, 1,000 connections",
        Throughput(HELLO, connections=1000),
        (LAMEDUCK, *PEERS, MAY, BLOCKING, LIMIT),
    ),
    Workload(
        "pipelined", "Pipelined 16 deep", Throughput(HELLO, depth=16), (LAMEDUCK, *PEERS, MAY)
    ),
    Workload("echo", "A 4 KiB echo", Throughput(Exchange("/echo", ECHOED, body=ECHOED))),
    Workload("connect", "A new connection per request", Throughput(replace(HELLO, close=True))),
    Workload("large", "A 1 MiB response", Throughput(LARGE)),
)

CONNECTIONS = (
    Workload("mix-quick", f"{MIX_RATE:,} quick requests a second", Mix(0), (LAMEDUCK,)),
    Workload("mix-slow", "The same, with 1% that block 50 ms", Mix(1), (LAMEDUCK,)),
    Workload(
        "probe",
        f"Probes, with every worker blocked and {WAITING} requests waiting",
        probes_while_blocked,
        (LAMEDUCK,),
        # A number that is set leaves no reserve, so one route can block every worker.
        {"LAMEDUCK_WORKERS": str(WORKERS)},
    ),
    Workload(
        "idle", "10,000 idle connections, each used once", Idle(10_000), (LAMEDUCK, *HOLD_10_000)
    ),
    Workload(
        "drain-few",
        f"Draining {MANY // 10:,} connections",
        Drain(MANY // 10),
        (LAMEDUCK,),
        NO_WAITS,
    ),
    Workload("drain-many", f"Draining {MANY:,} connections", Drain(MANY), (LAMEDUCK,), NO_WAITS),
)

PROTOCOLS = (
    Workload(
        "features", "Hello, with the features on and off", Throughput(HELLO), (FULL, LAMEDUCK)
    ),
    Workload("metrics", "Hello, with metrics counted and not", Throughput(HELLO), (METRICS, FULL)),
    Workload("tls", "Hello over TLS", H2load(HELLO, http1=True), (FULL, RUSTLS), TLS_ENV),
    Workload(
        "tls-large", "A 1 MiB response over TLS", H2load(LARGE, http1=True), (FULL, RUSTLS), TLS_ENV
    ),
    Workload("tls-idle", "1,000 idle TLS connections", Idle(1000), (FULL, RUSTLS), TLS_ENV),
    Workload("http2", "Hello over HTTP/2, 64 connections", H2load(HELLO), (FULL, HTTP2)),
    Workload(
        "http2-streams",
        "The same, 8 connections of 16 streams",
        H2load(HELLO, 8, 16),
        (FULL, HTTP2),
    ),
    Workload(
        "http2-idle",
        "2,000 idle HTTP/2 connections",
        Idle(2000, Connection.use_http2),
        (FULL, HTTP2),
    ),
    Workload("websocket", "A 64-byte echo, 64 WebSockets", WebSocketEcho(64), (FULL, WEBSOCKET)),
    Workload(
        "websocket-idle",
        "10,000 idle WebSockets",
        Idle(10_000, Connection.use_websocket),
        (FULL, WEBSOCKET),
    ),
)

FILES = (
    Workload(
        "static",
        "A 1 MiB static file",
        Throughput(Exchange(f"/static/{FILE_NAME}", FILE)),
        (FULL, NGINX, TOWER),
        STATIC_ENV,
    ),
)

SUITES = {
    "blocking": BLOCKING_HANDLERS,
    "instructions": INSTRUCTIONS,
    "http1": HTTP1,
    "connections": CONNECTIONS,
    "protocols": PROTOCOLS,
    "files": FILES,
}
WORKLOADS = tuple(workload for suite in SUITES.values() for workload in suite)
