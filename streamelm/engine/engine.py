"""The engine: sum a step over the rows, or map a step over the rows into a sink."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamelm.backends import cuda
from streamelm.backends.choice import IN_BYTES, BackendChoice
from streamelm.backends.threads import blas_threads
from streamelm.data.dataset import Dataset
from streamelm.data.locations import is_url
from streamelm.data.steps import Batch, Step
from streamelm.data.writers.sinks import Sink
from streamelm.engine import cluster, executors, sampling
from streamelm.engine.checkpoint import Checkpoints, PassCheckpoint
from streamelm.engine.machine import local_capacity
from streamelm.engine.plan import (
    Capacity,
    Cost,
    OverBudgetError,
    Plan,
    byte_block_scale,
    is_small,
    may_use_bytes,
    over_budget,
)
from streamelm.engine.planner import Planner
from streamelm.engine.progress import progress_bar
from streamelm.engine.sums import Sums
from streamelm.engine.tasks import Chunks, MapStep, MapTask, PassSums, SumStep, SumTask, Task
from streamelm.errors import StreamelmError, UsageError
from streamelm.records import digest
from streamelm.settings import RunSettings, checked

CUDA_BASE_BYTES = 1500 << 20  # the host memory of a process with a CUDA context
LITTLE_BYTES = 128 << 20

logger = logging.getLogger("streamelm")


class Engine:
    """Runs the passes of one job. Leaving its `with` block well removes the job's checkpoints."""

    def __init__(self, settings: RunSettings) -> None:
        self.settings = checked(RunSettings, settings)
        self.n_passes = 0
        self._held: dict[str, int] = {}
        folder = settings.checkpoint
        if is_url(folder):
            raise UsageError("Checkpoints go in a folder on this machine, not at a URL.")
        self._checkpoints = None if folder is None else Checkpoints(Path(folder))
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(blas_threads(self.cores))  # for the solves
        return self

    def __exit__(self, error: object, *_: object) -> None:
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

    def hold(self, purpose: str, size: int) -> None:
        """Set aside memory that the job takes beside its passes."""
        self._held[purpose] = size
        # A little can wait for the plan, whose refusal names a budget that holds the pass too.
        if sum(self._held.values()) > LITTLE_BYTES:
            self.check_held()

    def check_held(self) -> None:
        """Refuse if the budget has no room for what is set aside."""
        needed = self._local.base_bytes + sum(self._held.values())
        if needed > self._local.memory and self._cluster is None:
            raise over_budget(needed, self._local.memory)

    @cached_property
    def _cluster(self) -> tuple[cluster.Cluster, Capacity] | None:
        if hasattr(self.settings.scheduler, "submit"):
            client = self.settings.scheduler
        elif self.settings.scheduler:
            client = cluster.connect(str(self.settings.scheduler))
            self._exits.callback(client.close)
        elif (client := cluster.callers_client()) is None:
            return None
        workers = cluster.Cluster(client, self.settings.memory)
        self._exits.callback(workers.close)
        return workers, workers.capacity()

    def _workers_for(
        self, data: Dataset, sink: Sink | None
    ) -> tuple[cluster.Cluster | None, Capacity]:
        """The cluster, unless the rows start or end in this process's memory."""
        storage = data.source.storage
        if storage.is_in_memory or (sink and sink.is_in_memory) or self._cluster is None:
            return None, replace(
                self._local, base_bytes=self._local.base_bytes + sum(self._held.values())
            )
        workers, capacity = self._cluster
        if not storage.is_shared:
            capacity = replace(capacity, most_partition_bytes=cluster.SENT_PARTITION_BYTES)
        return workers, capacity

    def plan(
        self, data: Dataset, cost: Cost, *, sink: Sink | None = None, precision: str | None = None
    ) -> Plan:
        """Reads nothing, and refuses a job that cannot fit.

        Until the `precision` is decided, that includes the longer blocks of 8-bit products.
        """
        return self._planner(data, cost, sink, precision).plan(data)

    def _planner(
        self, data: Dataset, cost: Cost, sink: Sink | None, precision: str | None
    ) -> Planner:
        workers, capacity = self._workers_for(data, sink)
        if precision == IN_BYTES or (precision is None and self.may_use_bytes(data, cost)):
            capacity = replace(capacity, block_scale=byte_block_scale(data, cost))
        if self.settings.device == "cuda" and cost.needs_kernels:
            if data.format.is_sparse:
                raise UsageError(
                    "Sparse rows have kernels for the CPU only; leave out `--device cuda`."
                )
            free = workers.least(cuda.free_bytes) if workers else cuda.free_bytes()
            capacity = replace(
                capacity, device_memory=0.9 * free, block_scale=8, base_bytes=CUDA_BASE_BYTES
            )
        if is_small(data, cost) and data.n_rows * data.source.row_bytes < 1 << 22:
            capacity = replace(capacity, cores=1, machines=1)
        itemsize = 8 if (precision or self.settings.precision) == "double" else 4
        align = sink.result.chunk_rows if sink else None
        return Planner(cost, capacity, align, itemsize)

    def fits(self, data: Dataset, cost: Cost) -> bool:
        try:
            return bool(self.plan(data, cost))
        except OverBudgetError:
            return False

    def _choice(self, data: Dataset, cost: Cost, plan: Plan, precision: str) -> BackendChoice:
        in_numpy = is_small(data, cost) or not cost.needs_kernels
        if cost.is_one_product and not in_numpy:  # loading numba would be all that it does
            in_numpy = True
            precision = "single" if precision == "auto" else precision  # NumPy's auto is float64
        return BackendChoice(
            precision=precision,
            threads=plan.threads,
            in_numpy=in_numpy,
            is_sparse=data.format.is_sparse,
            device=self.settings.device if cost.needs_kernels else "cpu",
            block_rows=plan.block_rows,
        )

    @property
    def _chooses_precision(self) -> bool:
        return self.settings.precision == "auto" and self.settings.device == "cpu"

    def is_in_float64(self, data: Dataset, cost: Cost) -> bool:
        """Whether a pass is so small that it takes double precision unasked."""
        return self._chooses_precision and is_small(data, cost)

    def may_use_bytes(self, data: Dataset, cost: Cost) -> bool:
        return self._chooses_precision and may_use_bytes(data, cost)

    def report(self, text: str) -> None:
        """A line of progress from an iterative method."""
        if self.settings.progress:
            logger.info(text)

    def sample(self, data: Dataset, cost: Cost, seed: int, spread: int = 1) -> Batch:
        """The rows of `sampling.sample_runs` after the steps, for a pass that will cost `cost`."""
        plan = self.plan(data, cost)
        storage = data.source.storage
        threads = sampling.RUNS if storage.is_remote else min(plan.tasks, self.cores)
        is_here = self.settings.device == "cpu" and not self._workers_for(data, None)[0]
        with ThreadPoolExecutor(1) as loader, ThreadPoolExecutor(threads) as readers:
            if is_here and cost.needs_kernels and not is_small(data, cost):
                loader.submit(BackendChoice(precision=self.settings.precision).load_kernels)
            count = sampling.RUNS
            while True:  # where rows are dropped, it may take more runs to find enough
                runs = sampling.sample_runs(data, seed, count, spread)
                groups = sampling.groups_to_read(
                    runs, max(storage.chunk_rows, 4096 if storage.is_in_memory else 1)
                )
                read = (readers.map if threads > 1 and len(groups) > 1 else map)(
                    lambda group: list(sampling.read_runs(data, group, plan.slab_rows)), groups
                )
                batches = [batch for group in read for batch in group]
                is_enough = 4 * sum(len(batch.rows) for batch in batches) >= sampling.sample_size(
                    data
                )
                if is_enough or not data.drops_rows or sum(map(len, runs)) == data.n_rows:
                    break
                count *= 4
        if not batches:
            raise no_rows_left(data)
        return sampling.stack_batches(batches)

    def sum[S: Sums](
        self,
        step: SumStep[S],
        data: Dataset,
        cost: Cost,
        *,
        label: str,
        precision: str | None = None,
    ) -> S:
        sums = self.run_pass(step, data, cost, label=label, precision=precision).sums
        if sums is None:
            raise no_rows_left(data)
        return sums

    def run_pass[S: Sums](
        self,
        step: SumStep[S],
        data: Dataset,
        cost: Cost,
        *,
        label: str,
        precision: str | None = None,
        is_hashed: bool = False,
    ) -> PassSums[S]:
        """One pass, which goes on from its checkpoint if it has one. `label` says what it is for."""
        precision = precision or self.settings.precision
        planner = self._planner(data, cost, None, precision)
        plan = planner.plan(data)
        choice = self._choice(data, cost, plan, precision)
        task = SumTask(
            data, choice, plan.block_rows, plan.slab_rows, step=step, is_hashed=is_hashed
        )
        self.n_passes += 1
        done, total, checkpoint = 0, None, None
        if self._checkpoints and (version := self._checkpoints.version(data)):
            checkpoint = PassCheckpoint(
                self._checkpoints, lambda: digest(version, label, step, precision), data.n_rows
            )
            done, total = checkpoint.load()
        is_whole = True  # false while `total` is between two counts of rows

        def deliver(rows: range, sums: PassSums[S]) -> None:
            nonlocal done, total, is_whole
            is_whole = False
            total = (
                total.add(sums) if total else sums.with_arrays(lambda a: np.require(a, None, "W"))
            )
            done, is_whole = rows.stop, True
            if checkpoint:
                checkpoint.offer(done, total)

        left = [
            range(max(done, rows.start), rows.stop) for rows in plan.partitions if rows.stop > done
        ]
        try:
            self._run(task, planner, replace(plan, partitions=left), None, deliver, label)
        except BaseException:
            if checkpoint and total and is_whole:
                with suppress(Exception):  # the first error is the one to report
                    checkpoint.offer(done, total, is_last_chance=True)
            raise
        assert total
        return total

    def map(
        self,
        step: MapStep,
        data: Dataset,
        sink: Sink,
        *,
        label: str,
        precision: str,
        after: tuple[Step, ...] = (),
    ) -> None:
        """`after` are further steps, for what `step` gives."""
        result, cost = sink.result, step.cost(data.format)
        row_bytes = result.layout.n_features * result.dtype.itemsize
        is_on_cluster = self._workers_for(data, sink)[0] is not None
        is_written_here = sink.is_ordered or (is_on_cluster and not sink.shared_at)
        cost = replace(
            cost,
            task_bytes=cost.task_bytes + 4 * result.chunk_rows * row_bytes,
            returned_row_bytes=row_bytes if is_written_here else 0,
        )
        planner = self._planner(data, cost, sink, precision)
        plan = planner.plan(data)
        choice = self._choice(data, cost, plan, precision)
        own_sink = None if is_written_here else sink
        task = MapTask(
            data,
            choice,
            plan.block_rows,
            plan.slab_rows,
            step=step,
            after=after,
            result=result,
            sink=own_sink,
        )

        def deliver(_: range, chunks: Chunks) -> None:
            for start, values in chunks.pieces:
                sink.write(start, values)

        self._run(task, planner, plan, sink, deliver, label, merges=not is_written_here)

    def _run(
        self,
        task: Task,
        planner: Planner,
        plan: Plan,
        sink: Sink | None,
        deliver: Callable[[range, Any], None],
        label: str,
        *,
        merges: bool = True,
    ) -> None:
        if not plan.partitions:
            return
        workers = self._workers_for(task.data, sink)[0]
        with progress_bar(
            label, task.data.n_rows, plan.partitions[0].start, self.settings.progress
        ) as tick:
            if workers:
                executor = workers.executor(task, planner, tick, merges=merges)
            else:
                task = replace(task, choice=task.choice.on_callers_gpu())
                executor = executors.threads(task, min(plan.tasks, len(plan.partitions)), tick)

            def window() -> int:
                return workers.window(merges=merges) if workers else plan.window

            with executor as submit:
                executors.run_in_order(submit, plan.partitions, window, deliver)


def no_rows_left(data: Dataset) -> StreamelmError:
    return StreamelmError(
        f"No row of {data.name} is left to use; where every row has NaN, try `--missing mean`."
    )
