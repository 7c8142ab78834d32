"""What a hello costs to build: time, crates and size."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from .process import children_cpu_seconds
from .programs import PEERS_CRATE

FRAMEWORKS = ("lameduck", "axum")


@dataclass(frozen=True)
class Footprint:
    name: str
    seconds: float
    cpu_seconds: float
    crates: int
    size: int


def measure(name: str) -> Footprint:
    """Counts every crate that is compiled, the framework too, but not the program itself."""
    with TemporaryDirectory() as target:
        # An empty wrapper turns off any compiler cache.
        env = {**os.environ, "CARGO_TARGET_DIR": target, "RUSTC_WRAPPER": ""}

        def run(*command: str) -> str:
            crate = PEERS_CRATE / "hello" / name
            return subprocess.check_output(command, cwd=crate, env=env, text=True)

        run("cargo", "fetch", "--quiet")
        tree = run("cargo", "tree", "--edges=normal,build", "--prefix=none").splitlines()
        crates = {tuple(line.split()[:2]) for line in tree[1:]}

        started, cpu = time.monotonic(), children_cpu_seconds()
        run("cargo", "build", "--release", "--offline", "--quiet")
        seconds, cpu = time.monotonic() - started, children_cpu_seconds() - cpu

        program = Path(target, "release", "hello")
        run("strip", str(program))
        return Footprint(name, seconds, cpu, len(crates), program.stat().st_size)
