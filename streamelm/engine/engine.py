"""The engine: sum a step over the rows, or map a step over the rows into a sink."""

import dataclasses
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamelm.compute import cuda
from streamelm.compute.choice import ArithmeticChoice
from streamelm.compute.threads import blas_threads
from streamelm.engine import cluster, sampling
from streamelm.engine.checkpoint import Checkpoints, PassCheckpoint, digest
from streamelm.engine.local import Deliver, run_locally
from streamelm.engine.machine import local_capacity
from streamelm.engine.plan import Capacity, Cost, OverBudgetError, Plan, is_small, make_plan
from streamelm.engine.progress import progress_bar
from streamelm.engine.reading import Batch, checked, read_blocks
from streamelm.engine.sums import Sums, add_into
from streamelm.engine.tasks import MapStep, MapTask, SumStep, SumTask, Task, Tick
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.locations import is_url
from streamelm.io.sinks import Sink
from streamelm.io.source import Source, joined
from streamelm.settings import RunSettings

CUDA_BASE_BYTES = 1500 << 20  # the host memory of a process with a CUDA context

logger = logging.getLogger("streamelm")


def _version(source: Source) -> list[Any]:
    """All that decides which values a pass sees."""
    version = [
        source.inventory().version,
        source.layout,
        source.drops_rows,
        source.split,
        source.identity,
    ]
    return [*version, source.labels and (source.labels.names, *_version(source.labels.source))]


