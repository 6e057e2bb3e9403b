"""From shapes and a budget to blocks, partitions and bytes. Pure arithmetic: nothing is read."""

import itertools
import math
from dataclasses import dataclass

from streamelm.errors import StreamelmError
from streamelm.io.source import Source

BLOCK_ROWS = 1024  # the most that the integer kernels add up in one go
NARROW_BLOCK_CELLS = 1 << 19
BLOCK_CELLS = 1 << 25  # wider rows come in smaller blocks
SLAB_BYTES, REMOTE_SLAB_BYTES = 4 << 20, 16 << 20  # read at once, where chunks are smaller
SLABS_AHEAD = 2  # read ahead from a remote store
BASE_BYTES = 330 << 20  # Python with numba, zarr and SciPy loaded, and a compilation under way
SMALL_FLOPS = 1e9  # about 20 ms in NumPy

# Rough speeds of one core. They only size the partitions.
FLOPS_PER_SECOND = 4e11
BYTES_PER_SECOND = 1e9
SHORTEST_PARTITION = 0.2  # seconds


class OverBudgetError(StreamelmError):
    """No plan fits in the memory allowed."""


@dataclass(frozen=True)
class Cost:
    """What a step takes."""

    flops_per_row: float
    cells_per_row: int  # values that one row of a block occupies, over input and hidden layers
    sums_bytes: int = 0
    task_bytes: int = 0  # held by each task, such as its copy of the weights
    shared_bytes: int = 0  # held once by each process
    solve_bytes: int = 0  # held beside the total, after the pass
    needs_kernels: bool = True


@dataclass(frozen=True)
class Capacity:
    """What there is to run on: `cores` and `memory` for each of `machines`."""

    cores: int
    memory: int
    machines: int = 1
    partition_seconds: float = 1.5
    most_partition_bytes: float = math.inf  # matters where a partition is held whole
    base_bytes: int = BASE_BYTES
    device_memory: float = math.inf
    block_scale: int = 1  # a GPU needs larger blocks to be kept busy


@dataclass(frozen=True)
class Plan:
    block_rows: int
    slab_rows: int
    partitions: list[range]
    tasks: int  # at once on each machine
    threads: int  # inside each task
    window: int  # partitions that may be under way or waiting to be added, on each machine
    peak_bytes: int


def format_bytes(count: float) -> str:
    """Rounded up, so that the figure works as a budget."""
    if count < 1e9:
        return f"{math.ceil(count / 1e6)} MB"
    return f"{math.ceil(count / 1e8) / 10} GB"


