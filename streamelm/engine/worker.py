"""What runs on a dask worker."""

import glob
import importlib.metadata
import os
import threading
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from streamelm.engine.machine import allowed_memory
from streamelm.engine.plan import Capacity, OverBudgetError, Plan
from streamelm.engine.planner import Planner
from streamelm.engine.tasks import Task
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix

MEMORY_SHARE = 0.8  # of its limit, at which a dask worker pauses


@cache
def installed_version() -> str:
    return importlib.metadata.version("streamelm")


def worker_capacity(memory: int | None, dask_worker: Any) -> Capacity:
    """The worker's own threads, and its own memory unless the user has set a budget."""
    limit = dask_worker.memory_manager.memory_limit
    budget = memory or (int(MEMORY_SHARE * limit) if limit else allowed_memory())
    return Capacity(dask_worker.state.nthreads, budget)


@cache
def _slots(address: str, count: int) -> threading.Semaphore:
    """Lets only so many of a worker's threads run a task, where memory holds no more."""
    return threading.Semaphore(count)


@dataclass(frozen=True)
class SharedTask:
    """A pass's task, sent once to each worker. One that joins later may be of any size."""

    task: Task
    planner: Planner
    memory: int | None  # the user's budget for each worker
    _plans: dict[str, Plan] = field(default_factory=dict)  # by address, as workers copy this object

    def plan_for(self, worker: Any) -> Plan:
        if worker.address in self._plans:
            return self._plans[worker.address]
        own = worker_capacity(self.memory, worker)
        capacity = replace(self.planner.capacity, cores=own.cores, memory=own.memory)
        try:
            plan = replace(self.planner, capacity=capacity).plan(self.task.data)
        except OverBudgetError as error:
            raise StreamelmError(f"The worker at {worker.address} is too small. {error}") from None
        return self._plans.setdefault(worker.address, replace(plan, partitions=[]))


def _check_visible(task: Task, rows: range) -> None:
    sink = getattr(task, "sink", None)
    places = [*task.data.locate(rows.start)[0].locations(), *([sink.shared_at] if sink else [])]
    for place in places:
        if not (place.is_url or os.path.exists(place.path) or glob.has_magic(place.path)):
            raise StreamelmError(
                f"A worker cannot see {place}; it must be on storage that all workers share."
            )


def fold(shared: SharedTask, version: str, rows: range, sent: Matrix | None) -> Any:
    """Run one partition. `sent` are its rows, if the worker cannot read them."""
    from distributed import get_worker

    if version != installed_version():
        raise StreamelmError(
            f"A worker has streamelm {installed_version()}, not {version}; install the same."
        )
    task, worker = shared.task, get_worker()
    _check_visible(task, rows)
    plan = shared.plan_for(worker)
    task = replace(
        task,
        data=task.data if sent is None else task.data.shipped(sent, rows.start),
        choice=replace(task.choice, threads=plan.threads),
        slab_rows=plan.slab_rows,
    )
    with _slots(worker.address, plan.tasks):
        return task(rows, lambda _: None)
