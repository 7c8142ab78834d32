"""A CPU quota such as a container has, in a new cgroup below this process's own."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

PERIOD_MICROS = 100_000


@dataclass(frozen=True)
class Cgroup:
    folder: Path

    @property
    def prefix(self) -> tuple[str, ...]:
        """Runs the command that follows it in the cgroup, with the same process id."""
        return "sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.folder / "cgroup.procs")

    def throttled_periods(self) -> int:
        lines = (self.folder / "cpu.stat").read_text().splitlines()
        return int(dict(line.split() for line in lines)["nr_throttled"])


@contextmanager
def quota(cpus: float) -> Iterator[Cgroup]:
    """Needs root, and under cgroup v2 a parent that hands the `cpu` controller down."""
    folder = Path(mkdtemp(prefix="lameduck-bench.", dir=_own_folder()))
    try:
        micros = round(cpus * PERIOD_MICROS)
        if (folder / "cpu.cfs_quota_us").exists():
            (folder / "cpu.cfs_period_us").write_text(str(PERIOD_MICROS))
            (folder / "cpu.cfs_quota_us").write_text(str(micros))
        elif (folder / "cpu.max").exists():
            (folder / "cpu.max").write_text(f"{micros} {PERIOD_MICROS}")
        else:
            raise OSError(f"{folder.parent} does not give its children the cpu controller")
        yield Cgroup(folder)
    finally:
        folder.rmdir()


def _own_folder() -> Path:
    """In the v1 hierarchy that has the `cpu` controller, or else in the v2 hierarchy."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {name: path for _, names, path in entries for name in names.split(",")}
    kind = ["-t", "cgroup", "-O", "cpu"] if "cpu" in paths else ["-t", "cgroup2"]
    mount = subprocess.check_output(["findmnt", "-nfo", "TARGET", *kind], text=True).strip()
    return Path(mount + paths["cpu" if "cpu" in paths else ""])
