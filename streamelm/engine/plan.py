"""From shapes and a budget to blocks, partitions and bytes. Pure arithmetic: nothing is read."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from streamelm.data.dataset import Dataset
from streamelm.data.source import SLABS_AHEAD
from streamelm.engine.reading import most_values
from streamelm.engine.sampling import sample_bytes
from streamelm.errors import StreamelmError

BLOCK_ROWS = 1024  # the most that the 16-bit kernels add up in one go
NARROW_BLOCK_CELLS = 1 << 19
# Wide rows come in shorter blocks. A block need only be large beside the sums and weights it meets.
FEWEST_BLOCK_CELLS, MOST_BLOCK_CELLS = 1 << 22, 1 << 25
SLAB_BYTES, REMOTE_SLAB_BYTES = 4 << 20, 16 << 20  # read at once, where chunks are smaller
RETURNED_BYTES = 16 << 20  # of mapped rows, that a task hands back to be written
BASE_BYTES = 330 << 20  # Python with numba, zarr and SciPy loaded, and a compilation under way
SMALL_FLOPS = 1e9  # about 20 ms in NumPy
# Below these, 8 bits are too coarse for most data, or save less time than their trial takes.
FEWEST_NODES, ROWS_PER_NODE, LONG_FLOPS = 64, 50, 3e10
LONG_BLOCK_BYTES = 32 << 20

# Rough speeds of one core. They size the partitions, and choose between solvers.
FLOPS_PER_SECOND = 4e11
BYTES_PER_SECOND = 1e9
SHORTEST_PARTITION = 0.2  # seconds


class OverBudgetError(StreamelmError):
    """No plan fits in the memory allowed."""


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What a step takes."""

    flops_per_row: float
    cells_per_row: int  # values that one row of a block occupies, over input and hidden layers
    sums_bytes: int = 0
    task_bytes: int = 0  # held by each task, such as its copy of the weights
    shared_bytes: int = 0  # held once by each process
    solve_bytes: int = 0  # held beside the total, after the pass
    returned_row_bytes: int = 0  # of each mapped row, where tasks hand them back
    hidden_nodes: int = 0  # whose products might be made in 8 bits
    needs_kernels: bool = True
    is_one_product: bool = False  # of floats as they are stored, which BLAS can do alone

    @classmethod
    def of_reading(cls, data: Dataset, **more: Any) -> Cost:
        """Of a step that only looks at each value, with NumPy."""
        cells = data.format.cells
        return cls(flops_per_row=cells, cells_per_row=cells, needs_kernels=False, **more)

    def __add__(self, other: Cost) -> Cost:
        """Of both steps in one pass."""
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        needs_kernels = self.needs_kernels or other.needs_kernels
        return Cost(**sums | {"needs_kernels": needs_kernels, "is_one_product": False})


@dataclass(frozen=True)
class Capacity:
    """What there is to run on: `cores` and `memory` for each of `machines`."""

    cores: int
    memory: int
    machines: int = 1
    partition_seconds: float = 3.0
    most_partition_bytes: float = math.inf  # matters where a partition is held whole
    base_bytes: int = BASE_BYTES
    device_memory: float = math.inf
    block_scale: int = 1  # a GPU needs larger blocks to be kept busy


@dataclass(frozen=True, kw_only=True)
class Plan:
    block_rows: int
    slab_rows: int
    partitions: list[range]
    tasks: int  # at once on each machine
    threads: int  # inside each task
    window: int  # partitions that may be under way or waiting to be added, on each machine
    peak_bytes: int = 0


def format_bytes(count: float) -> str:
    """Rounded up, so that the figure works as a budget."""
    if count < 1e9:
        return f"{math.ceil(count / 1e6)} MB"
    return f"{math.ceil(count / 1e8) / 10} GB"