def block_rows_for(cost: Cost, scale: int = 1) -> int:
    """Rounding is done block by block, so this depends on neither the workers nor the budget."""
    fitting = max(16, BLOCK_CELLS // cost.cells_per_row)
    # Narrow rows come in longer blocks, or Python's own time for each would be most of it.
    wanted = max(scale * BLOCK_ROWS, min(16 * BLOCK_ROWS, NARROW_BLOCK_CELLS // cost.cells_per_row))
    return 1 << min(wanted, fitting).bit_length() - 1


def is_small(source: Source, cost: Cost) -> bool:
    as_dense = source.width / source.row_cells
    return source.rows * (cost.flops_per_row + 100 * cost.cells_per_row) * as_dense < SMALL_FLOPS


def _partitions(
    source: Source, cost: Cost, capacity: Capacity, tasks: int, align: int
) -> list[range]:
    """Partitions of equal size, as many for each task, and long beside the cost of their sums."""
    speed = FLOPS_PER_SECOND / (15 if source.is_sparse else 1)
    row_seconds = cost.flops_per_row / speed + source.row_bytes / BYTES_PER_SECOND
    lanes = tasks * capacity.machines
    # Four for each task even out their speeds, if the sums are small enough for that.
    seconds = min(capacity.partition_seconds, source.rows * row_seconds / lanes / 4)
    twice_decoded = source.chunk_rows * source.row_bytes if source.chunk_rows % align else 0
    overhead = (cost.sums_bytes + min(twice_decoded, 64 << 20)) / BYTES_PER_SECOND
    seconds = max(seconds, SHORTEST_PARTITION, 30 * overhead)
    longest = max(seconds / row_seconds, 2 * source.chunk_rows)
    longest = min(longest, capacity.most_partition_bytes / source.row_bytes)
    count = lanes * math.ceil(source.rows / lanes / longest)
    if source.chunk_rows % align == 0 and source.rows / count >= 4 * source.chunk_rows:
        align = source.chunk_rows  # no chunk is decoded twice
    inner = {round(source.rows * i / count / align) * align for i in range(count)}
    edges = sorted({edge for edge in inner if edge < source.rows} | {source.rows})
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def _peak_bytes(
    source: Source,
    cost: Cost,
    tasks: int,
    sets_of_sums: int,
    block_rows: int,
    slab_rows: int,
    itemsize: int,
) -> int:
    block_rows = min(block_rows, source.rows)
    # A slab is held compressed, decoded and gathered while the one before it is still in use.
    slab = max(min(slab_rows, source.rows) * source.row_bytes, source.chunk_bytes)
    reading = slab * 4 * (1 + SLABS_AHEAD * source.is_remote)
    block = block_rows * (2 * source.row_bytes + 3 * itemsize * cost.cells_per_row // 2)
    block += source.is_sparse * (3 * block_rows * source.row_bytes + 120 * source.width)
    working = tasks * (cost.task_bytes + reading + block)
    # The allocator need not give back what the tasks worked in.
    after = cost.sums_bytes + cost.solve_bytes + min(working, tasks * (64 << 20))
    return cost.shared_bytes + max(sets_of_sums * cost.sums_bytes + working, after)


def make_plan(
    source: Source, cost: Cost, capacity: Capacity, *, align: int | None = None, itemsize: int = 4
) -> Plan:
    """The fastest plan that fits. Partitions start at multiples of `align`, or of a block."""
    block_rows = block_rows_for(cost, capacity.block_scale)
    slab_bytes = REMOTE_SLAB_BYTES if source.is_remote else SLAB_BYTES
    whole_chunks = source.slab_rows(slab_bytes)
    if source.chunk_rows == 1:
        whole_chunks = max(1, whole_chunks // block_rows) * block_rows
    most_tasks = min(capacity.cores, math.ceil(source.rows / (align or block_rows)))
    on_device = cost.sums_bytes + 2 * cost.task_bytes + 32 * block_rows * cost.cells_per_row
    most_tasks = int(min(most_tasks, capacity.device_memory / on_device))
    if not most_tasks:
        raise OverBudgetError(
            f"This job needs {format_bytes(on_device)} on the GPU, which has "
            f"{format_bytes(capacity.device_memory)} free; lower --L."
        )
    slab_rows = whole_chunks
    while True:
        for tasks in range(most_tasks, 0, -1):
            parts = _partitions(source, cost, capacity, tasks, align or block_rows)
            # With one task and one partition, a single set of sums exists.
            choices = [(parts, tasks + 1 + tasks // 4), (parts, tasks)]
            if tasks == capacity.machines == 1:
                choices.append(([range(source.rows)], 1))
            for partitions, window in choices:
                sets = min(window + 1, len(partitions))
                peak = capacity.base_bytes + _peak_bytes(
                    source, cost, tasks, sets, block_rows, slab_rows, itemsize
                )
                if peak <= capacity.memory:
                    threads = max(1, capacity.cores // tasks)
                    return Plan(block_rows, slab_rows, partitions, tasks, threads, window, peak)
        if slab_rows <= block_rows:
            raise OverBudgetError(
                f"This job needs {format_bytes(peak)} of memory and may use "
                f"{format_bytes(capacity.memory)}; allow that much with --memory, or lower --L."
            )
        slab_rows = max(block_rows, -(-slab_rows // 2))  # chunks are then decoded more than once
