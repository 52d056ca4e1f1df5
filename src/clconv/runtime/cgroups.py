"""The CPU quota that Linux's control groups set for this process, as `docker run --cpus` and Kubernetes do."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpu_quota(process: Path = Path("/proc/self")) -> float:
    """How many cores' worth of time the process may use: the least of its group's and their ancestors', or infinity."""
    try:
        return min(map(_quota_of, _cpu_groups(process)), default=math.inf)
    except (OSError, ValueError):  # not Linux, or a sandbox's imitation of it
        return math.inf


def _cpu_groups(process: Path) -> Iterator[Path]:
    """The folders of the groups that the process is in, in version 1's `cpu` hierarchy and in version 2's."""
    paths = {}
    for line in (process / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (process / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, file_system = line.partition(" - ")
        kind = file_system.partition(" ")[0]
        if kind == "cgroup2" or "cpu" in file_system.rpartition(" ")[2].split(","):
            # A container may see only the part of the hierarchy below its own group.
            root, folder = mount.split()[3:5]
            if kind in paths and paths[kind].is_relative_to(root):
                own = paths[kind].relative_to(root)
                yield from (Path(folder, group) for group in (own, *own.parents))


def _quota_of(group: Path) -> float:
    """Without a limit, version 2 gives "max" and version 1 gives -1."""
    for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (group / name).read_text().split())
            if quota > 0 and period > 0:
                return quota / period
    return math.inf
