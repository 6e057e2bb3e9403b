"""Run a pass on a dask.distributed cluster."""

import dataclasses
import itertools
import logging
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cache
from typing import Any

from streamelm.engine.local import Deliver
from streamelm.engine.machine import allowed_memory, parse_memory
from streamelm.engine.plan import Capacity, Plan
from streamelm.engine.sums import Sums, merged
from streamelm.engine.tasks import Task, Tick
from streamelm.errors import MissingFileError, StreamelmError
from streamelm.io.locations import is_url, reason
from streamelm.io.source import Elsewhere, Source

CONNECT_SECONDS = 5
FIRST_WORKER_SECONDS = 5
WORKERLESS_SECONDS = 20  # in mid-run, where a lost worker may be restarting
PARTITION_SECONDS = 4.0  # longer than on one machine, since each result crosses the network
SENT_PARTITION_BYTES = 128 << 20
GROUPS_IN_FLIGHT = 3
FAN_IN = 4

logger = logging.getLogger("streamelm")


def callers_client() -> Any:
    """The caller's Client, if there is one. Inside a worker's task there is none to use."""
    if "distributed" not in sys.modules:
        return None
    import distributed

    try:
        distributed.get_worker()
    except ValueError:
        try:
            return distributed.Client.current()
        except ValueError:
            pass
    return None


