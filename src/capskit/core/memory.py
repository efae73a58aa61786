"""How much memory this process may use."""

import contextlib
import os
import sys
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limit() -> float:
    """In bytes: the least that the machine, the container and the process's limits allow."""
    limits = [float("inf"), *_container_limits()]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
            if (soft := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                limits.append(soft)
    return min(limits)


def _container_limits() -> list[int]:
    """Of this process's control groups and those above them, in versions 2 and 1."""
    groups, limits = {Path()}, []
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # a group without a limit says "max"
                limits.append(int((_CGROUPS / file).read_text()))
    return limits