def over_budget(needed: float, allowed: float) -> OverBudgetError:
    return OverBudgetError(
        f"This job needs {format_bytes(needed)} of memory and may use {format_bytes(allowed)}; "
        "allow that much with `--memory`, or lower `--L` or `--hidden`."
    )


def _cells(data: Dataset, cost: Cost) -> int:
    """With those of rows that are wider as they are read than after their steps."""
    return cost.cells_per_row + max(rows.cells for rows in data.formats) - data.format.cells


def block_rows_for(data: Dataset, cost: Cost, scale: int = 1) -> int:
    """Rounding is done block by block, so this depends on neither the workers nor the budget."""
    copied = data.format.cells if len(data.steps) > 1 else 0  # by the steps
    cells = min(max(scale * FEWEST_BLOCK_CELLS, cost.sums_bytes, cost.task_bytes), MOST_BLOCK_CELLS)
    fitting = max(16, cells // (_cells(data, cost) + copied))
    # Narrow rows come in longer blocks, or Python's own time for each would be most of it.
    wanted = max(scale * BLOCK_ROWS, min(16 * BLOCK_ROWS, NARROW_BLOCK_CELLS // _cells(data, cost)))
    return 1 << min(wanted, fitting).bit_length() - 1


def may_use_bytes(data: Dataset, cost: Cost) -> bool:
    """Whether a pass is worth a trial of products in 8 bits."""
    is_long = FEWEST_NODES <= cost.hidden_nodes <= data.n_rows / ROWS_PER_NODE
    return is_long and data.n_rows * cost.flops_per_row >= LONG_FLOPS and not data.format.is_sparse


def byte_block_scale(data: Dataset, cost: Cost) -> int:
    """In 8 bits blocks can be longer, which cuts the traffic to the sums and Python's share.

    They stay small beside the sums, so that a long fit takes little more memory than a short one.
    """
    row_bytes = data.source.row_bytes + 4 * cost.hidden_nodes
    if 4 * BLOCK_ROWS * row_bytes <= min(cost.sums_bytes, LONG_BLOCK_BYTES):
        return 4
    return 2 if 2 * BLOCK_ROWS * row_bytes <= LONG_BLOCK_BYTES else 1


def is_small(data: Dataset, cost: Cost) -> bool:
    as_dense = data.n_features / data.format.cells
    return data.n_rows * (cost.flops_per_row + 100 * _cells(data, cost)) * as_dense < SMALL_FLOPS


def row_seconds(data: Dataset, cost: Cost) -> float:
    speed = FLOPS_PER_SECOND / (15 if data.format.is_sparse else 1)
    return cost.flops_per_row / speed + data.source.row_bytes / BYTES_PER_SECOND


def _partitions(
    data: Dataset, cost: Cost, capacity: Capacity, tasks: int, align: int
) -> list[range]:
    """Partitions of equal size, as many for each task, and long beside the cost of their sums."""
    n_rows, row_bytes = data.n_rows, data.source.row_bytes
    chunk_rows = data.source.storage.chunk_rows
    lanes = tasks * capacity.machines
    # Four for each task even out their speeds, if the sums are small enough for that.
    seconds = min(capacity.partition_seconds, n_rows * row_seconds(data, cost) / lanes / 4)
    twice_decoded = chunk_rows * row_bytes if chunk_rows % align else 0
    overhead = (cost.sums_bytes + min(twice_decoded, 64 << 20)) / BYTES_PER_SECOND
    seconds = max(seconds, SHORTEST_PARTITION, 30 * overhead)
    longest = max(seconds / row_seconds(data, cost), 2 * chunk_rows)
    longest = min(longest, capacity.most_partition_bytes / row_bytes)
    if cost.returned_row_bytes:
        longest = min(longest, max(RETURNED_BYTES / cost.returned_row_bytes, align))
    count = lanes * math.ceil(n_rows / lanes / longest)
    if chunk_rows % align == 0 and n_rows / count >= 4 * chunk_rows:
        align = chunk_rows  # no chunk is decoded twice
    inner = {round(n_rows * i / count / align) * align for i in range(count)}
    edges = sorted({edge for edge in inner if edge < n_rows} | {n_rows})
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def _peak_bytes(data: Dataset, cost: Cost, plan: Plan, itemsize: int) -> int:
    source, storage = data.source, data.source.storage
    block_rows = min(plan.block_rows, data.n_rows)
    # A slab is held compressed, decoded and gathered while the one before it is still in use.
    slab = max(min(plan.slab_rows, data.n_rows) * source.row_bytes, storage.chunk_bytes)
    reading = slab * 4 * (1 + SLABS_AHEAD if storage.is_remote else 1)
    # A step that changes the rows makes a copy of them, and perhaps a mask.
    stepped = {rows.bytes for rows in data.formats[1:]} if len(data.steps) > 1 else ()
    row_bytes = 2 * source.format.bytes + 2 * sum(stepped)
    block = block_rows * (row_bytes + 3 * itemsize * cost.cells_per_row // 2)
    if source.format.is_sparse:
        values = min(most_values(source.format, block_rows), data.n_rows * source.format.cells)
        block += 24 * values + 120 * source.format.n_features
    working = plan.tasks * (
        cost.task_bytes + sum(step.task_bytes for step in data.steps) + reading + block
    )
    # With one task and one partition, a single set of sums exists.
    sets = min(plan.window + 1, len(plan.partitions))
    results = sets * (cost.sums_bytes + cost.returned_row_bytes * max(map(len, plan.partitions)))
    # The allocator need not give back what the tasks worked in.
    after = cost.sums_bytes + cost.solve_bytes + min(working, plan.tasks * (64 << 20))
    sampling = 5 * sample_bytes(data) // 4 + plan.tasks * reading if cost.sums_bytes else 0
    return storage.held_bytes + cost.shared_bytes + max(sampling, results + working, after)


def make_plan(
    data: Dataset, cost: Cost, capacity: Capacity, *, align: int | None = None, itemsize: int = 4
) -> Plan:
    """The fastest plan that fits. Partitions start at multiples of `align`, or of a block."""
    source = data.source
    block_rows = block_rows_for(data, cost, capacity.block_scale)
    slab_rows = source.slab_rows(REMOTE_SLAB_BYTES if source.storage.is_remote else SLAB_BYTES)
    if source.storage.chunk_rows == 1:
        slab_rows = max(1, slab_rows // block_rows) * block_rows
    on_device = cost.sums_bytes + 2 * cost.task_bytes + 32 * block_rows * cost.cells_per_row
    most_tasks = min(capacity.cores, math.ceil(data.n_rows / (align or block_rows)))
    most_tasks = int(min(most_tasks, capacity.device_memory / on_device))
    if not most_tasks:
        raise OverBudgetError(
            f"This job needs {format_bytes(on_device)} on the GPU, which has "
            f"{format_bytes(capacity.device_memory)} free; lower `--L`."
        )
    while True:
        for tasks in range(most_tasks, 0, -1):
            roomy = Plan(
                block_rows=block_rows,
                slab_rows=slab_rows,
                partitions=_partitions(data, cost, capacity, tasks, align or block_rows),
                tasks=tasks,
                threads=max(1, capacity.cores // tasks),
                window=tasks + 1 + tasks // 4 if tasks > 1 else 1,
            )
            plans = [roomy, replace(roomy, window=tasks)]
            if tasks == capacity.machines == 1 and not cost.returned_row_bytes:
                plans.append(replace(roomy, partitions=[range(data.n_rows)]))
            for plan in plans:
                peak = capacity.base_bytes + _peak_bytes(data, cost, plan, itemsize)
                if peak <= capacity.memory:
                    return replace(plan, peak_bytes=peak)
        if slab_rows <= block_rows:
            raise over_budget(peak, capacity.memory)
        slab_rows = max(block_rows, -(-slab_rows // 2))  # chunks are then decoded more than once
