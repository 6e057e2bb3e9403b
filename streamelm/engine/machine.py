"""What this machine or container allows."""

from contextlib import suppress
from pathlib import Path

import psutil

from streamelm.engine.plan import Capacity
from streamelm.errors import UsageError

_CONTAINER_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # control groups v2 and v1


def allowed_cores() -> int:
    """Honours an affinity mask and a container's quota."""
    from dask.system import cpu_count

    return cpu_count()


def allowed_memory() -> int:
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    groups = {""}
    with suppress(OSError):  # a batch job's limit is on its own group, or on one above it
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2])
            groups |= {str(path).lstrip("/") for path in (own, *own.parents)}
    for group in groups:
        for limit in map(Path, _CONTAINER_LIMITS):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(
                    int(Path("/sys/fs/cgroup", limit.parent, group, limit.name).read_text())
                )
    return int(0.9 * min(limits))


def parse_memory(memory: str | int) -> int:
    from dask.utils import parse_bytes

    with suppress(ValueError, OverflowError):
        if (count := parse_bytes(memory)) > 0 and any(c.isdigit() for c in str(memory)):
            return count
    raise UsageError(f"--memory must be a size such as 500MB or 2GB, not {memory!r}.")


def local_capacity(workers: int | None, memory: str | int | None) -> Capacity:
    budget = allowed_memory() if memory is None else parse_memory(memory)
    return Capacity(workers or allowed_cores(), budget)
