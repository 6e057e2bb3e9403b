"""The executor for a dask.distributed cluster."""

import dataclasses
import glob
import importlib.metadata
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from streamelm.data.locations import Location, is_url
from streamelm.engine.executors import Round, Submit
from streamelm.engine.machine import allowed_memory, parse_memory
from streamelm.engine.plan import Capacity
from streamelm.engine.sums import merged
from streamelm.engine.tasks import Task, Tick
from streamelm.errors import MissingFileError, StreamelmError, reason, require
from streamelm.matrices import Matrix

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 5
FIRST_WORKER_SECONDS = 5
WORKERLESS_SECONDS = 20  # in mid-run, where a lost worker may be restarting
PARTITION_SECONDS = 4.0  # longer than on one machine, since each result crosses the network
SENT_PARTITION_BYTES = 128 << 20
ROUNDS_IN_FLIGHT = 3
FAN_IN = 4

logger = logging.getLogger("streamelm")


def callers_client() -> "Client | None":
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


def connect(scheduler: str) -> "Client":
    distributed = require("distributed", "cluster", "A cluster")
    is_file = not is_url(scheduler) and (os.path.exists(scheduler) or ":" not in scheduler)
    if is_file and not os.path.isfile(scheduler):
        raise MissingFileError(f"The scheduler file {scheduler} does not exist.")
    name = Location.parse(scheduler)
    place = {"scheduler_file" if is_file else "address": scheduler}
    try:
        return distributed.Client(**place, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise StreamelmError(
            f"The scheduler at {name} cannot be reached ({reason(error)}); check that it is running."
        ) from None


@cache
def _version() -> str:
    return importlib.metadata.version("streamelm")


@cache
def _slots(count: int) -> threading.Semaphore:
    """Lets only so many of a worker's threads run a task, where memory holds no more."""
    return threading.Semaphore(count)


def _check_visible(task: Task, rows: range) -> None:
    sink = getattr(task, "sink", None)
    places = [*task.data.locate(rows.start)[0].locations(), *([sink.shared_at] if sink else [])]
    for place in places:
        if not (place.is_url or os.path.exists(place.path) or glob.has_magic(place.path)):
            raise StreamelmError(
                f"A worker cannot see {place}; it must be on storage that all workers share."
            )


def _fold(task: Task, version: str, slots: int, rows: range, sent: "Matrix | None") -> Any:
    if version != _version():
        raise StreamelmError(
            f"A worker has streamelm {_version()}, not {version}; install the same."
        )
    _check_visible(task, rows)
    if sent is not None:
        task = dataclasses.replace(task, data=task.data.shipped(sent, rows.start))
    with _slots(slots):
        return task(rows, lambda _: None)


class Cluster:
    def __init__(self, client: "Client") -> None:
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

    def cores(self) -> list[str]:
        """A worker's address for each thread that is there now."""
        threads = self.client.nthreads() or {"": 1}
        return [worker for worker, count in threads.items() for _ in range(count)]

    @contextmanager
    def executor(self, task: Task, slots: int, tick: Tick, *, merges: bool) -> Iterator[Submit]:
        """With `merges`, a round has a partition for each core, and the workers merge their sums.

        A lost worker therefore costs only the rounds in flight, and the graph stays small.
        """
        import dask

        client, source = self.client, task.data.source
        if not source.storage.is_shared:
            task = dataclasses.replace(task, data=task.data.shipped())
        lazy = source.lazy()
        unfinished: dict[Future, int] = {}
        roots: set[Future] = set()

        def fold(worker: str, rows: range) -> "Future":
            # Left alone, dask piles the tasks on whichever worker holds the encoder.
            place = {"workers": [worker], "allow_other_workers": True} if worker else {}
            sent = None
            if lazy is not None:
                sent = client.compute(lazy[rows.start : rows.stop], priority=-rows.start)
                place = {}
            elif not source.storage.is_shared:
                sent = source.read(rows.start, rows.stop)
            arguments = shared, _version(), slots, rows, sent
            future = client.submit(_fold, *arguments, pure=False, priority=-rows.start, **place)
            unfinished[future] = len(rows)
            return future

        def result(root: "Future") -> Any:
            total = self._wait_for(root, unfinished, tick)
            roots.discard(root)  # a future that is held keeps its sums on the worker
            return total

        def submit(waiting: Iterator[range]) -> Round | None:
            cores = self.cores()
            cores = cores if merges else [cores[len(roots) % len(cores)]]
            group = list(zip(cores, waiting, strict=False))
            if not group:
                return None
            rows = range(group[0][1].start, group[-1][1].stop)
            level = [fold(*pair) for pair in group]
            while len(level) > 1:
                level = [
                    client.submit(merged, *level[i : i + FAN_IN], pure=False, priority=-rows.start)
                    for i in range(0, len(level), FAN_IN)
                ]
            roots.add(level[0])
            return Round(rows, partial(result, level[0]))

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a node of the graph, unlike scattered data, it outlives the worker that holds it.
            shared = client.compute(dask.delayed(task, traverse=False, pure=False))
            try:
                yield submit
            finally:
                if roots and client.status == "running":
                    client.cancel([*unfinished, *roots])

    def _wait_for(self, root: "Future", unfinished: "dict[Future, int]", tick: Tick) -> Any:
        """Wait for `root`, and report each partition that ends meanwhile."""
        from distributed import KilledWorker

        try:
            while True:
                for future in [future for future in unfinished if future.done()]:
                    tick(unfinished.pop(future))
                if root.done():
                    return root.result()
                try:
                    root.exception(timeout=0.25)
                except TimeoutError:
                    self._wait_for_workers(WORKERLESS_SECONDS)
        except KilledWorker:
            raise StreamelmError(
                "Several workers died on the same rows, most likely for lack of memory; give them "
                "more, or lower `--memory`."
            ) from None
        except ImportError as error:
            raise StreamelmError(f"A worker lacks a package ({error}); install it there.") from None
        except (CancelledError, OSError) as error:
            if self.client.status == "running" and isinstance(error, OSError):
                raise
            raise StreamelmError(f"The scheduler was lost ({reason(error)}); run again.") from None
