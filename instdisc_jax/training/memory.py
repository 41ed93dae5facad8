"""How much memory this process may use."""

import contextlib
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_bytes() -> int:
    """Returns the machine's memory, or the limit of its container or Slurm job if that is less."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # It is missing, or says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> list[Path]:
    """Returns those of our control groups and all above them. A container sees only the top one."""
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        groups = [group, *group.parents]
        if not controllers:  # Version 2.
            files += [_GROUPS / x / "memory.max" for x in groups]
        elif "memory" in controllers.split(","):
            files += [_GROUPS / "memory" / x / "memory.limit_in_bytes" for x in groups]
    return files