def connect(scheduler: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise StreamelmError(
            'A cluster needs dask.distributed: pip install "streamelm[cluster]".'
        ) from None
    is_file = not is_url(scheduler) and (os.path.exists(scheduler) or ":" not in scheduler)
    if is_file and not os.path.isfile(scheduler):
        raise MissingFileError(f"The scheduler file {scheduler} does not exist.")
    place = {"scheduler_file" if is_file else "address": scheduler}
    try:
        return distributed.Client(**place, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise StreamelmError(
            f"The scheduler at {scheduler} cannot be reached ({reason(error)}); check that it is "
            "running."
        ) from None


@cache
def _version() -> str:
    import importlib.metadata

    return importlib.metadata.version("streamelm")


@cache
def _slots(count: int) -> threading.Semaphore:
    """Lets only so many of a worker's threads run a task, where memory holds no more."""
    return threading.Semaphore(count)


def _fold(task: Any, version: str, slots: int, rows: range, sent: Any = None) -> Sums:
    if version != _version():
        raise StreamelmError(
            f"A worker has streamelm {_version()}, not {version}; install the same."
        )
    if sent is not None:
        task = dataclasses.replace(task, source=task.source.holding(sent, rows.start))
    with _slots(slots):
        return task(rows, lambda _: None)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client

    def _is_growing(self) -> bool:
        """Whether the caller's cluster object has asked for workers, or will when there is work."""
        cluster = self.client.cluster
        return bool(getattr(cluster, "plan", None) or getattr(cluster, "_adaptive", None))

    def _wait_for_workers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.client.nthreads() and not self._is_growing():
            if time.monotonic() > deadline:
                raise StreamelmError("The cluster has no workers; start some with `dask worker`.")
            time.sleep(0.1)

    def capacity(self, memory: str | int | None) -> Capacity:
        """Sized by the smallest worker, once all have shown the same streamelm."""
        import importlib.metadata

        self._wait_for_workers(FIRST_WORKER_SECONDS)
        versions = self.client.run(importlib.metadata.version, "streamelm", on_error="return")
        for address, version in versions.items():
            if isinstance(version, ImportError) or (
                isinstance(version, str) and version != _version()
            ):
                held = f"streamelm {version}" if isinstance(version, str) else "no streamelm"
                raise StreamelmError(
                    f"The worker at {address} has {held}; install {_version()} there."
                )
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            logger.info("Waiting for the cluster's first worker.")
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        if memory is not None:
            budget = parse_memory(memory)
        else:  # a dask worker pauses at 80% of its limit
            budget = int(0.8 * min(limits)) if limits else allowed_memory()
        cores = max((worker["nthreads"] for worker in workers), default=1)
        machines = max(1, round(sum(worker["nthreads"] for worker in workers) / cores))
        return Capacity(cores, budget, machines, PARTITION_SECONDS)

    def least(self, function: Callable[[], int]) -> int:
        """The least that `function` gives on any worker."""
        return min(self.client.run(function).values())

    def _submit(
        self, shared: Any, source: Source, plan: Plan, group: list[tuple[str, range]], rank: int
    ) -> Any:
        """One task for each (worker, partition) of `group`, and the tree that merges their sums."""
        options = {"pure": False, "priority": -rank}
        folds = []
        for worker, rows in group:
            # Left alone, dask piles the tasks on whichever worker holds the encoder.
            place = {"workers": [worker], "allow_other_workers": True} if worker else {}
            sent = None
            if not source.is_shared:
                sent = source.lazy_rows(rows.start, rows.stop)
                if hasattr(sent, "dask"):
                    sent, place = self.client.compute(sent, priority=-rank), {}
            arguments = shared, _version(), plan.tasks, rows, sent
            folds.append(self.client.submit(_fold, *arguments, **options, **place))
        level = folds
        while len(level) > 1:
            level = [
                self.client.submit(merged, *level[i : i + FAN_IN], **options)
                for i in range(0, len(level), FAN_IN)
            ]
        return level[0], {fold: len(rows) for fold, (_, rows) in zip(folds, group, strict=True)}

    def run(self, task: Task, plan: Plan, deliver: Deliver, tick: Tick) -> None:
        """Groups of partitions, one for each core, are merged on the workers and added up here.

        A lost worker therefore costs only the groups in flight, and the graph stays small.
        """
        import dask

        source, waiting = task.source, iter(plan.partitions)
        if not source.is_shared:
            task = dataclasses.replace(task, source=Elsewhere(source))
        flying: deque[tuple[range, Any]] = deque()
        unfinished: dict[Any, int] = {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a node of the graph, unlike scattered data, it outlives the worker that holds it.
            shared = self.client.compute(dask.delayed(task, traverse=False, pure=False))
            try:
                for rank in itertools.count():
                    threads = self.client.nthreads() or {"": 1}
                    cores = [worker for worker, count in threads.items() for _ in range(count)]
                    if group := list(zip(cores, waiting, strict=False)):
                        root, folds = self._submit(shared, source, plan, group, rank)
                        flying.append((range(group[0][1].start, group[-1][1].stop), root))
                        unfinished |= folds
                        del root, folds  # a future that is held keeps its sums on the worker
                    if not flying:
                        return
                    if not group or len(flying) == GROUPS_IN_FLIGHT:
                        deliver(flying[0][0], self._result(flying[0][1], unfinished, tick))
                        flying.popleft()
            finally:
                if flying and self.client.status == "running":
                    self.client.cancel([*unfinished, *(root for _, root in flying)])

    def _result(self, root: Any, unfinished: dict[Any, int], tick: Tick) -> Sums:
        """Wait for `root`, and report each partition that ends meanwhile."""
        from distributed import KilledWorker

        try:
            while not root.done():
                try:
                    root.exception(timeout=0.25)
                except TimeoutError:
                    self._wait_for_workers(WORKERLESS_SECONDS)
                for future in [future for future in unfinished if future.done()]:
                    tick(unfinished.pop(future))
            return root.result()
        except KilledWorker:
            raise StreamelmError(
                "Several workers died on the same rows, most likely for lack of memory; give them "
                "more, or lower --memory."
            ) from None
        except ImportError as error:
            raise StreamelmError(f"A worker lacks a package ({error}); install it there.") from None
        except (CancelledError, OSError) as error:
            if self.client.status == "running" and isinstance(error, OSError):
                raise
            raise StreamelmError(f"The scheduler was lost ({reason(error)}); run again.") from None
