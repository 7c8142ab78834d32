"""Redis and PostgreSQL, started for one sample so that their CPU time is not other load."""

import atexit
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .client import HELLO, HOST, Exchange
from .model import Failure
from .process import LOG, START_TIMEOUT, free_ports
from .programs import require

REDIS = Exchange("/redis", HELLO.expected)
POSTGRES = Exchange("/postgres", b'{"id":4711,"name":"item 4711","cents":711}')

ITEMS = (
    "CREATE TABLE items (id int PRIMARY KEY, name text NOT NULL, cents int NOT NULL);\n"
    "INSERT INTO items SELECT i, 'item ' || i, i % 1000 FROM generate_series(1, 10000) i;\n"
)
# PostgreSQL refuses to run as root.
POSTGRES_USER = "nobody" if os.geteuid() == 0 else None


@contextmanager
def redis() -> Iterator[Mapping[str, str]]:
    """Yields the variable that names the server."""
    port = str(free_ports()[0])
    server = [require("redis-server", "redis-server"), "--bind", HOST, "--port", port, "--save", ""]
    store = [
        require("redis-cli", "redis-server"),
        "-p",
        port,
        "set",
        "greeting",
        REDIS.expected.decode(),
    ]
    with _running(server, store, None):
        yield {"BENCH_REDIS": f"{HOST}:{port}"}


@contextmanager
def postgres() -> Iterator[Mapping[str, str]]:
    """Yields the variable that names the server."""
    port = str(free_ports()[0])
    server = [_postgres_program("postgres"), "-D", _cluster(), "-h", HOST, "-p", port, "-k", ""]
    is_ready = [_postgres_program("pg_isready"), "-h", HOST, "-p", port]
    with _running(server, is_ready, POSTGRES_USER):
        yield {"BENCH_POSTGRES": f"host={HOST} port={port} user=bench dbname=postgres"}


@contextmanager
def _running(server: list[str], first_call: list[str], user: str | None) -> Iterator[None]:
    """Yields once `first_call` has succeeded."""
    with LOG.open("a") as log:
        child = subprocess.Popen(server, stdout=log, stderr=log, user=user, cwd="/")
    try:
        deadline = time.monotonic() + START_TIMEOUT
        while subprocess.run(first_call, capture_output=True, check=False).returncode:
            if child.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{Path(server[0]).name} did not start; see {LOG}")
            time.sleep(0.02)
        yield
    finally:
        child.send_signal(signal.SIGINT)  # Both take it for a quick shutdown.
        child.wait()


@cache
def _cluster() -> str:
    """A data folder with the table `items`."""
    folder = tempfile.mkdtemp(prefix="lameduck-bench-")
    atexit.register(shutil.rmtree, folder)
    if POSTGRES_USER:
        shutil.chown(folder, POSTGRES_USER)
    for command, text in (
        ([_postgres_program("initdb"), "-D", folder, "-U", "bench", "-A", "trust", "-N"], ""),
        ([_postgres_program("postgres"), "--single", "-D", folder, "postgres"], ITEMS),
    ):
        subprocess.run(
            command,
            input=text.encode(),
            capture_output=True,
            check=True,
            user=POSTGRES_USER,
            cwd="/",
        )
    return folder


def _postgres_program(name: str) -> str:
    """Debian keeps them off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found[-1]) if found else require(name, "postgresql")
