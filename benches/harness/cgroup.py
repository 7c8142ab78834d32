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
        """Runs the command that follows it in the cgroup, with the same process id.

        As in a container, the command has namespaces of its own and sees only that cgroup.
        """
        kind, mount = _hierarchy()
        join = "sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.folder / "cgroup.procs")
        remount = f'umount "$0" && mount {kind} cgroup "$0" && exec "$@"'
        return *join, "unshare", "--cgroup", "--mount", "sh", "-c", remount, mount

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
    paths = _own_paths()
    return Path(_hierarchy()[1] + paths["cpu" if "cpu" in paths else ""])


def _hierarchy() -> tuple[str, str]:
    """The options of `mount` and the mount point: v1's `cpu` hierarchy, or else the v2 one."""
    is_v1 = "cpu" in _own_paths()
    query = ["-t", "cgroup", "-O", "cpu"] if is_v1 else ["-t", "cgroup2"]
    found = subprocess.check_output(
        ["findmnt", "-nfo", "FSTYPE,FS-OPTIONS,TARGET", *query], text=True
    )
    kind, options, mount = found.split()
    return f"-t {kind} -o {options}", mount


def _own_paths() -> dict[str, str]:
    """This process's cgroup for each controller. That of the v2 hierarchy has an empty name."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name: path for _, names, path in entries for name in names.split(",")}
