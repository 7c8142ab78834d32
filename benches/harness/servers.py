"""The servers, and the settings of each for a workload."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import programs, tuning
from .model import CONFIG, OUTPUT, Server

LAMEDUCK = "lameduck"
FULL = "lameduck+features"
METRICS = "lameduck+metrics"
# This one is in `benches/peers`, with the clients of the backends.
BACKENDS = "lameduck+backends"
TESTBEDS = (LAMEDUCK, FULL, METRICS, BACKENDS)

# A name is that of a program in `benches/peers`, and then its argument after a plus sign.
PEERS = ("hyper", "actix-web", "axum", "tiny_http")
BLOCKING = "hyper+spawn_blocking"
RUSTLS = "hyper+rustls"
HTTP2 = "hyper+http2"
WEBSOCKET = "axum+websocket"
TOWER = "axum+tower-http"
ASYNC_DRIVER = "axum+tokio-postgres"
MAY = "may_minihttp"
LIMIT = "limit"
THREADS = "threads"
NGINX = "nginx"
NAMES = (
    *TESTBEDS,
    *PEERS,
    BLOCKING,
    RUSTLS,
    HTTP2,
    WEBSOCKET,
    TOWER,
    ASYNC_DRIVER,
    MAY,
    LIMIT,
    THREADS,
    NGINX,
)

WORKERS = 256
NO_WAITS = {f"LAMEDUCK_DRAIN_{wait}": "0" for wait in ("MIN", "QUIET", "IDLE")}


def testbeds(name: str, env: Mapping[str, str], variants: Iterable[str]) -> list[Server]:
    """One testbed for each variant, which is any number of `NAME=value` between commas."""
    if name == BACKENDS:
        program = programs.peer("lameduck")
    else:
        program = programs.plain_testbed() if name == LAMEDUCK else programs.full_testbed()
    workers = os.environ.get("LAMEDUCK_WORKERS")
    base = {**({"LAMEDUCK_WORKERS": workers} if workers else {}), **env}
    command, has_admin = (str(program),), name == METRICS
    return [
        Server(name, command, base | _variables("LAMEDUCK_", variant), variant, has_admin)
        for variant in variants
    ]


def peers(name: str, env: Mapping[str, str], workload: str, *, tune: bool) -> list[Server]:
    """The peer with its best settings for the workload; with every candidate until it is tuned."""
    if name == NGINX:
        nginx = programs.require("nginx", "nginx")
        config = Path(__file__).with_name("nginx.conf").read_text()
        command = (nginx, "-e", "stderr", "-p", str(OUTPUT), "-c", str(CONFIG))
        return [Server(name, command, {}, config=config)]
    best = [] if tune else tuning.best(name, workload)
    return [peer(name, env, v) for v in best or tuning.candidates(name, workload, WORKERS)]


def peer(name: str, env: Mapping[str, str], variant: str) -> Server:
    program, *mode = name.split("+")
    env = {"PEER_WORKERS": str(WORKERS), **env, **_variables("PEER_", variant)}
    return Server(name, (str(programs.peer(program)), *mode), env, variant)


def _variables(prefix: str, variant: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in variant.split(",") if pair)
    return {prefix + name.strip().upper().removeprefix(prefix): value for name, _, value in pairs}
