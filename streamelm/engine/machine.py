"""What this machine or container allows."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from streamelm.engine.plan import Capacity
from streamelm.errors import UsageError

_CGROUPS = Path("/sys/fs/cgroup")
# For control groups v2 and v1: the folder, the limit, the usage, and the prefix in memory.stat.
_CONTAINER_FILES = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_QUOTA_FILES = (("", "cpu.max"), ("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))


def _control_groups() -> set[str]:
    """A batch job's limit is on its own group, or on one above it."""
    groups = {""}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2])
            groups |= {str(path).lstrip("/") for path in (own, *own.parents)}
    return groups


def allowed_cores() -> int:
    """Honours an affinity mask and a container's quota, as dask does after 70 ms of imports."""
    counts = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    for group, (controller, *files) in itertools.product(_control_groups(), _QUOTA_FILES):
        with suppress(OSError, ValueError):  # absent, or "max"
            texts = [(_CGROUPS / controller / group / name).read_text() for name in files]
            quota, period = map(int, " ".join(texts).split())
            counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def _free_in_containers() -> Iterator[int]:
    """Other processes may share a group."""
    groups = _control_groups()
    for group, (controller, limit, usage, prefix) in itertools.product(groups, _CONTAINER_FILES):
        folder = _CGROUPS / controller / group
        with suppress(OSError, ValueError):  # absent, or "max"
            free = int((folder / limit).read_text())
            with suppress(OSError):
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = sum(
                    int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive")
                )
                free -= int((folder / usage).read_text()) - cache  # which gives way when needed
            yield free


def allowed_memory() -> int:
    """Most of what is free, and of what this process has already."""
    free = min(psutil.virtual_memory().available, *_free_in_containers(), math.inf)
    return int(0.9 * (free + psutil.Process().memory_info().rss))


def parse_memory(memory: str | int) -> int:
    from dask.utils import parse_bytes

    with suppress(ValueError, OverflowError):
        if (count := parse_bytes(memory)) > 0 and any(c.isdigit() for c in str(memory)):
            return count
    raise UsageError(f"`--memory` must be a size such as 500MB or 2GB, not {memory!r}.")


def local_capacity(workers: int | None, memory: str | int | None) -> Capacity:
    budget = allowed_memory() if memory is None else parse_memory(memory)
    return Capacity(workers or allowed_cores(), budget)
