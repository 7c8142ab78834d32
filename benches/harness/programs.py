"""The programs that are run. Each is built on first use, unless a variable names a prebuilt one."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from .model import OUTPUT, ROOT

PEERS_CRATE = ROOT / "benches" / "peers"
FEATURES = "metrics,web,tls,websocket,http2"


@cache
def full_testbed() -> Path:
    """The testbed with `FEATURES`."""
    return _prebuilt("BENCH_TESTBED") or _build_testbed("testbed-full", FEATURES)


@cache
def plain_testbed() -> Path:
    """The testbed with no features. If only the other one is prebuilt, it stands in."""
    prebuilt = _prebuilt("BENCH_PLAIN_TESTBED") or _prebuilt("BENCH_TESTBED")
    return prebuilt or _build_testbed("testbed-plain", "")


def peer(name: str) -> Path:
    """A server or a client from `benches/peers`."""
    return _peers() / name


def require(tool: str, package: str) -> str:
    found = shutil.which(tool) or shutil.which(tool, path="/usr/sbin")
    return found or sys.exit(f"{tool} is not on PATH; on Debian, run `apt-get install {package}`")


@cache
def _peers() -> Path:
    return _prebuilt("BENCH_PEERS") or _build(PEERS_CRATE, "--locked").parent


def _prebuilt(variable: str) -> Path | None:
    if not (value := os.environ.get(variable)):
        return None
    if not Path(value).exists():
        sys.exit(f"{variable} is {value}, which does not exist")
    return Path(value).resolve()


def _build_testbed(name: str, features: str) -> Path:
    """Returns a copy, since a build with other features overwrites the original."""
    built = _build(ROOT, "--example", "testbed", "--features", features)
    (OUTPUT / name).unlink(missing_ok=True)
    return Path(shutil.copy(built, OUTPUT / name))


def _build(crate: Path, *args: str) -> Path:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *args]
    messages = map(json.loads, subprocess.check_output(command, cwd=crate).splitlines())
    return Path(next(filter(None, (message.get("executable") for message in messages))))
