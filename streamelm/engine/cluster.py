"""The executor for a dask.distributed cluster."""

import asyncio
import dataclasses
import importlib.metadata
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from streamelm.data.locations import Location, is_url
from streamelm.engine.arrivals import Arrivals
from streamelm.engine.executors import Round, Submit
from streamelm.engine.machine import parse_memory
from streamelm.engine.plan import Capacity
from streamelm.engine.planner import Planner
from streamelm.engine.sums import merged
from streamelm.engine.tasks import Task, Tick
from streamelm.engine.worker import SharedTask, fold, installed_version, worker_capacity
from streamelm.errors import MissingFileError, StreamelmError, reason, require

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 5
PARTITION_SECONDS = 4.0  # longer than on one machine, since each result crosses the network
SENT_PARTITION_BYTES = 128 << 20
ROUNDS_IN_FLIGHT = 3
FAN_IN = 4
TRIES = 3  # of a question to all workers


def callers_client() -> Client | None:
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


def connect(scheduler: str) -> Client:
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


class Cluster:
    """`memory` is the budget of each worker; by default each has its own."""

    def __init__(self, client: Client, memory: str | int | None = None) -> None:
        self.client = client
        self._memory = None if memory is None else parse_memory(memory)
        self._arrivals = Arrivals(client)
        self._demand: Future | None = None

    def close(self) -> None:
        if self._demand:
            self._demand.release()

    @contextmanager
    def _explaining_loss(self) -> Iterator[None]:
        """Every request fails in a way of its own once the scheduler is gone."""
        from distributed.comm import CommClosedError

        try:
            yield
        except StreamelmError:
            raise
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | CommClosedError)
            if self.client.status == "running" and not is_cut_off:
                raise
            raise StreamelmError(f"The scheduler was lost ({reason(error)}); run again.") from None

    def _on_each_worker(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """What `function` gives or raises on each worker, once there is one."""
        with self._explaining_loss():
            # An adaptive cluster asks for a worker only while a task waits, and keeps one that holds
            # a result. Without that, the job would go back into the queue between its passes.
            self._demand = self._demand or self.client.submit(int, pure=False)
            for _ in range(TRIES):
                self._arrivals.wait()
                answers = self.client.run(function, *args, on_error="return")
                # The connection to a worker that has just left fails.
                reached = {at: got for at, got in answers.items() if not isinstance(got, OSError)}
                if reached:
                    return reached
        raise StreamelmError("The scheduler cannot reach its workers; check their network.")

    def _gather(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        answers = list(self._on_each_worker(function, *args).values())
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def _check_versions(self) -> None:
        wanted = installed_version()
        for at, version in self._on_each_worker(importlib.metadata.version, "streamelm").items():
            if version != wanted:
                held = f"streamelm {version}" if isinstance(version, str) else "no streamelm"
                raise StreamelmError(f"The worker at {at} has {held}; install {wanted} there.")

    def capacity(self) -> Capacity:
        """Waits for the first worker. Partitions are cut for all that are there or planned."""
        self._check_versions()
        workers = self._gather(worker_capacity, self._memory)
        cores = max(worker.cores for worker in workers)
        present = round(sum(worker.cores for worker in workers) / cores)
        machines = max(present, self._arrivals.n_planned())
        memory = min(worker.memory for worker in workers)
        return Capacity(cores, memory, machines, PARTITION_SECONDS)

    def least(self, function: Callable[[], int]) -> int:
        """The least that `function` gives on any worker."""
        return min(self._gather(function))

    def cores(self) -> list[str]:
        """A worker's address for each thread that is there now."""
        threads = self.client.nthreads() or {"": 1}
        return [worker for worker, count in threads.items() for _ in range(count)]

    def window(self, *, merges: bool) -> int:
        """The rounds to keep under way. Without `merges`, that follows the workers as they come."""
        return ROUNDS_IN_FLIGHT if merges else len(self.cores()) + 1

    @contextmanager
    def executor(
        self, task: Task, planner: Planner, tick: Tick, *, merges: bool
    ) -> Iterator[Submit]:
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
        turns = itertools.count()

        def start(worker: str, rows: range) -> Future:
            # Left alone, dask piles the tasks on whichever worker holds the encoder.
            place = {"workers": [worker], "allow_other_workers": True} if worker else {}
            sent = None
            if lazy is not None:
                sent = client.compute(lazy[rows.start : rows.stop], priority=-rows.start)
                place = {}
            elif not source.storage.is_shared:
                sent = source.read(rows.start, rows.stop)
            arguments = shared, installed_version(), rows, sent
            future = client.submit(fold, *arguments, pure=False, priority=-rows.start, **place)
            unfinished[future] = len(rows)
            return future

        def result(root: Future) -> Any:
            total = self._wait_for(root, unfinished, tick)
            roots.discard(root)  # a future that is held keeps its sums on the worker
            return total

        def submit(waiting: Iterator[range]) -> Round | None:
            cores = self.cores()
            cores = cores if merges else [cores[next(turns) % len(cores)]]
            group = list(zip(cores, waiting, strict=False))
            if not group:
                return None
            rows = range(group[0][1].start, group[-1][1].stop)
            level = [start(*pair) for pair in group]
            while len(level) > 1:
                level = [
                    client.submit(merged, *level[i : i + FAN_IN], pure=False, priority=-rows.start)
                    for i in range(0, len(level), FAN_IN)
                ]
            roots.add(level[0])
            return Round(rows, partial(result, level[0]))

        with self._explaining_loss(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a node of the graph, unlike scattered data, it outlives the worker that holds it.
            node = SharedTask(task, planner, self._memory)
            shared = client.compute(dask.delayed(node, traverse=False, pure=False))
            try:
                yield submit
            finally:
                if roots and client.status == "running":
                    client.cancel([*unfinished, *roots])

    def _wait_for(self, root: Future, unfinished: dict[Future, int], tick: Tick) -> Any:
        """Wait for `root`, and report each partition that ends meanwhile."""
        from distributed import KilledWorker

        async def fetch() -> Any:
            return await self.client.gather(root, asynchronous=True)

        # `root.result()` would block for good if the last worker died before it had sent the sums.
        fetching = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
        try:
            while True:
                self._arrivals.note()
                is_done = bool(wait([fetching], timeout=0.25).done)
                for future in [future for future in unfinished if future.done()]:
                    tick(unfinished.pop(future))
                if is_done:
                    return fetching.result()
                self._arrivals.wait()
        except KilledWorker:
            raise StreamelmError(
                "Several workers died on the same rows, most likely for lack of memory; give them "
                "more, or lower `--memory`."
            ) from None
        except ImportError as error:
            raise StreamelmError(f"A worker lacks a package ({error}); install it there.") from None
        finally:
            fetching.cancel()