class Engine:
    """Runs the passes of one job. Leaving its `with` block well removes the job's checkpoints."""

    def __init__(self, settings: RunSettings) -> None:
        self.settings = RunSettings.of(settings)
        self.passes = 0
        folder = settings.checkpoint
        if is_url(folder):
            raise UsageError("Checkpoints go in a folder on this machine, not at a URL.")
        self._checkpoints = None if folder is None else Checkpoints(Path(folder))
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(blas_threads(self.cores))  # for the solves
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        self._exits.close()
        if error is None and self._checkpoints:
            self._checkpoints.remove()

    @cached_property
    def _local(self) -> Capacity:
        return local_capacity(self.settings.workers, self.settings.memory)

    @property
    def cores(self) -> int:
        """Of this machine, for the work between passes."""
        return self._local.cores

    @cached_property
    def _cluster(self) -> tuple[cluster.Cluster, Capacity] | None:
        if hasattr(self.settings.scheduler, "submit"):
            client: Any = self.settings.scheduler
        elif self.settings.scheduler:
            client = cluster.connect(str(self.settings.scheduler))
            self._exits.callback(client.close)
        elif (client := cluster.callers_client()) is None:
            return None
        workers = cluster.Cluster(client)
        return workers, workers.capacity(self.settings.memory)

    def _workers_for(self, source: Source, sink: Sink | None) -> tuple[Any, Capacity]:
        """The cluster, unless the rows start or end in this process's memory."""
        if source.is_in_memory or (sink and not sink.locations) or self._cluster is None:
            return None, self._local
        workers, capacity = self._cluster
        if not source.is_shared:
            most = cluster.SENT_PARTITION_BYTES
            capacity = dataclasses.replace(capacity, most_partition_bytes=most)
        return workers, capacity

    def plan(
        self, source: Source, cost: Cost, *, sink: Sink | None = None, precision: str | None = None
    ) -> Plan:
        """Reads nothing, and refuses a job that cannot fit."""
        workers, capacity = self._workers_for(source, sink)
        if self.settings.device == "cuda" and cost.needs_kernels:
            if source.is_sparse:
                raise UsageError(
                    "Sparse rows have kernels for the CPU only; leave out --device cuda."
                )
            free = workers.least(cuda.free_bytes) if workers else cuda.free_bytes()
            capacity = dataclasses.replace(
                capacity, device_memory=0.9 * free, block_scale=8, base_bytes=CUDA_BASE_BYTES
            )
        if is_small(source, cost) and source.rows * source.row_bytes < 1 << 22:
            capacity = dataclasses.replace(capacity, cores=1, machines=1)
        itemsize = 8 if (precision or self.settings.precision) == "double" else 4
        align = sink.chunk_rows if sink else None
        return make_plan(source, cost, capacity, align=align, itemsize=itemsize)

    def _choice(self, source: Source, cost: Cost, plan: Plan, precision: str) -> ArithmeticChoice:
        device = self.settings.device if cost.needs_kernels else "cpu"
        in_numpy = is_small(source, cost) or not cost.needs_kernels
        return ArithmeticChoice(
            precision, plan.threads, in_numpy, source.is_sparse, device, plan.block_rows
        )

    def fits(self, source: Source, cost: Cost) -> bool:
        try:
            return bool(self.plan(source, cost))
        except OverBudgetError:
            return False

    def report(self, text: str) -> None:
        """A line of progress from an iterative method."""
        if self.settings.progress:
            logger.info(text)

    def sample(self, source: Source, cost: Cost, seed: int, *, checks: bool = True) -> Batch:
        """The rows of `sampling.sample_runs`, for a pass that will cost `cost`."""
        with ThreadPoolExecutor(1) as loader:
            is_here = self.settings.device == "cpu" and not self._workers_for(source, None)[0]
            if is_here and cost.needs_kernels and not is_small(source, cost):
                loader.submit(ArithmeticChoice(self.settings.precision).load_kernels)
            count = sampling.RUNS
            while True:  # where rows are dropped, it may take more runs to find enough
                runs = sampling.sample_runs(source, seed, count)
                taken = self._take(source, self.plan(source, cost), runs, checks)
                is_all = sum(map(len, runs)) == source.rows
                if is_all or 4 * len(taken.rows) >= sampling.sample_size(source):
                    break
                count *= 4
        if not len(taken.rows):
            raise StreamelmError(f"Every row of {source.name} has NaN; try --missing mean.")
        return taken

    def _take(self, source: Source, plan: Plan, runs: list[range], checks: bool) -> Batch:
        def take(span: range, _: Tick) -> Any:
            batches = read_blocks(
                source, span, [r for r in runs if r.start in span], plan.slab_rows
            )
            kept = (checked(source, batch) if checks else batch for batch in batches)
            return [
                batch._replace(values=batch.values.copy()) for batch in kept
            ]  # not the whole slab

        spans = sampling.spans_to_read(runs, max(source.chunk_rows, 4096 * source.is_in_memory))
        tasks = min(len(spans), sampling.RUNS if source.is_remote else min(plan.tasks, self.cores))
        plan = dataclasses.replace(plan, partitions=spans, tasks=tasks, window=2 * tasks)
        taken: list[Any] = []
        run_locally(take, plan, lambda _, batches: taken.extend(batches), lambda _: None)
        rows, values, labels = (list(parts) for parts in zip(*taken, strict=True))
        return Batch(
            np.concatenate(rows), joined(values), joined(labels) if source.labels else None
        )

    def sum(
        self,
        step: SumStep,
        source: Source,
        cost: Cost,
        *,
        precision: str | None = None,
        label: str = "Fitting",
        checks: bool = True,
    ) -> Sums:
        precision = precision or self.settings.precision
        plan = self.plan(source, cost, precision=precision)
        choice = self._choice(source, cost, plan, precision)
        task = SumTask(source, choice, plan.block_rows, plan.slab_rows, checks, step)
        self.passes += 1
        total: Sums = {}
        done, checkpoint = 0, None
        if self._checkpoints:
            version = _version(source)  # taken before the rows are read
            checkpoint = PassCheckpoint(
                self._checkpoints,
                lambda: digest(version, step, precision),
                source.rows,
            )
            done, total = checkpoint.load()
        is_whole = True  # false while `total` is between two counts of rows

        def deliver(rows: range, sums: Sums) -> None:
            nonlocal done, is_whole
            is_whole = False
            add_into(
                total, sums if total else {k: np.require(v, None, "W") for k, v in sums.items()}
            )
            done, is_whole = rows.stop, True
            if checkpoint:
                checkpoint.offer(done, total)

        left = [
            range(max(done, rows.start), rows.stop) for rows in plan.partitions if rows.stop > done
        ]
        try:
            self._run(task, dataclasses.replace(plan, partitions=left), None, deliver, label)
        except BaseException:
            if checkpoint and is_whole:
                with suppress(Exception):  # the first error is the one to report
                    checkpoint.offer(done, total, is_last_chance=True)
            raise
        return total

    def map(
        self,
        step: MapStep,
        source: Source,
        sink: Sink,
        *,
        precision: str,
        label: str,
        checks: bool = True,
    ) -> None:
        cost = step.cost(source)
        chunk_bytes = sink.chunk_rows * sink.width * sink.dtype.itemsize
        cost = dataclasses.replace(cost, task_bytes=cost.task_bytes + 4 * chunk_bytes)
        plan = self.plan(source, cost, sink=sink, precision=precision)
        choice = self._choice(source, cost, plan, precision)
        task = MapTask(source, choice, plan.block_rows, plan.slab_rows, checks, step, sink)
        self._run(task, plan, sink, lambda *_: None, label)

    def _run(self, task: Task, plan: Plan, sink: Sink | None, deliver: Deliver, label: str) -> None:
        if not plan.partitions:
            return
        workers = self._workers_for(task.source, sink)[0]
        done = plan.partitions[0].start
        with progress_bar(label, task.source.rows, done, self.settings.progress) as tick:
            (workers.run if workers else run_locally)(task, plan, deliver, tick)
